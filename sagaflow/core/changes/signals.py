"""Records a signal for a `wait_for`."""

from sagaflow.core.changes.advance import advance
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import RunNotFound, SignalRefused
from sagaflow.core.log.log import Event, Log, Ref
from sagaflow.core.log.states import FINAL, EntryType
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.values.sameness import Sending


def signal(
    log: Log, catalog: Catalog, now: float, name: str, payload: object
) -> SignalRefused | None:
    """A signal that the run will never act on is refused, so that its sender knows.

    If it is too late, the refusal is returned: raise it once the log is saved, to make it final.
    """
    if log.pruned_at is not None:  # Not a refusal, which senders answer with a refund.
        raise RunNotFound(
            f"Run {log.id!r} ended {log.state} and was pruned, so whether it had signal {name!r} "
            "is no longer known. Check your own records."
        )
    known = [pause.name for pause in log.plan.pauses.values() if pause.for_signal]
    if name not in known:
        raise SignalRefused(
            f"Run {log.id!r} has no wait_for({name!r}). It takes: {', '.join(known) or 'none'}."
        )
    sent = Sending(catalog.payload_codec(log.saga, name), payload)
    wait = Evidence(log, Ref(name), None, now)
    if earlier := wait.last(EntryType.SIGNAL):
        if sent.repeats(earlier.data["result"]):
            return None
        raise SignalRefused(
            f"Run {log.id!r} already has signal {name!r} with another payload. The first stands."
        )
    advance(log, catalog, now)  # The timeout may have passed with no worker there to see it.
    if log.state in FINAL or log.first(EntryType.ROLLBACK) or wait.last(EntryType.SKIP):
        what = "has gone on without it" if wait.last(EntryType.SKIP) else "will not act on it"
        ended = "rolling back" if log.state not in FINAL and log.first(EntryType.ROLLBACK) else None
        return SignalRefused(
            f"Signal {name!r} came too late: run {log.id!r} is {ended or log.state}, and {what}."
        )
    log.add_event(Event(EntryType.SIGNAL, Ref(name), {"result": sent.text}), now)
    return None
