"""The coordinator's one question: given a run's log, the news and the time, what is to be written?

It does no I/O and changes nothing that it is given. The writer commits its answer.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from sagaflow.core.changes.advance import advance
from sagaflow.core.changes.claims import Claimant, hand_out
from sagaflow.core.changes.draft import Changes, Draft
from sagaflow.core.changes.idleness import idleness
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.wakeups import Message, Route, schedule
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import Refused
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Log
from sagaflow.core.log.states import RunState
from sagaflow.core.rules.decide import lock_due_at
from sagaflow.core.rules.decision import Bookmarks, Decision
from sagaflow.core.rules.verdict import Work


class News(Protocol):
    """Something that has happened to a run: a report, a signal, a move or a notice."""

    def record(self, draft: Draft) -> Refused | None:
        """Returns a refusal that is to be raised only once the draft has been saved."""


class Program(NamedTuple):
    """What the process that asks has declared, and how it reaches workers."""

    catalog: Catalog
    route_of: Callable[[Log, Work], Route]
    can_publish: bool = True  # If not, wake-ups are left to the sweeper.


class Answer(NamedTuple):
    """The changes to commit, and what may be done once they have been."""

    changes: Changes
    claim: Attempt | None = None  # To call.
    messages: tuple[Message, ...] = ()  # To send.
    refusal: Refused | None = None  # To raise.
    decision: Decision | None = None
    bookmarks: Bookmarks | None = None


def coordinate(
    log: Log,
    news: News | None,
    now: float,
    program: Program,
    claimant: Claimant | None = None,
    bookmarks: Bookmarks | None = None,
    held: Mapping[Address, float] = {},
) -> Answer:
    """`held` has the actions whose claim the store has refused, each with its time to try again."""
    draft = Draft(log, program.catalog, now, bookmarks)
    refusal = news.record(draft) if news else None
    if news and not draft.changes and not claimant:
        return Answer(draft.changes, refusal=refusal)  # A repeat.
    if claimant and not news and _is_stray(log, now):
        return Answer(draft.changes)
    if claimant and isinstance(news, Reported) and news.is_late(log):
        claimant = claimant._replace(until=None)  # Rule 9.

    decision = advance(draft)
    work = list(decision.work)
    if held:
        work = [each._replace(at=max(each.at, held.get(each.address, 0))) for each in work]
    claim, left = hand_out(draft, work, program.route_of, claimant)
    if (lock_at := lock_due_at(draft.log)) is not None:
        left.append((lock_at, Route(log.queue)))
    consumed = claimant.message.queue if claimant and claimant.just_woken else None
    messages = schedule(draft, left, consumed=consumed, publish=program.can_publish)
    if claimant and lock_at is not None and not work:
        messages = []  # This worker sees to the lock itself. The wake is in case it cannot.
    changes = draft.changes
    changes.idle_since, changes.same_stall = idleness(draft, waiting=decision.waiting)
    return Answer(changes, claim, tuple(messages), refusal, decision, draft.bookmarks)


def _is_stray(log: Log, now: float) -> bool:
    """A message that nothing asked for must not move a run that a person may be looking at."""
    return log.state is RunState.PARKED and all(wake.due_at > now for wake in log.wakes.values())
