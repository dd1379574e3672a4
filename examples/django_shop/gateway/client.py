"""What the provider's SDK would offer. Both calls are safe to repeat."""

from django.db import transaction

from gateway.models import Payment


def open_payment(key, amount, reference):
    Payment.objects.get_or_create(key=key, defaults={"amount": amount, "reference": reference})


@transaction.atomic
def cancel_payment(key):
    """Refunds it if it was paid. Afterwards nothing can be opened or paid under this key."""
    payment, _ = Payment.objects.select_for_update().get_or_create(key=key)
    payment.state = {"open": "void", "paid": "refunded"}.get(payment.state, payment.state)
    payment.save()
