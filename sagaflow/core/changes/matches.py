"""Matches: the names and values by which a signal or an answer finds its run.

The store says who holds each, and keeps what comes before anyone does. A worker asks it just before
it commits the report that gives a match, and that commit takes what was kept.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sagaflow.core.changes.answers import check_types, record_answer, says
from sagaflow.core.changes.draft import Draft, Noticed
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import MATCH_TAKEN, Attempt, Entry, Log, Report
from sagaflow.core.log.plan import PauseQueryNode
from sagaflow.core.log.states import EntryType, Outcome, Reason, Role
from sagaflow.core.rules import parts
from sagaflow.core.rules.decision import NewDeadLetter
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.printing import ErrorInfo, brief

# The names under which answers go. No wait's name can have brackets.
BY_MATCH, BY_KEY = "[match]", "[key]"


class Match(NamedTuple):
    """A wait's name, or one of the two above, and a value."""

    name: str
    value: str

    @property
    def is_for_signal(self) -> bool:
        return self.name not in (BY_MATCH, BY_KEY)


class Holder(NamedTuple):
    """The wait or the action that a match belongs to."""

    run_id: str
    address: Address
    key: str | None = None  # An action's.


class Found(NamedTuple):
    """What the store has under a match."""

    match: Match
    holder: Holder | None
    kept: Sequence[str] = ()  # A signal's payload, or answers, as they are stored.

    def is_held_by(self, log: Log, attempt: Attempt) -> bool:
        return self.holder == _holder(log, attempt)


class StillKept(NamedTuple):
    """News of what is kept for a run, whose report was recorded by a worker that could not read."""

    found: Sequence[Found]

    def record(self, draft: Draft) -> None:
        for each in self.found:
            take_kept(draft, each)


def matches_in(log: Log, attempt: Attempt, report: Report) -> list[tuple[Match, Holder]]:
    """Those that the report gives, each with whom it is for."""
    if report.outcome is Outcome.PENDING:
        # By its key too: a failover may have lost the claim just when its answer came.
        values = {BY_KEY: attempt.key, BY_MATCH: json.loads(report.result or "null")}
    elif attempt.address.role is Role.PAUSE and report.result:
        values = {_holder(log, attempt).address.name: json.loads(report.result).get("match")}
    else:
        return []
    return [(Match(name, value), _holder(log, attempt)) for name, value in values.items() if value]


def with_clash(report: Report, log: Log, attempt: Attempt, found: Sequence[Found]) -> Report:
    """The report, with an error if its match is another's. What was accepted still is."""
    for each in found:
        if each.holder and not each.is_held_by(log, attempt):
            run_id, address, _ = each.holder
            text = f"{each.match.value!r} belongs to {address} of run {run_id!r}"
            text += ". Each request and each wait needs its own, as with a prefix"
            report = report._replace(
                error=ErrorInfo(MATCH_TAKEN, brief(text)), error_summary="its match is in use"
            )
            if report.outcome is not Outcome.PENDING:
                report = report._replace(outcome=Outcome.REJECTED, result=None)
    return report


def take_kept(draft: Draft, found: Found) -> None:
    """For the run that holds the match. To take the same again does nothing."""
    assert found.holder is not None
    _, address, key = found.holder
    for stored in found.kept:
        if key:
            record_answer(draft, address, key, json.loads(stored))
        else:
            _take_signal(draft, address, stored)


def is_left_out(log: Log, wait: Address) -> bool:
    """Whether the run goes on without this wait."""
    query = Evidence(log, parts.condition_of(log, wait), None, 0)
    skipped = Evidence(log, wait, None, 0).last(EntryType.SKIP) or query.given_up()
    return bool(skipped) or parts.is_cut_off(log, wait)


def note_unused(draft: Draft, wait: Address) -> None:
    detail = f"signal {wait} was accepted, but the run went another way and never used it"
    Noticed(NewDeadLetter(wait, str(wait), Reason.UNUSED_SIGNAL, detail)).record(draft)


def _take_signal(draft: Draft, wait: Address, payload: str) -> None:
    """Its sender has been told that it was kept, so if it is too late a person must hear."""
    log = draft.log
    codec = draft.catalog.payload_codec(log.saga, wait.name)
    known = Evidence(log, wait, None, 0)
    earlier = [each for each in known.entries if each.type is EntryType.SIGNAL]
    if not any(says(codec, known, each, payload) for each in earlier):
        draft.add(Entry(EntryType.SIGNAL, wait, {"result": payload, "untyped": True}))
        check_types(draft)
        if earlier or parts.is_over(log) or is_left_out(log, wait):
            note_unused(draft, wait)


def _holder(log: Log, attempt: Attempt) -> Holder:
    node = log.plan.nodes.get(attempt.address.name)
    if isinstance(node, PauseQueryNode):
        return Holder(log.id, Address(node.pause, attempt.address.indexes))
    return Holder(log.id, attempt.address, attempt.key)
