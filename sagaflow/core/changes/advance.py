"""Applies decisions to a log in memory. Whoever calls these saves the log afterwards."""

from typing import Any

from sagaflow.core.changes.dead_letters import add_alert, open_letter, resolve_letter
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import CannotCancel
from sagaflow.core.log.log import Attempt, Event, Log
from sagaflow.core.log.states import FINAL, Cause, EntryType, Reason, RunState
from sagaflow.core.rules.decide import decide
from sagaflow.core.rules.decision import Decision, Situation, block, rollback
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.verdict import Work


def advance(log: Log, catalog: Catalog, now: float) -> Decision:
    """Brings the run's state and dead letters in line with its log."""
    while isinstance(decision := decide(log, catalog, now), list):
        for event in decision:
            log.add_event(event, now)
            _announce(Situation(log, catalog, now), event)
    cause, letter = decision.block, log.parking_letter()
    if letter and any(
        w.ref == letter.ref and w.kind and not catalog.action(w.ref) for w in decision.work
    ):
        # This program cannot judge the parked action, so the run stays parked until one can.
        kept = (w for w in decision.work if w.ref == letter.ref or w.ref.step in log.plan.hooks)
        return Decision(log.state, list(kept))
    log.set_state(decision.state)
    log.waiting = decision.waiting
    if letter and cause and (letter.ref, letter.reason) == (cause.ref, cause.reason):
        return decision
    if letter:
        resolve_letter(log, letter, now)
    if cause:
        open_letter(log, catalog, cause, now, parks=True)
    return decision


def _announce(run: Situation, event: Event) -> None:
    if event.type is EntryType.DEADLINE_MISSED:
        step = run.point_of_no_return()
        detail = f"the deadline has passed, but {step} cannot be undone, so there is no rollback"
        add_alert(run.log, "run.deadline", step, "deadline", detail)
    elif event.type is EntryType.HOOK_FAILED and event.ref:
        failed = block(run.evidence(event.ref), Reason.HOOK_FAILED)
        open_letter(run.log, run.catalog, failed, run.now, parks=False)


def claim(
    log: Log,
    work: Work,
    action: Action[Any, Any],
    now: float,
    *,
    token: str,
    lease: float,
    queue: str,
    worker: str,
) -> Attempt:
    """`now` must be the time that `work` was decided at: rule 3 was checked against it."""
    assert work.kind is not None
    evidence = Evidence(log, work.ref, action, now)
    attempt = Attempt(
        seq=log.next_seq(),
        id=token,
        ref=work.ref,
        kind=work.kind,
        action=action.name,
        number=1 + sum(1 for earlier in evidence.attempts if earlier.kind is work.kind),
        key=evidence.key(),
        contract=action.contract,
        queue=queue,
        worker=worker,
        started_at=now,
        lease_until=now + lease,
    )
    log.index_attempt(attempt)
    log.changes.claim = attempt
    return attempt


def cancel(log: Log, catalog: Catalog, now: float, signature: dict[str, Any] | None = None) -> None:
    if log.state is RunState.COMPENSATED:
        return
    if log.state in FINAL:
        raise CannotCancel(f"Run {log.id!r} is already {log.state}, so it cannot be cancelled.")
    if step := Situation(log, catalog, now).point_of_no_return():
        raise CannotCancel(
            f"Run {log.id!r} cannot be cancelled: step {step!r} is irreversible, "
            "and has been or may have been applied."
        )
    if not log.first(EntryType.ROLLBACK):
        event = rollback(Cause.CANCELLED, "cancelled")
        event.data.update(signature or {})
        log.add_event(event, now)
