"""Many runs at once, each held in a call."""

from sagaflow.testing.processes import wait_until
from tests.support.provider import PATIENCE

MANY = "tests.apps.many"


def start_held(site, saga, operation, count, *, applied=False):
    """Gives the runs' ledgers, and the holds that their calls will meet."""
    ledgers = [site.ledger() for _ in range(count)]
    holds = [ledger.hold(operation, applied=applied) for ledger in ledgers]
    getattr(site.app, saga).start_many({ledger.run_id: None for ledger in ledgers})
    return ledgers, holds


def in_their_calls(site, saga, operation, count, **options):
    ledgers, holds = start_held(site, saga, operation, count, **options)
    for hold in holds:
        hold.wait()
    return ledgers, holds


def release(holds):
    for hold in holds:
        hold.release()


def states(site, ledgers):
    """Once each has ended or parked."""
    ids = [ledger.run_id for ledger in ledgers]

    def at_rest():
        found = {state for (state,) in site.query(statement, ids)}
        return found.isdisjoint({"running", "compensating"}) and found

    statement = "SELECT state FROM sagaflow.run WHERE id = ANY (%s)"
    return wait_until(at_rest, PATIENCE, "the runs to end")


def outcomes(site, ledgers):
    statement = "SELECT DISTINCT outcome FROM sagaflow.attempt WHERE run_id = ANY (%s)"
    return {outcome for (outcome,) in site.query(statement, [each.run_id for each in ledgers])}
