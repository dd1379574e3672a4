from django.db import migrations

PRODUCTS = [
    ("mug", "Mug", "12.50", 500),
    ("tea", "Tea", "4.20", 500),
    ("teapot", "Teapot", "39.00", 1),
]


def add_products(apps, schema_editor):
    for sku, name, price, stock in PRODUCTS:
        apps.get_model("shop", "Product").objects.create(
            sku=sku, name=name, price=price, stock=stock
        )


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"),)
    operations = (migrations.RunPython(add_products, migrations.RunPython.noop),)
