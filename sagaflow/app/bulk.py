"""Makes one move on many dead letters, a few runs to a commit."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sagaflow.core.changes.chosen import MOVED_ON, Chosen, Left, SomeLeft
from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.moves import Request
from sagaflow.core.errors import InvalidValue, RunNotFound, RunTooNew, SagaflowError, Unreadable
from sagaflow.core.move import Move
from sagaflow.core.views.dead_letters import ListedDeadLetter, Selection
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.engine.writer import Write
from sagaflow.store import runs

MOVES = (Move.RETRY, Move.VERIFY, Move.NOT_APPLIED)
# A run is never split, and many long logs are never in memory together.
_DEAD_LETTERS_PER_COMMIT, _VERSIONS_PER_COMMIT = 50, 30_000
_TOO_NEW, _UNREADABLE = "of a newer release", "not readable here"


class Outcome(NamedTuple):
    """What became of one run's chosen dead letters."""

    run_id: str
    moved: int
    left: Sequence[Left]


class Tally:
    """The outcomes so far, counted by why their dead letters were left."""

    def __init__(self) -> None:
        self.runs: list[str] = []  # Those in which something was moved.
        self.moved = 0
        self.left: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    @property
    def unjudged(self) -> int:
        return self.left[_TOO_NEW] + self.left[_UNREADABLE]

    @property
    def was_a_repeat(self) -> bool:
        return not self.moved and set(self.left) == {MOVED_ON}

    def add(self, outcome: Outcome) -> int:
        """Returns how many dead letters it is about."""
        self.moved += outcome.moved
        if outcome.moved:
            self.runs.append(outcome.run_id)
        for left in outcome.left:
            self.left[left.why] += left.dead_letters
            self.examples.setdefault(left.why, left.reason)
        return outcome.moved + sum(left.dead_letters for left in outcome.left)


def move_all(
    engine: Engine, selection: Selection, request: Request, *, dry_run: bool
) -> Iterator[Outcome]:
    if request.move not in MOVES:
        raise InvalidValue(f"{request.move} takes one run at a time.")
    sizes = runs.sizes_of(engine.database, list(selection.seqs))
    for batch in _batches(selection, sizes):
        writes, loaded = [], {}
        with suppress(Unreadable):  # Then each is loaded alone, so that one cannot stop the rest.
            loaded = engine.load_many(list(batch))
        for id, seqs in batch.items():
            try:
                run, chosen = loaded.get(id) or engine.load(id), Chosen(request, seqs, selection.at)
                if dry_run:
                    draft = Draft(run.log, engine.catalog, run.clock.earliest())
                    yield _outcome(id, seqs, chosen.record(draft))
                else:
                    writes.append(Write(run, chosen, joined=engine.host.connection()))
            except (SomeLeft, RunNotFound, Unreadable) as error:
                yield _outcome(id, seqs, error)
        for id, answer in engine.writer.write_many(writes):
            refusal = answer if isinstance(answer, SagaflowError) else answer.refusal
            yield _outcome(id, batch[id], refusal)


def first_within(
    engine: Engine, letters: Sequence[ListedDeadLetter], versions: int
) -> tuple[Sequence[ListedDeadLetter], int]:
    """Those at the front whose runs' logs together are no longer than that, and how long."""
    sizes, used = runs.sizes_of(engine.database, [each.run_id for each in letters]), 0
    for count, letter in enumerate(letters):
        if used + (size := sizes.pop(letter.run_id, 0)) > versions:
            return letters[:count], used
        used += size
    return letters, used


def _batches(
    selection: Selection, sizes: Mapping[str, int]
) -> Iterator[Mapping[str, Sequence[int]]]:
    batch, letters, versions = {}, 0, 0
    for id, seqs in selection.seqs.items():
        batch[id], letters, versions = seqs, letters + len(seqs), versions + sizes.get(id, 0)
        if letters >= _DEAD_LETTERS_PER_COMMIT or versions >= _VERSIONS_PER_COMMIT:
            yield batch
            batch, letters, versions = {}, 0, 0
    if batch:
        yield batch


def _outcome(id: str, seqs: Sequence[int], error: SagaflowError | None) -> Outcome:
    left: Sequence[Left] = ()
    if isinstance(error, SomeLeft):
        left = error.left
    elif isinstance(error, RunTooNew):
        left = [Left(_TOO_NEW, len(seqs), str(error))]
    elif isinstance(error, Unreadable | RunNotFound):
        left = [Left(_UNREADABLE, len(seqs), str(error))]
    elif error:
        raise error
    return Outcome(id, len(seqs) - sum(each.dead_letters for each in left), left)
