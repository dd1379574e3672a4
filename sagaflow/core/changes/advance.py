"""Brings a draft's state and dead letters in line with what the rules decide."""

from sagaflow.core.changes.dead_letters import add_alert, open_letter, resolve_letter
from sagaflow.core.changes.draft import Draft
from sagaflow.core.log.log import Entry
from sagaflow.core.log.states import EntryType, Reason
from sagaflow.core.rules.decide import decide
from sagaflow.core.rules.decision import Decision, dead_letter


def advance(draft: Draft) -> Decision:
    log = draft.log
    while isinstance(decision := decide(draft), list):
        for entry in decision:
            _announce(draft, draft.add(entry))
    new, old = decision.dead_letter, log.parking_letter()
    parked = [work for work in decision.work if old and work.address == old.address]
    if any(work.kind and not draft.catalog.action(work.address) for work in parked):
        # This program cannot judge the parked action, so the run stays parked until one can.
        kept = [w for w in decision.work if w in parked or w.address.name in log.plan.hooks]
        return Decision(log.state, kept)
    draft.set_state(decision.state)
    if old and new and (old.address, old.reason) == (new.address, new.reason):
        return decision
    if old:
        resolve_letter(draft, old)
    if new:
        open_letter(draft, new, parks=True)
    return decision


def _announce(draft: Draft, entry: Entry) -> None:
    if entry.type is EntryType.DEADLINE_MISSED:
        step = draft.point_of_no_return()
        detail = f"the deadline has passed, but {step} cannot be undone, so there is no rollback"
        add_alert(draft, "run.deadline", step, "deadline", detail)
    elif entry.type is EntryType.HOOK_FAILED and entry.address:
        open_letter(draft, dead_letter(draft.evidence(entry.address), Reason.HOOK_FAILED))
