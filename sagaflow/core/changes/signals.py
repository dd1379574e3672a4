"""Records a signal for a `wait_for`."""

from typing import NamedTuple

from sagaflow.core.changes.coordinate import advance
from sagaflow.core.changes.draft import Draft
from sagaflow.core.errors import RunNotFound, SignalRefused
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry
from sagaflow.core.log.states import FINAL, EntryType
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.parts import is_cut_off
from sagaflow.core.values.sameness import Sending


class Signalled(NamedTuple):
    """News of a signal. One that the run will never act on is refused, so its sender knows."""

    name: str
    payload: object

    def record(self, draft: Draft) -> SignalRefused | None:
        """If it is too late, the refusal is returned: it is final only once the log is saved."""
        log, name = draft.log, self.name
        if log.pruned_at is not None:  # Not a refusal, which senders answer with a refund.
            raise RunNotFound(
                f"Run {log.id!r} ended {log.state} and was pruned, so whether it had signal "
                f"{name!r} is no longer known. Check your own records."
            )
        known = [pause.name for pause in log.plan.pauses.values() if pause.for_signal]
        if name not in known:
            raise SignalRefused(
                f"Run {log.id!r} has no wait_for({name!r}). It takes: {', '.join(known) or 'none'}."
            )
        sent = Sending(draft.catalog.payload_codec(log.saga, name), self.payload)
        wait = Evidence(log, Address(name), None, draft.now)
        if earlier := wait.last(EntryType.SIGNAL):
            if sent.repeats(earlier.data["result"]):
                return None
            raise SignalRefused(
                f"Run {log.id!r} already has signal {name!r} with another payload. "
                "The first stands."
            )
        advance(draft)  # The timeout may have passed with no worker there to see it.
        rolling_back = log.state not in FINAL and log.first(EntryType.ROLLBACK)
        left_out = wait.last(EntryType.SKIP) or is_cut_off(log, wait.address)
        if log.state in FINAL or rolling_back or left_out:
            what = "has gone on without it" if left_out else "will not act on it"
            state = "rolling back" if rolling_back else log.state
            return SignalRefused(
                f"Signal {name!r} came too late: run {log.id!r} is {state}, and {what}."
            )
        draft.add(Entry(EntryType.SIGNAL, wait.address, {"result": sent.text}))
        return None
