"""Stands for revision 0006 of the sagaflow schema."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = (("sagaflow", "0005_waiting"),)
