from django.db import models


class Payment(models.Model):
    State = models.TextChoices("State", "open paid declined void refunded")

    key = models.UUIDField(primary_key=True)
    reference = models.TextField(default="")
    amount = models.DecimalField(max_digits=12, decimal_places=2, default=0)
    state = models.TextField(choices=State, default=State.open)
