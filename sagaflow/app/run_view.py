"""One run as a terminal or a web page shows it, and the form with which a page makes a move."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sagaflow.app.operator import Operator
from sagaflow.app.run import Run
from sagaflow.core.changes.moves import MAX_NOTE_LENGTH, Request
from sagaflow.core.errors import InvalidValue, Refused
from sagaflow.core.log.states import FINAL, EntryType
from sagaflow.core.move import Advice, Move
from sagaflow.core.rules.moves import letters_version, target
from sagaflow.core.text.times import moment
from sagaflow.core.values.json_input import read_typed_json
from sagaflow.core.views.advice import advise
from sagaflow.core.views.outline import outline
from sagaflow.core.views.timeline import Timeline, timeline_of

ENTRIES_SHOWN = 200


class Button(NamedTuple):
    """How a page offers a move."""

    label: str
    # To be ticked first, where only the person can know that the move is right.
    statement: str | None = None


BUTTONS = {
    Move.VERIFY: Button("Verify"),
    Move.RETRY: Button("Retry"),
    Move.APPLIED: Button("It was applied", "I have seen the effect"),
    Move.NOT_APPLIED: Button("It was not applied", "I looked, and there is no effect"),
    Move.SKIP: Button("Skip", "The run may go on without it"),
    Move.COMPENSATE: Button("Roll back", "The run should be undone"),
    Move.CLOSE: Button("Close", "I have settled this by hand"),
    Move.CANCEL: Button("Cancel the run", "The run should be undone"),
}


class RunView:
    """What a person is shown of a run. A long one is cut down, unless it is wanted `whole`."""

    def __init__(self, run: Run, *, whole: bool = False) -> None:
        self.run, self.now = run, moment(run._now)
        self.letters = [letter for letter in run.dead_letters if letter.resolved_at is None]
        self.lines = list(outline(run._log, run.steps, whole=whole))
        self.abridged = not whole and len(self.lines) < len(run.steps)
        self.history = run.history if whole else run.history[-ENTRIES_SHOWN:]
        self.needs_a_move = target(run._log) is not None
        self.moves = [advice for advice in run.moves if advice.safe or self.needs_a_move]
        self.seen, self.longest_note = letters_version(run._log), MAX_NOTE_LENGTH

    def cancel(self) -> Advice | None:
        """For a run that is going forward. One that needs a move has `compensate` instead."""
        run = self.run
        if self.needs_a_move or run.state in FINAL or run._log.first(EntryType.ROLLBACK):
            return None
        return advise(Move.CANCEL, run._situation())

    def timeline(self) -> Timeline:
        return timeline_of(self.run._log, self.lines, self.run._now)


class Reply(NamedTuple):
    """What a run's page says about a move that was not made, and its HTTP status."""

    problem: str = ""
    status: int = 200
    typed: Mapping[str, str] = {}  # The form, if it is to be offered again.


def submit(
    operator: Operator, run_id: str, form: Mapping[str, str], by: str, offered: Collection[Move]
) -> Reply | None:
    """Makes the move that a page's form asks for, or says why not."""
    try:
        operator.move(run_id, _request(form, by, offered))
    except Refused as refusal:
        # What was typed for one dead letter must not be offered for the next.
        return Reply(refusal.reason, 409)
    except InvalidValue as error:
        return Reply(f"Nothing was done. {error}", 400, form)
    return None


def _request(form: Mapping[str, str], by: str, offered: Collection[Move]) -> Request:
    seen, note, result = (form.get(name, "").strip() for name in ("seen", "note", "result"))
    if form.get("move") not in offered or not (seen.isdecimal() and len(seen) < 10):
        raise InvalidValue("The form was incomplete. Use the buttons on this page.")
    move = Move(form["move"])
    if (statement := BUTTONS[move].statement) and not form.get("stated"):
        raise InvalidValue(f'Tick "{statement}" first.')
    value = read_typed_json(result) if result else None
    return Request(move, by, note, value, bool(form.get("new_key")), int(seen))
