from contextlib import suppress

from django.shortcuts import get_object_or_404, redirect, render

from sagaflow import SignalRefused
from sagaflow.contrib.django import sagas
from shop.forms import OrderForm
from shop.models import Order
from shop.sagas import Basket, Line, checkout, request_payment

STAGES = {
    "reserve": "Reserve the items",
    "request_payment": "Prepare the payment",
    "payment": "Hear from the gateway",
    "confirm": "Confirm the order",
}
WORDS = {
    "pending": "to do",
    "skipped": "not needed",
    "in_progress": "under way",
    "completed": "done",
    "failed": "failed",
    "compensation_in_progress": "being undone",
    "compensation_complete": "undone",
}


def storefront(request):
    form = OrderForm(request.POST if request.method == "POST" else None)
    if not form.is_valid():
        return render(request, "shop/storefront.html", {"form": form})
    chosen = form.chosen()
    total = sum(product.price * quantity for product, quantity in chosen)
    order, created = Order.objects.get_or_create(
        id=form.cleaned_data["order_id"], defaults={"total": total}
    )
    if created:  # With ATOMIC_REQUESTS, the order and its run commit together.
        lines = [Line(product.sku, quantity) for product, quantity in chosen]
        checkout.start(Basket(order.id, lines, total), id=order.run_id)
    return redirect("order", order.id)


def order_page(request, id):
    # The run first: if it has ended, the order read after it has its last status.
    run = sagas.get(get_object_or_404(Order, id=id).run_id)
    states = {name: step.state for name, step in run.steps.items()}
    payable = run.state == "running" and states["payment"] == "in_progress"
    context = {
        "order": Order.objects.get(id=id),
        "moving": run.state in ("running", "compensating"),
        "parked": run.state == "parked",
        "stages": [
            (label, WORDS.get(states[name], "being checked"))
            for name, label in STAGES.items()
            if name in states
        ],
        "payment_key": run.result(request_payment) if payable else None,
    }
    return render(request, "shop/order.html", context)


def payment_webhook(reference, *, paid):
    """Behind a real provider this is a view, which first checks the request's signature."""
    # Too late: the run is rolling back, and cancel_payment refunds whatever was paid.
    with suppress(SignalRefused):
        sagas.get(Order.objects.get(id=reference).run_id).signal("payment", paid)
