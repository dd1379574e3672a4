"""Erases a run, or says why it cannot be erased yet."""

from time import monotonic, sleep

from sagaflow.core.errors import InvalidValue, Refused
from sagaflow.core.text.printing import brief, command, literal
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store import erasing, runs
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.store.erasing import Erasable

# A run that has just ended may still have its lock to hand on, or its last event to deliver.
_JUST_ENDED = 5
_PATIENCE = 2
_OBSTACLES = {
    "running": "is running. Wait until it has ended, or cancel it",
    "compensating": "is rolling back. Wait until it has ended",
    "parked": "is parked, with an open dead letter. Recover or close it first: {show}",
    "letter": "has an open dead letter. Settle and close that first: {show}",
    "busy": "has ended, but a worker has yet to finish with it. Try again soon",
    "silent": "lost a worker in mid-call, which may yet report an effect. Wait a day from then",
    "sender": "serves a command whose sender has not ended, and may want it undone. End that first",
    "kept": "has a signal or an answer that it never took. Settle that first: sagaflow kept list",
    "events": "has an event that is not yet delivered. Try again, or see: sagaflow check events",
}


def erase(
    engine: Engine,
    id: str,
    by: str,
    joined: CallerTransaction | None = None,
    *,
    dry_run: bool = False,
    key_is_lost: bool = False,
) -> bool:
    """False if it was erased already. Raises `Refused` or `MissingKey`."""
    if not isinstance(by, str):
        raise InvalidValue(f"by= takes a name, as a str, not {type(by).__name__}.")
    engine.store.require_schema(joined)
    executor, gives_up_at = joined or engine.database, monotonic() + _PATIENCE
    while True:
        found = [each for each in erasing.with_copies(executor, id) if not each.is_erased]
        blocked = next((each for each in found if each.obstacle), None)
        if blocked and (monotonic() > gives_up_at or not _may_pass(id, blocked)):
            raise Refused(_refusal(id, blocked))
        if blocked:
            sleep(0.05)
            continue
        if not found:
            runs.confirm(executor)
            return False
        stubs = erasing.stubs_of(engine.keys, found, brief(by, 200), key_is_lost=key_is_lost)
        if dry_run or erasing.erase(executor, stubs):
            if joined:
                joined.note_write()
            return True


def _may_pass(id: str, run: Erasable) -> bool:
    soon = ("busy", "events") if run.id == id else ("busy", "events", "running")
    return run.obstacle in soon and run.idle_for < _JUST_ENDED


def _refusal(id: str, run: Erasable) -> str:
    why = _OBSTACLES[str(run.obstacle)].format(show=command("show", run.id))
    subject = "it" if run.id == id else f"run {literal(run.id)}, which has copies of its values,"
    return f"Run {literal(id)} cannot be erased: {subject} {why}" + "." * (": " not in why)
