"""Needs pytest-django. It uses no worker or broker."""

from decimal import Decimal
from uuid import uuid4

import pytest
from gateway.models import Payment

from sagaflow.testing import explore
from shop.models import Order, Product
from shop.sagas import Basket, Line, checkout, request_payment


@pytest.fixture
def basket(db):
    for sku in ("pen", "ink"):
        Product.objects.create(sku=sku, name=sku, price=5, stock=10)
    order = Order.objects.create(id=uuid4(), total=15)
    return Basket(order.id, [Line("pen", 1), Line("ink", 2)], Decimal(15))


def shop():
    """The stock, and the number of payments that have been or could still be made."""
    stock = [Product.objects.get(sku=sku).stock for sku in ("pen", "ink")]
    return stock, Payment.objects.filter(state__in=("open", "paid")).count()


def test_checkout_survives_every_fault(basket):
    def pay(run):
        return Payment.objects.filter(key=run.result(request_payment)).update(state="paid") == 1

    def check(run):
        status = Order.objects.get().status
        if run.state == "completed":
            assert (status, *shop()) == ("confirmed", [9, 8], 1)
        elif run.state == "compensated":
            assert shop() == ([10, 10], 0)
            assert status == "failed" or run.dead_letters

    explore(checkout, basket, signals={"payment": pay}, check=check)


def test_an_unpaid_order_gives_its_stock_back(saga_kit, basket, client, settings):
    page = client.post("/", {"order_id": uuid4(), "pen": 3}).url
    saga_kit.advance()
    assert shop() == ([7, 10], 1)

    saga_kit.advance(settings.PAYMENT_TIMEOUT)

    assert shop() == ([10, 10], 0)
    assert "No payment came in time" in client.get(page).text
