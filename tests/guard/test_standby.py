"""A restarted primary shows commits which its standby lacks, and a failover loses those."""

from sagaflow.testing.processes import wait_until
from tests.guard.shipping import book, cancel, commit
from tests.support.database import query
from tests.support.provider import PATIENCE
from tests.support.standby import Standby

WAITING = "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def test_a_stored_outcome_is_given_only_once_the_standby_has_it(private_postgres, engine, threads):
    calls = {
        "step": lambda: commit(engine, book, "A"),
        "verify": lambda: commit(engine, book.verify),
        "compensation": lambda: commit(engine, cancel, key="undo", step_key="k"),
    }
    with Standby(private_postgres, synchronous=True) as standby:
        for name, call in calls.items():
            first = call()
            standby.stop()

            repeat = threads.submit(call)
            wait_until(
                lambda repeat=repeat: repeat.done() or query(private_postgres.url(), WAITING),
                PATIENCE,
                f"the {name} to wait for the standby",
            )
            assert not repeat.done(), name
            standby.start()
            assert repeat.result(PATIENCE) == first
