"""Stands for revision 0002 of the sagaflow schema."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = (("sagaflow", "0001_initial"),)
