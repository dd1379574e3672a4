"""The console's pages."""

from collections import Counter
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import TypeVar

from flask import g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from sagaflow.app.operator import Operator
from sagaflow.app.run_view import BUTTONS, Reply, page_view, submit, typed_for
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.states import FINAL, Reason, RunState
from sagaflow.core.move import RECOVERY
from sagaflow.core.text.ids import check_id

Word = TypeVar("Word", bound=StrEnum)
PAGE_SIZE = 50
_LETTERS_ON_OVERVIEW = 5


class Pages:
    """The views of the console's Flask application."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def overview(self) -> str:
        counts = self._operator.run_counts()
        totals: Counter[RunState] = Counter()
        for (_, state), count in counts.items():
            totals[state] += count
        return render_template(
            "overview.html",
            states=RunState,
            sagas=sorted({saga for saga, _ in counts}),
            counts=counts,
            totals=totals,
            open_letters=sum(group.dead_letters for group in self._operator.dead_letter_groups()),
            letters=self._operator.dead_letters(_LETTERS_ON_OVERVIEW).rows,
            now=datetime.now(UTC),
        )

    def runs(self) -> ResponseReturnValue:
        prefix, saga, state, after = _text("q"), _text("saga"), _word(RunState), _text("after")
        runs, more = self._operator.runs(
            PAGE_SIZE, prefix=prefix, saga=saga, state=state, after=after
        )
        if [run.id for run in runs] == [prefix]:
            return redirect(url_for("show", id=prefix))
        return render_template(
            "runs.html",
            runs=runs,
            sagas=sorted({*self._operator.saga_names(), *([saga] if saga else [])}),
            states=RunState,
            chosen={"q": prefix, "saga": saga, "state": state},
            after=runs[-1].id if more else None,
        )

    def dead_letters(self) -> str:
        saga, action, reason = _text("saga"), _text("action"), _word(Reason, "reason")
        page = _text("page") or "1"
        if not (page.isdecimal() and len(page) < 10 and int(page) > 0):
            raise InvalidValue(f"The page must be a number from 1, not {page!r}.")
        letters, more = self._operator.dead_letters(
            PAGE_SIZE, saga=saga, action=action, reason=reason, offset=(int(page) - 1) * PAGE_SIZE
        )
        return render_template(
            "dead_letters.html",
            groups=self._operator.dead_letter_groups(),
            letters=letters,
            chosen={"saga": saga, "action": action, "reason": reason},
            next_page=int(page) + 1 if more else None,
            now=datetime.now(UTC),
        )

    def show(self) -> ResponseReturnValue:
        id, reply = request.args.get("id", ""), None
        if request.method == "POST":
            reply = submit(self._operator, id, request.form, f"{g.user} (console)", RECOVERY)
            if reply is None:
                return redirect(url_for("show", id=id), 303)
        view = page_view(self._operator.sagas.get(id), request.args)
        # Never under someone who is typing, or reading why their move was refused.
        moving = not (view.moves or reply or view.run.state in FINAL)
        pause = 2 if (view.now - view.run.updated_at).total_seconds() < 60 else 30
        problem, status, typed = reply or Reply()
        return render_template(
            "run.html",
            **vars(view),
            problem=problem,
            typed=partial(typed_for, form=typed),
            buttons=BUTTONS,
            timeline=view.timeline(),
            refresh=pause if moving else None,
        ), status


def _text(parameter: str) -> str | None:
    text = request.args.get(parameter, "").strip()
    return check_id(text, "A search or filter") if text else None


def _word(words: type[Word], parameter: str = "state") -> Word | None:
    text = _text(parameter)
    if text and text not in list(words):
        raise InvalidValue(f"{text!r} is not a {parameter}. Use one of: {', '.join(words)}.")
    return words(text) if text else None
