"""The page of one run, and the moves made from it."""

from typing import NamedTuple

from flask import g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from sagaflow.app.run import Run
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.console.timeline import timeline_of
from sagaflow.core.changes.moves import MAX_NOTE_LENGTH, Request
from sagaflow.core.errors import InvalidValue, Refused
from sagaflow.core.log.states import FINAL
from sagaflow.core.move import Move
from sagaflow.core.rules.moves import letters_version, target
from sagaflow.core.text.times import moment
from sagaflow.core.values.json_input import read_typed_json
from sagaflow.core.views.outline import recent


class Button(NamedTuple):
    label: str
    # To be ticked first, where only the person can know that the move is right.
    statement: str | None = None


_BUTTONS = {
    Move.VERIFY: Button("Verify"),
    Move.RETRY: Button("Retry"),
    Move.APPLIED: Button("It was applied", "I have seen the effect"),
    Move.NOT_APPLIED: Button("It was not applied", "I looked, and there is no effect"),
    Move.SKIP: Button("Skip", "The run may go on without it"),
    Move.COMPENSATE: Button("Roll back", "The run should be undone"),
    Move.CLOSE: Button("Close", "I have settled this by hand"),
}


class RunPage:
    def __init__(self, sagas: Sagaflow) -> None:
        self._sagas = sagas

    def show(self) -> str:
        return _render(self._run())

    def move(self) -> ResponseReturnValue:
        id = self._run().id
        try:
            self._sagas._engine.change(id, _submitted())
        except Refused as refusal:
            return _render(self._run(), refusal.reason), 409
        except InvalidValue as error:
            return _render(self._run(), f"Nothing was done. {error}", request.form.to_dict()), 400
        return redirect(url_for("show", id=id), 303)

    def _run(self) -> Run:
        return self._sagas.get(request.args.get("id", ""))


def _submitted() -> Request:
    form = request.form
    seen = form.get("seen", type=int)
    if form.get("move") not in _BUTTONS or seen is None:
        raise InvalidValue("The form was incomplete. Use the buttons on this page.")
    move = Move(form["move"])
    if (statement := _BUTTONS[move].statement) and "stated" not in form:
        raise InvalidValue(f'Tick "{statement}" first.')
    result = form.get("result", "").strip()
    return Request(
        move,
        by=f"{g.user} (console)",
        note=form.get("note", "").strip(),
        result=read_typed_json(result) if result else None,
        new_key="new_key" in form,
        seen=seen,
    )


def _render(run: Run, problem: str | None = None, typed: dict[str, str] | None = None) -> str:
    moves = run.moves
    if target(run._log) is None:
        moves = tuple(advice for advice in moves if advice.safe)
    now = moment(run._now)
    # Never under someone who is typing, or reading why their move was refused.
    moving = not (moves or problem or run.state in FINAL)
    pause = 2 if (now - run.updated_at).total_seconds() < 60 else 30
    whole = "all" in request.args
    return render_template(
        "run.html",
        run=run,
        now=now,
        problem=problem,
        typed=typed or {},
        letters=[letter for letter in run.dead_letters if letter.resolved_at is None],
        seen=letters_version(run._log),
        moves=moves,
        buttons=_BUTTONS,
        longest_note=MAX_NOTE_LENGTH,
        timeline=timeline_of(run, whole=whole),
        history=recent(run.history, whole=whole),
        refresh=pause if moving else None,
    )
