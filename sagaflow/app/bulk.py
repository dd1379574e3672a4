"""Makes one move on many dead letters, a few runs to a commit."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sagaflow.core.changes.chosen import Chosen, Left, SomeLeft
from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.moves import Request
from sagaflow.core.errors import InvalidValue, RunNotFound, RunTooNew, SagaflowError, Unreadable
from sagaflow.core.move import Move
from sagaflow.core.views.dead_letters import Selection
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.engine.writer import Write

MOVES = (Move.RETRY, Move.VERIFY, Move.NOT_APPLIED)
# Not of runs, so that many long logs are never in memory together. A run is never split.
_DEAD_LETTERS_PER_COMMIT = 50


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
    for batch in _batches(selection):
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


def _batches(selection: Selection) -> Iterator[Mapping[str, Sequence[int]]]:
    batch, size = {}, 0
    for id, seqs in selection.seqs.items():
        batch[id], size = seqs, size + len(seqs)
        if size >= _DEAD_LETTERS_PER_COMMIT:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _outcome(id: str, seqs: Sequence[int], error: SagaflowError | None) -> Outcome:
    left: Sequence[Left] = ()
    if isinstance(error, SomeLeft):
        left = error.left
    elif isinstance(error, RunTooNew):
        left = [Left("of a newer release", len(seqs), str(error))]
    elif isinstance(error, Unreadable | RunNotFound):
        left = [Left("not readable here", len(seqs), str(error))]
    elif error:
        raise error
    return Outcome(id, len(seqs) - sum(each.dead_letters for each in left), left)
