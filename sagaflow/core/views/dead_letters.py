"""The open dead letters of many runs, as an operator lists, counts and chooses them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sagaflow.core.log.states import Reason
from sagaflow.core.views.snapshot import DeadLetter


@dataclass(frozen=True)
class ListedDeadLetter(DeadLetter):
    """An open dead letter, with what is known of its last call that failed or was only accepted."""

    error: str | None
    provider: str | None
    key: str | None
    match: str | None
    cursor: str  # Its place in the list, which holds even once it is resolved and pruned.

    @property
    def seq(self) -> int:
        """Its place in its run's log."""
        return int(self.cursor.split("-")[1])


@dataclass(frozen=True)
class DeadLetterCause:
    """The open dead letters that have one cause, whichever item or round each is about."""

    saga: str
    action: str
    reason: Reason | str
    error: str | None
    provider: str | None
    dead_letters: int
    oldest: datetime


@dataclass(frozen=True)
class Selection:
    """The dead letters that matched at one moment. One that opens again has another `seq`."""

    seqs: Mapping[str, Sequence[int]]  # By run, the oldest first.
    at: float  # That moment, on the database's clock.
    oldest: datetime | None = None
    newest: datetime | None = None

    @staticmethod
    def of(letters: Sequence[ListedDeadLetter], at: float) -> "Selection":
        """Those of one page, which was read after `at`."""
        seqs: dict[str, list[int]] = {}
        for letter in letters:
            seqs.setdefault(letter.run_id, []).append(letter.seq)
        return Selection(seqs, at)

    def __len__(self) -> int:
        return sum(map(len, self.seqs.values()))
