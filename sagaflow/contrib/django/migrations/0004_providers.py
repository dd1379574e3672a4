"""Stands for revision 0004 of the sagaflow schema."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = (("sagaflow", "0003_parts"),)
