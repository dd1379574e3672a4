from django.db import models


class Entry(models.Model):
    run_id = models.TextField()
    text = models.TextField()

    class Meta:
        db_table = "journal"
        constraints = (models.UniqueConstraint("run_id", "text", name="once"),)
