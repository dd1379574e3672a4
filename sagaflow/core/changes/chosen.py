"""One run's share of a bulk move: the same move on each dead letter that a person chose."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.moves import Request, make
from sagaflow.core.errors import Refused
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import DeadLetterRow
from sagaflow.core.move import Move
from sagaflow.core.rules import moves as rules
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.moves import Objection
from sagaflow.core.text.printing import literal
from sagaflow.core.views.advice import advise

MOVED_ON, _ONLY_CLOSED = "answered since it was chosen", "only for close"
UNSETTLED, _ACCEPTED = "not settled", "accepted by the provider"
_WHY = {
    Objection.APPLIED: "applied",
    Objection.NOT_IN_DOUBT: "not in doubt",
    Objection.UNSETTLED: UNSETTLED,
    Objection.NO_VERIFIER: "without a verify",
    Objection.NO_CONTRACT: "not safe to repeat",
    Objection.NO_EFFECT: "without an effect",
    Objection.UNDONE: "in a part that is rolled back",
}


class Left(NamedTuple):
    """The dead letters of one run that a bulk move left for the same cause."""

    why: str  # A few words, the same for every run.
    dead_letters: int
    reason: str  # The refusal of the first of them.


class SomeLeft(Refused):
    """The move was refused for some of a run's chosen dead letters, or for all."""

    def __init__(self, left: Sequence[Left]) -> None:
        super().__init__(left[0].reason)
        self.left = left


class Chosen(NamedTuple):
    """News that a person asks for a retry, a verify or "not applied" of these dead letters.

    They are named by `seq`, since what was found out about one says nothing about a later one of
    the same action.
    """

    request: Request
    seqs: Collection[int]
    at: float  # When they were chosen.

    def record(self, draft: Draft) -> SomeLeft | None:
        """Answers each where that is safe. Raises the refusal if there is nothing to save."""
        move, data = self.request.move, self.request.entry_data()
        # Worked out once, or a run with many dead letters would take quadratic time.
        answerable = {letter.seq for letter in rules.answerable(draft.log)}
        open_about: dict[Address, list[DeadLetterRow]] = defaultdict(list)
        for each in draft.log.open_letters():
            open_about[each.address].append(each)
        left: dict[str, list[DeadLetterRow | None]] = defaultdict(list)
        for seq in sorted(self.seqs):
            letter = draft.log.dead_letters.get(seq)
            if letter is None or letter.resolved_at is not None:
                left[MOVED_ON].append(letter)
            elif seq not in answerable:
                left[_ONLY_CLOSED].append(letter)
            elif objection := rules.objection_to(move, draft, letter):
                left[_WHY.get(objection, "refused")].append(letter)
            elif move is Move.NOT_APPLIED and self._was_unsettled(draft, letter):
                left[UNSETTLED].append(letter)
            elif move is Move.NOT_APPLIED and draft.evidence(letter.address).accepted():
                left[_ACCEPTED].append(letter)
            else:
                make(move, draft, letter, data, open_about[letter.address])
        if not left:
            return None
        refusal = SomeLeft(
            [Left(why, len(all), self._reason(draft, why, all[0])) for why, all in left.items()]
        )
        if not draft.changes:
            raise refusal
        return refusal

    def _was_unsettled(self, draft: Draft, letter: DeadLetterRow) -> bool:
        """The person looked before choosing, however long the move then took to reach this run."""
        return Evidence(
            draft.log, letter.address, draft.catalog.action(letter.address), self.at
        ).is_unsettled()

    def _reason(self, draft: Draft, why: str, letter: DeadLetterRow | None) -> str:
        move, log = self.request.move, draft.log
        if letter is None or why == MOVED_ON:
            words = f"The run has moved on, and is {log.state}."
            newer = (d for d in rules.answerable(log) if d.seq > max(self.seqs))
            if other := next(newer, None):
                words += (
                    f" It would {move} {other.action} ({other.reason}), "
                    "which is not the dead letter that was chosen."
                )
        elif why == _ONLY_CLOSED:
            words = f"Deal with {letter.action} ({letter.reason}) by hand, then close it."
        elif why == _ACCEPTED:
            words = (
                f"{letter.action} was accepted, so finding nothing does not show that it never "
                "will be applied. Pass on the provider's word with `sagaflow answer`."
            )
        elif (advice := advise(move, draft, letter)).safe:
            words = (
                f"{letter.action} had not settled when it was chosen. Look at the provider again."
            )
        else:
            words = advice.reason
        return f"Refused: {move} of run {literal(log.id)}. {words}"
