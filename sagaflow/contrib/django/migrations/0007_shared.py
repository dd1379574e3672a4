"""Stands for revision 0007 of the sagaflow schema."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = (("sagaflow", "0006_data"),)
