"""Stands for revision 0003 of the sagaflow schema."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = (("sagaflow", "0002_formats"),)
