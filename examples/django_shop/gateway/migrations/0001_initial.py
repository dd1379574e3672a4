from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Payment",
            fields=[
                ("key", models.UUIDField(primary_key=True, serialize=False)),
                ("reference", models.TextField(default="")),
                ("amount", models.DecimalField(decimal_places=2, default=0, max_digits=12)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("open", "Open"),
                            ("paid", "Paid"),
                            ("declined", "Declined"),
                            ("void", "Void"),
                            ("refunded", "Refunded"),
                        ],
                        default="open",
                    ),
                ),
            ],
        ),
    ]
