"""The page of one run, and the moves that are made from it."""

from collections.abc import Mapping
from typing import NamedTuple

from sagaflow.app.run import Run
from sagaflow.app.run_view import RunView, still_open, would_override_a_parking
from sagaflow.console.pages.visit import Page, Redirect, Right, Said, Visit
from sagaflow.core.changes.moves import AlreadyMade, Request
from sagaflow.core.errors import InvalidValue, Refused
from sagaflow.core.log.states import MOVING
from sagaflow.core.move import NEW_KEY, Advice, Move
from sagaflow.core.values.json_input import Typed, TypedFields, fields_to_type, type_name

_FIELD = "result."  # Before the name of a model's field.
_ENTRIES_PER_SECOND = 1000  # Of rest between renewals, since a long log takes long to read.


class Button(NamedTuple):
    """How a page offers a move."""

    label: str
    # To be ticked first, where only the person can know that the move is right.
    statement: str | None = None

    def require_ticked(self, form: Mapping[str, str]) -> None:
        if self.statement and not form.get("stated"):
            raise InvalidValue(f'Tick "{self.statement}" first.')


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


class Input(NamedTuple):
    """A form's field for a result, or for one field of it."""

    name: str
    label: str
    type: str


class Offer(NamedTuple):
    """A move as the page has it."""

    advice: Advice
    button: Button
    permitted: bool
    inputs: list[Input]
    typed: Mapping[str, str]


def show(visit: Visit) -> Page | Redirect:
    id, form = visit.query.get("id", ""), visit.form
    said, status, typed = None, 200, dict[str, str]()
    if form is not None:
        try:
            move = _make(visit, id, form)
        except AlreadyMade as repeat:
            said = Said(repeat.reason, calm=True).with_unsaved(form)
        except Refused as refusal:
            # What was typed for one dead letter must not be offered for the next.
            said, status = Said(refusal.reason).with_unsaved(form), 409
        except InvalidValue as error:
            said, status, typed = Said(f"Nothing was done. {error}"), 400, dict(form)
        else:
            return Redirect(visit.url("run", id=id), f"Recorded: {BUTTONS[move].label.lower()}.")
    run = visit.operator.sagas.get(id)
    action = still_open(run, visit.query.get("action"))
    view = RunView(run, whole="all" in visit.query, action=action)
    offers = [_offer(visit, view, each, typed) for each in (*view.moves, view.cancel()) if each]
    # A parked run stays as it was read, since what a person finds out is about that parking.
    pause = 2 if (view.now - run.updated_at).total_seconds() < 60 else 30
    pause += len(run.history) // _ENTRIES_PER_SECOND
    context = {"view": view, "run": run, "now": view.now, "offers": offers}
    return Page("run.html", run.id, context, status, said, pause if run.state in MOVING else None)


def _offer(visit: Visit, view: RunView, advice: Advice, form: Mapping[str, str]) -> Offer:
    permitted = all(map(visit.may, _rights_for(advice.move, advice.seen, view.run)))
    inputs = _inputs(view, advice) if advice.move is Move.APPLIED and advice.safe else []
    return Offer(advice, BUTTONS[advice.move], permitted, inputs, typed_for(advice, form))


def _rights_for(move: Move, seen: int | None, run: Run) -> list[Right]:
    if move is not Move.CANCEL:
        return [Right.RECOVER]
    return [Right.CANCEL, *[Right.RECOVER] * would_override_a_parking(run, seen)]


def _inputs(view: RunView, advice: Advice) -> list[Input]:
    annotation = view.result_type(advice)
    if fields := fields_to_type(annotation):
        return [Input(_FIELD + name, name, type_name(f.annotation)) for name, f in fields.items()]
    kind = type_name(annotation)
    return [] if kind == "None" else [Input("result", "Result", kind)]


def typed_for(advice: Advice, form: Mapping[str, str]) -> Mapping[str, str]:
    """What was typed is offered again only in the form that it was typed in."""
    sent = form.get("move"), form.get("action") or None, form.get("seen")
    if sent == (advice.move, advice.action, str(advice.seen)):
        return form
    return {"new_key": "on"} if NEW_KEY in advice.command.split() else {}


def _make(visit: Visit, id: str, form: Mapping[str, str]) -> Move:
    seen, note, result = (form.get(name, "").strip() for name in ("seen", "note", "result"))
    if form.get("move") not in BUTTONS or not (seen.isdecimal() and len(seen) < 10):
        raise InvalidValue("The form was incomplete. Use the buttons on this page.")
    move, action = Move(form["move"]), form.get("action") or None
    if move is Move.CANCEL:
        rights = _rights_for(move, int(seen), visit.operator.sagas.get(id))
    else:
        rights = [Right.RECOVER]
    for right in rights:
        visit.require(right)
    BUTTONS[move].require_ticked(form)
    fields = {name[len(_FIELD) :]: text for name, text in form.items() if name.startswith(_FIELD)}
    value = Typed(result) if result else TypedFields(fields) if fields else None
    new_key = bool(form.get("new_key"))
    visit.operator.move(id, Request(move, visit.signature, note, value, new_key, int(seen), action))
    return move
