"""examples/django_shop, as a customer sees it."""

from playwright.sync_api import expect

from tests.django.site import Site
from tests.support.provider import PATIENCE
from tests.support.worker import ROOT


class Shop(Site):
    settings = "project.settings"
    celery = "project"
    directory = ROOT / "examples" / "django_shop"


def test_orders_paid_declined_and_out_of_stock(database_url, broker_url, tmp_path, page):
    def order(**quantities):
        page.goto(shop.server.url)
        for name, quantity in quantities.items():
            page.get_by_label(f"{name},").fill(str(quantity))
        page.get_by_role("button", name="Place the order").click()

    def outcome(heading):
        expect(page.get_by_role("heading")).to_have_text(heading)
        run = shop.sagas.get(page.locator("small").inner_text()).wait(PATIENCE)
        return run.state, dict(shop.query("SELECT sku, stock FROM shop_product"))

    with Shop(database_url, broker_url, tmp_path, DJANGO_SECRET_KEY="only for tests") as shop:
        shop.open()
        order()
        expect(page.get_by_text("Choose at least one item")).to_be_visible()

        order(Mug=2, Teapot=1)
        page.get_by_role("link", name="Go to payment").click()
        page.get_by_role("button", name="Pay").click()
        stock = {"mug": 498, "tea": 500, "teapot": 0}
        assert outcome("Order confirmed") == ("completed", stock)

        order(Mug=1, Tea=3, Teapot=1)
        assert outcome("Order failed") == ("compensated", stock)
        expect(page.get_by_role("alert")).to_contain_text("enough of: Teapot")

        order(Tea=1)
        page.get_by_role("link", name="Go to payment").click()
        page.get_by_role("button", name="Decline").click()
        assert outcome("Order failed") == ("compensated", stock)
        expect(page.get_by_role("listitem").first).to_have_text("Reserve the items undone")

        payments = shop.query("SELECT amount::text, state FROM gateway_payment ORDER BY amount")
        assert payments == [("4.20", "declined"), ("64.00", "paid")]
