"""What the log proves about one action: applied, not applied, or still in doubt."""

import json
import math
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from sagaflow.core.declare.definitions import Action
from sagaflow.core.log.address import Address
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.log import MATCH_TAKEN, Attempt, Entry, Log
from sagaflow.core.log.states import NO_ANSWER, EntryType, Kind, Outcome, Role
from sagaflow.core.text.ids import uuid_text
from sagaflow.core.text.printing import ErrorInfo
from sagaflow.core.text.times import span

# A stall of the database must not fail an action that was never called; nor may it loop for ever.
_FREE_FALSE_STARTS = 10
_FRESH_ATTEMPTS = (EntryType.RETRY, EntryType.RESOLVE_NOT_APPLIED)
_GIVEN_UP = (EntryType.PASSED, EntryType.SKIP, EntryType.HOOK_FAILED)
TAKEN_UP_AGAIN = (*_FRESH_ATTEMPTS, EntryType.VERIFY)


class Success(NamedTuple):
    """The record that an action was applied."""

    seq: int
    at: float
    result: str | None  # None if it could not be stored.


def using_attempts(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Not a trial, nor an `Unavailable` within `hold_for`, unless its worker was lost (rule 16)."""
    since = next((a.started_at for a in attempts if a.outcome is Outcome.UNAVAILABLE), math.inf)

    def is_free(a: Attempt) -> bool:
        excused = a.outcome is Outcome.UNAVAILABLE and a.started_at < since + a.contract.hold_for
        return (a.trial or excused) and (a.lost_at is None or a.overdue)

    return [attempt for attempt in attempts if not is_free(attempt)]


class Evidence:
    """All that the log holds about one action.

    `action` is today's definition, or None where this program lacks it.
    """

    def __init__(
        self, log: Log, address: Address, action: Action[Any, Any] | None, now: float
    ) -> None:
        self.log = log
        self.address = address
        self.action = action
        self.now = now
        self.attempts = attempts = log.attempts.of(address)
        self.entries = log.entries.of(address)
        self.calls = [each for each in attempts if each.kind is Kind.CALL] if attempts else []

    @property
    def name(self) -> str:
        """With its item's index, if it has one."""
        if self.action is None and not self.calls:
            return str(self.address)
        return self.address.label(self.action.name if self.action else self.calls[-1].action)

    @property
    def running(self) -> bool:
        return None in [attempt.outcome for attempt in self.attempts]

    @property
    def contract(self) -> Contract:
        return self._strictest(self.calls)

    @property
    def has_effect(self) -> bool:
        return bool(self.calls) and not self.contract.read_only

    def last(self, *types: EntryType) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.type in types), None)

    def success(self) -> Success | None:
        """The first one recorded, so that a late report never changes a result already in use."""
        found = [
            Success(attempt.end_seq or 0, attempt.over_at, attempt.result)
            for attempt in self.attempts
            if attempt.outcome is Outcome.APPLIED
        ]
        for entry in self.entries:
            if entry.type in (
                EntryType.RESOLVE_APPLIED,
                EntryType.SIGNAL,
                EntryType.UNDONE_BY_HAND,
            ) or self._confirms(entry):
                result = None if entry.seq in self.misfits() else self.texts_of(entry)[-1]
                found.append(Success(entry.seq, entry.at, result))
        if len(found) > 1:
            found.sort(key=lambda each: (each.result is None, each.seq))
        return found[0] if found else None

    def _confirms(self, entry: Entry) -> bool:
        """An atomic action that has not committed was not applied, whoever says so."""
        says_applied = entry.type is EntryType.ANSWER and "result" in entry.data
        return says_applied and any(
            call.contract.leaves_doubt or call.outcome is Outcome.PENDING for call in self.calls
        )

    def texts_of(self, entry: Entry) -> list[str]:
        """Its result as it was sent and then, if its sender lacked the type, as that made it."""
        checks = (each.data for each in self.entries if each.data.get("of") == entry.seq)
        return [each["result"] for each in (entry.data, *checks) if "result" in each]

    def misfits(self) -> dict[int, str]:
        """The signals and answers whose values do not fit their type, by `seq`, each with why."""
        return {
            each.data["of"]: each.data["unfit"] for each in self.entries if "unfit" in each.data
        }

    def lacks_result(self) -> bool:
        success = self.success()
        return success is not None and success.result is None

    def is_being_undone(self) -> bool:
        """For a step: whether its compensation has begun."""
        return self.address.role is Role.STEP and bool(self.log.attempts.of(self.address.undo))

    def given_up(self) -> bool:
        """The run has gone on without it. A late report must not bring it back out of turn."""
        last = self.last(*_GIVEN_UP, *TAKEN_UP_AGAIN) if self.entries else None
        return last is not None and last.type in _GIVEN_UP

    def left_in_doubt(self) -> bool:
        """A program with the action found nothing more to try, and there is no news since."""
        last = self.last(EntryType.LEFT_IN_DOUBT, *TAKEN_UP_AGAIN)
        return (
            last is not None
            and last.type is EntryType.LEFT_IN_DOUBT
            and all((attempt.end_seq or attempt.seq) < last.seq for attempt in self.attempts)
        )

    def new_terms(self) -> dict[str, str]:
        """For the entry that leaves it in doubt: today's contract, if a call lacks that."""
        if not (self.action and self.doubts()):
            return {}
        today = self.action.contract
        known = all(today in (call.contract, *self._doubted_under([call])) for call in self.calls)
        return {} if known else {"terms": today.stored}

    def answer(self) -> Success | None:
        """What a `when` said, if the run went by it."""
        return None if self.given_up() else self.success()

    @property
    def ran_out_of_rounds(self) -> bool:
        """For an `until` that something has failed on: whether that was its answer."""
        return self.address.role is Role.UNTIL and self.success() is not None

    def unanswered(self, before: float = math.inf) -> list[Attempt]:
        """Calls that may have been applied, as far as their own reports go."""
        return [
            call
            for call in self.calls
            if call.outcome in NO_ANSWER and call.contract.leaves_doubt and call.seq < before
        ]

    def settles_at(self, before: float = math.inf) -> float:
        today = [self.action.contract] if self.action else []
        return max(
            (
                call.over_at + contract.settle
                for call in self.unanswered(before)
                for contract in (*today, call.contract, *self._doubted_under([call]))
            ),
            default=0,
        )

    def is_unsettled(self) -> bool:
        """Whether it is in doubt, and the provider's "nothing" would not yet prove anything."""
        return not self.success() and bool(self.doubts()) and self.now < self.settles_at()

    def quiet_at(self) -> float:
        """When no slow call can land any more on top of what comes after this action (rule 3)."""
        calls = self.unanswered()
        if not calls or self.contract.harmless:
            return 0
        contracts = [each.contract for each in (*calls, self.action) if each]
        contracts += self._doubted_under(calls)
        return self.settles_at() if any(contract.applies_repeats for contract in contracts) else 0

    def doubts(self) -> list[Attempt]:
        """Unanswered calls, and an acceptance, that nothing has ruled out (rules 2, 4 and 21)."""
        found = self.unanswered()
        if found:
            cleared = max(self._rulings(), default=0)
            found = [call for call in found if call.seq > cleared and not self._was_refused(call)]
        return [*found, accepted] if (accepted := self.accepted()) else found

    def accepted(self) -> Attempt | None:
        """The first report of `Pending` that has had no final no. Finding nothing is not one."""
        pending = [each for each in self.attempts if each.outcome is Outcome.PENDING]
        if not pending:
            return None
        refused = max((each.seq for each in self.attempts if each.conclusive), default=0)
        ruled = ruling.seq if (ruling := self.last(EntryType.RESOLVE_NOT_APPLIED)) else 0
        for each in pending:
            if each.seq > refused and (each.end_seq or 0) > ruled and not self._was_refused(each):
                return each
        return None

    def match(self) -> str | None:
        """The latest that it gave to `Pending`, under its latest key."""
        key = self.calls[-1].key if self.calls else None
        given = [a.result for a in self.attempts if a.outcome is Outcome.PENDING and a.key == key]
        return next(filter(None, (json.loads(each or "null") for each in reversed(given))), None)

    def has_spent_its_key(self) -> bool:
        """Whether answers about another call could not be told from those about the last."""
        key = self.key()
        accepted = any(a.outcome is Outcome.PENDING and a.key == key for a in self.attempts)
        return accepted or self.final_no() is not None

    def answer_by(self, accepted: Attempt) -> float:
        """When silence needs a person. An operator's retry waits as long again."""
        retry, within = self.last(EntryType.RETRY), accepted.retry_after or 0
        if retry and retry.seq > (accepted.end_seq or 0):
            return retry.at + within
        return accepted.over_at + (0 if accepted.error else within)

    def is_awaited(self) -> bool:
        """Whether it is pending, and its answer is not yet overdue."""
        accepted = self.accepted()
        return accepted is not None and self.now < self.answer_by(accepted) and not self.success()

    def may_fail_in_doubt(self) -> bool:
        """Whether doubt that remains counts as a failure, and needs no person (rules 5 and 21)."""
        contract = self.contract
        if contract.harmless or contract.blocks_step:
            return True
        return contract.safe_if_absent and not self.accepted()  # It could be applied afterwards.

    def match_is_taken(self) -> bool:
        """Whether the `match` of its latest call belongs to another wait or action."""
        asked = self.calls[-1] if self.calls and self.address.role is Role.PAUSE else None
        latest = asked or self.accepted()
        return bool(latest and latest.error and latest.error.type == MATCH_TAKEN)

    def refusals(self) -> list[Entry]:
        """The answers that said `Rejected`."""
        return [e for e in self.entries if e.type is EntryType.ANSWER and "rejected" in e.data]

    def _was_refused(self, attempt: Attempt) -> bool:
        return any(e.seq > attempt.seq and e.data["key"] == attempt.key for e in self.refusals())

    def final_no(self) -> ErrorInfo | None:
        """What an answer or `verify` has said against its key."""
        noes = [(e.data["key"], ErrorInfo("Rejected", e.data["rejected"])) for e in self.refusals()]
        asks = (each for each in self.attempts if each.kind is Kind.VERIFY and each.conclusive)
        noes += [(ask.key, ask.error) for ask in asks if ask.error]
        return next((no for key, no in noes if key == self.key()), None)

    def was_rejected(self) -> bool:
        rejected = any(call.outcome is Outcome.REJECTED for call in self.round())
        return rejected or self.final_no() is not None

    def _rulings(self) -> Iterable[int]:
        """The places in the log before which, someone who could know has said, nothing applied."""
        for attempt in reversed(self.attempts):
            said_no = attempt.outcome is Outcome.NOT_APPLIED
            if attempt.conclusive or (
                said_no and attempt.started_at >= self.settles_at(attempt.seq)
            ):
                yield attempt.seq
                break  # The latest is enough, and a long outage leaves hundreds.
        for entry in self.entries:
            # `as_of` is the upgrade's time, on a ruling that format 1 took before settling.
            ruled_at = entry.data.get("as_of", entry.at)
            said_no = entry.type is EntryType.RESOLVE_NOT_APPLIED
            if said_no and ruled_at >= self.settles_at(entry.seq):
                yield entry.seq

    def key(self) -> str:
        """Derived, not drawn, so that it survives even a failover that loses recent commits."""
        renewals = sum([1 for entry in self.entries if entry.data.get("new_key")])
        digest = blake2b(
            f"{self.address.role}:{renewals}:{self.address}".encode(),
            key=self.log.secret.encode(),
            digest_size=16,
        )
        return uuid_text(int.from_bytes(digest.digest()))

    def key_in_use(self) -> str:
        """The key that the provider has the effect under, though a new one was granted since."""
        applied = [(a.end_seq or 0, a.key) for a in self.attempts if a.outcome is Outcome.APPLIED]
        applied += [(each.seq, each.data["key"]) for each in self.entries if self._confirms(each)]
        if applied:
            return min(applied)[1]
        return self.calls[-1].key if self.calls else self.key()

    def window(self) -> float:
        """How long the provider drops repeats of what is in doubt."""
        doubts, key = self.doubts(), self.key()
        return self._strictest(doubts).window if all(call.key == key for call in doubts) else 0

    def first_use(self) -> float:
        key = self.key()
        return next((call.started_at for call in self.calls if call.key == key), self.now)

    def repeat_until(self) -> float:
        """The last moment at which a repeat may be claimed while in doubt (rule 3)."""
        window, contract = self.window(), self._strictest(self.doubts())
        closes_at = self.first_use() + window if window else -math.inf
        return closes_at - contract.timeout - contract.settle

    def granted_at(self) -> int:
        """The place in the log at which an operator last granted fresh attempts, or 0."""
        grant = self.last(*_FRESH_ATTEMPTS)
        return grant.seq if grant else 0

    def round(self) -> list[Attempt]:
        """The calls since then."""
        since = self.granted_at()
        return [call for call in self.calls if call.seq > since]

    def attempts_remain(self) -> bool:
        calls = self.round()
        counted = using_attempts(calls)
        blameless = sum(
            1 for call in counted if call.outcome is Outcome.NOT_STARTED or call.met_write_conflict
        )
        used = len(counted) - min(blameless, _FREE_FALSE_STARTS)
        return not self.was_rejected() and used < self._strictest(calls).attempts

    def last_words(self, *, with_text: bool = True) -> str:
        """How the latest call ended. Without the error's text, it may leave the database."""
        if self.address.role is Role.PART:
            return "it was left out, and no other alternative has succeeded"
        if not self.calls:  # No other action fails without a call.
            gave_way = self.last(EntryType.GAVE_WAY)
            return gave_way.data["note"] if gave_way else "no signal came in time"
        if self.ran_out_of_rounds:
            return f"until was still false after round {self.address.indexes[-1]:,}"
        accepted = self.accepted()
        call = accepted or self.calls[-1]
        if call.outcome is Outcome.PENDING and call is accepted:
            if call.error is None:
                return f"it was accepted, but no answer came in {span(call.retry_after or 0)}"
            why = call.error.text if with_text else call.error_summary or call.error.type
            return f"it was accepted, but its answer may not find it: {why}"
        if no := self.final_no():
            return (with_text and no.text) or "the provider's answer was Rejected"
        if call.outcome is Outcome.PENDING:
            return "it was accepted, and then ruled not applied"
        if call.outcome is Outcome.LOST:
            return "it outlived its timeout" if call.overdue else "its worker was lost"
        if call.error and not with_text:
            return call.error_summary or call.error.type
        if call.outcome is Outcome.REJECTED and call.error:
            return call.error.text or call.error.type
        return str(call.error or "")

    def _strictest(self, calls: list[Attempt]) -> Contract:
        contract = self.action.contract if self.action else self.calls[-1].contract
        for call in calls:
            contract = contract.stricter(call.contract)
        for terms in self._doubted_under(calls) if self.entries else ():
            contract = contract.as_wary_as(terms)
        return contract

    def _doubted_under(self, calls: list[Attempt]) -> list[Contract]:
        """The other contracts under which programs have left any of the calls in doubt."""
        since = (entry for entry in self.entries if calls and entry.seq > calls[0].seq)
        return [Contract.parse(entry.data["terms"]) for entry in since if "terms" in entry.data]
