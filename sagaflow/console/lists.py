"""The pages about many runs."""

from collections import Counter
from datetime import UTC, datetime
from enum import StrEnum
from typing import TypeVar

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.states import Reason, RunState
from sagaflow.core.text.ids import check_id
from sagaflow.operations.filters import check_filters
from sagaflow.store import queries
from sagaflow.store.counts import counts_by_saga_and_state
from sagaflow.store.db.database import Database

Word = TypeVar("Word", bound=StrEnum)
PAGE_SIZE = 50
_LETTERS_ON_OVERVIEW = 5


class Lists:
    def __init__(self, sagas: Sagaflow) -> None:
        self._sagas = sagas

    @property
    def _database(self) -> Database:
        return self._sagas._engine.database  # Not before a request: the app may be bound late.

    def overview(self) -> str:
        counts = counts_by_saga_and_state(self._database)
        totals: Counter[RunState] = Counter()
        for (_, state), count in counts.items():
            totals[state] += count
        return render_template(
            "overview.html",
            states=RunState,
            sagas=sorted({saga for saga, _ in counts}),
            counts=counts,
            totals=totals,
            open_letters=sum(
                group.dead_letters for group in queries.dead_letter_groups(self._database)
            ),
            letters=queries.open_dead_letters(self._database, limit=_LETTERS_ON_OVERVIEW),
            now=datetime.now(UTC),
        )

    def runs(self) -> ResponseReturnValue:
        prefix, saga, state, after = _text("q"), _text("saga"), _word(RunState), _text("after")
        check_filters(self._sagas._engine, saga)
        if prefix:
            found = queries.runs_by_prefix(
                self._database, prefix, saga=saga, state=state, after=after, limit=PAGE_SIZE + 1
            )
            if [run.id for run in found] == [prefix]:
                return redirect(url_for("show", id=prefix))
        else:
            found = queries.list_runs(
                self._database, saga=saga, state=state, after=after, limit=PAGE_SIZE + 1
            )
        page, more = found[:PAGE_SIZE], len(found) > PAGE_SIZE
        return render_template(
            "runs.html",
            runs=page,
            sagas=sorted({*self._sagas._catalog.sagas, *([saga] if saga else [])}),
            states=RunState,
            chosen={"q": prefix, "saga": saga, "state": state},
            after=page[-1].id if more else None,
        )

    def dead_letters(self) -> str:
        saga, action, reason = _text("saga"), _text("action"), _word(Reason, "reason")
        check_filters(self._sagas._engine, saga, action)
        page = _text("page") or "1"
        if not (page.isdecimal() and len(page) < 10 and int(page) > 0):
            raise InvalidValue(f"The page must be a number from 1, not {page!r}.")
        found = queries.open_dead_letters(
            self._database,
            saga=saga,
            action=action,
            reason=reason,
            limit=PAGE_SIZE + 1,
            offset=(int(page) - 1) * PAGE_SIZE,
        )
        return render_template(
            "dead_letters.html",
            groups=queries.dead_letter_groups(self._database),
            letters=found[:PAGE_SIZE],
            chosen={"saga": saga, "action": action, "reason": reason},
            next_page=int(page) + 1 if len(found) > PAGE_SIZE else None,
            now=datetime.now(UTC),
        )


def _text(parameter: str) -> str | None:
    text = request.args.get(parameter, "").strip()
    return check_id(text, "A search or filter") if text else None


def _word(words: type[Word], parameter: str = "state") -> Word | None:
    text = _text(parameter)
    if text and text not in list(words):
        raise InvalidValue(f"{text!r} is not a {parameter}. Use one of: {', '.join(words)}.")
    return words(text) if text else None
