"""One run as a terminal or a web page shows it, and the form with which a page makes a move."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sagaflow.app.operator import Operator
from sagaflow.app.run import Run
from sagaflow.core.changes.moves import (
    LETTERS_SHOWN,
    MAX_NOTE_LENGTH,
    Request,
    explain,
    letter_about,
)
from sagaflow.core.errors import InvalidValue, Refused
from sagaflow.core.log.address import Address
from sagaflow.core.log.states import FINAL, EntryType
from sagaflow.core.move import Advice, Move
from sagaflow.core.rules.moves import answerable
from sagaflow.core.rules.parts import part_at_stake
from sagaflow.core.text.times import moment
from sagaflow.core.values.json_input import read_typed_json
from sagaflow.core.views.advice import advise
from sagaflow.core.views.history import history_of
from sagaflow.core.views.items import absorbed, item_text
from sagaflow.core.views.outline import is_long_past, outline
from sagaflow.core.views.snapshot import failure_in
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
    """What a person is shown of a run. A long one is cut down, unless it is wanted `whole`.

    With `action`, the moves are those for that action's dead letter.
    """

    def __init__(self, run: Run, *, whole: bool = False, action: str | None = None) -> None:
        self.run, self.now, log = run, moment(run._now), run._log
        most = None if whole else LETTERS_SHOWN
        letters = [letter for letter in run.dead_letters if letter.resolved_at is None]
        self.letters, self.more_letters = letters[:most], len(letters[most:]) if most else 0
        failures = [(failure_in(entry), about) for entry, about in absorbed(log)]
        self.failures, self.failure_count = failures[:most], len(failures)
        self.lines = list(outline(log, run.steps, whole=whole))
        self.abridged = not whole and len(self.lines) < len(run.steps)
        self.history = run.history
        if not whole:
            recent = history_of(log, is_long_past) if log.plan.has_rounds else run.history
            self.history = recent[-ENTRIES_SHOWN:]
        self.needs_a_move = bool(answerable(log))
        chosen = letter_about(log, action, answerable(log)) if action else None
        moves = explain(run._situation(), chosen) if chosen else run.moves
        self.moves = [advice for advice in moves if advice.safe or self.needs_a_move]
        self.longest_note = MAX_NOTE_LENGTH

    def item(self, address: object) -> str:
        """The value of the item at that address, which no web page shows."""
        return item_text(self.run._log, Address.parse(str(address)))

    def move(self, request: Request) -> Run:
        """Makes it for the dead letters that are shown, and for no later one."""
        return self.run._move(request)

    def cancel(self) -> Advice | None:
        """For a run that is going forward, unless `compensate` would roll it all back."""
        run, log = self.run, self.run._log
        if run.state in FINAL or log.first(EntryType.ROLLBACK):
            return None
        if not all(part_at_stake(log, letter.address) for letter in answerable(log)):
            return None
        return advise(Move.CANCEL, run._situation(), None)

    def timeline(self) -> Timeline:
        return timeline_of(self.run._log, self.lines, self.run._now)


def page_view(run: Run, query: Mapping[str, str]) -> RunView:
    """A link names a dead letter's action, which may have been dealt with since."""
    known = [letter.action for letter in answerable(run._log)]
    action = query.get("action")
    return RunView(run, whole="all" in query, action=action if action in known else None)


def typed_for(advice: Advice, form: Mapping[str, str]) -> Mapping[str, str]:
    """What was typed is offered again only in the form that it was typed in."""
    same = (form.get("move"), form.get("action") or None) == (advice.move, advice.action)
    return form if same else {}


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
    return Request(
        move, by, note, value, bool(form.get("new_key")), int(seen), form.get("action") or None
    )
