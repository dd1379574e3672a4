IN_A_TRANSACTION = """
from django.db import transaction
from sagaflow import wait_for
from sagaflow.contrib.django import sagas

tagged = sagas.saga("tagged", wait_for("paid", timeout=60), tags=lambda n: {"customer": n})
with transaction.atomic():
    tagged.start(7, id="Zoë-100%")
    for filters in ({"search": "OË-100%"}, {"search": "customer=7"}, {"state": "running"}):
        print(ascii([(run.id, run.tags) for run in sagas.find(saga="tagged", **filters)]))
    transaction.set_rollback(True)
print(list(sagas.find(tags={"customer": 7})))
"""


def test_find_sees_the_runs_of_the_open_transaction(site):
    printed = site.manage("shell", "-c", IN_A_TRANSACTION).splitlines()

    assert printed[-4:] == [*[ascii([("Zoë-100%", {"customer": "7"})])] * 3, "[]"]
