"""The admin's lists, with their filters, search and next page."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.http import urlencode

from sagaflow.contrib.django import sagas
from sagaflow.core.errors import InvalidValue, RunNotFound
from sagaflow.core.log.states import Reason, RunState
from sagaflow.core.views.snapshot import DeadLetter
from sagaflow.operations.filters import check_filters
from sagaflow.store import queries

PAGE = 50
_AGES = {
    "past hour": timedelta(hours=1),
    "past day": timedelta(days=1),
    "past week": timedelta(weeks=1),
}


def _one_of(values: Iterable[str]) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[(each, each) for each in values], required=False)


class _RunQuery(forms.Form):
    q = forms.CharField(required=False)
    saga = forms.CharField(required=False)
    state = _one_of(RunState)
    started = _one_of(_AGES)
    after = forms.CharField(required=False)


class _LetterQuery(forms.Form):
    q = forms.CharField(required=False)
    saga = forms.CharField(required=False)
    reason = _one_of(Reason)
    after = forms.IntegerField(required=False, min_value=0, max_value=2**31)


def runs(request: HttpRequest) -> HttpResponse:
    asked = _Asked(_RunQuery(request.GET))
    database, state = sagas._engine.database, asked["state"] and RunState(asked["state"])
    common = {"saga": asked["saga"], "state": state, "after": asked["after"], "limit": PAGE + 1}
    filters = [asked.filter("state", RunState), asked.filter("saga", sorted(sagas._catalog.sagas))]
    found = []
    if asked["q"]:
        found = queries.runs_by_prefix(database, asked["q"], **common)
    else:
        filters.append(asked.filter("started", _AGES))
        with suppress(RunNotFound):  # The page before ended on a run that is not there.
            found = queries.list_runs(database, newer_than=_AGES.get(asked["started"]), **common)
    context = {
        "title": "Runs",
        "hint": "The start of a run id",
        "filters": filters,
        "next": len(found) > PAGE and asked.link(after=found[PAGE - 1].id),
    }
    return asked.respond(request, "runs", found, context)


def dead_letters(request: HttpRequest) -> HttpResponse:
    asked = _Asked(_LetterQuery(request.GET))
    offset, reason = asked["after"] or 0, asked["reason"] and Reason(asked["reason"])
    if asked["q"]:
        found = [
            letter
            for letter in _open_letters_of(asked["q"])
            if asked["saga"] in (None, letter.saga) and reason in (None, letter.reason)
        ][offset:]
    else:
        found = queries.open_dead_letters(
            sagas._engine.database, saga=asked["saga"], reason=reason, limit=PAGE + 1, offset=offset
        )
    context = {
        "title": "Open dead letters",
        "hint": "A whole run id",
        "filters": [
            asked.filter("reason", Reason),
            asked.filter("saga", sorted(sagas._catalog.sagas)),
        ],
        "next": len(found) > PAGE and asked.link(after=offset + PAGE),
    }
    return asked.respond(request, "dead_letters", found, context)


def _open_letters_of(run_id: str) -> list[DeadLetter]:
    try:
        return [letter for letter in sagas.get(run_id).dead_letters if letter.resolved_at is None]
    except RunNotFound:
        return []


class _Asked:
    """What the address asks for. A value that makes no sense is left out, and the page says so."""

    def __init__(self, form: forms.Form) -> None:
        ignored = ", ".join(form.errors)
        self._problem = ignored and f"Not understood, so ignored: {ignored}."
        self._values = {name: value for name, value in form.cleaned_data.items() if value}
        try:
            check_filters(sagas._engine, self["saga"])
        except InvalidValue as error:
            self._problem = f"{error} {self._problem}".strip()

    def __getitem__(self, name: str) -> Any:
        return self._values.get(name)

    def link(self, **changes: Any) -> str:
        values = {**self._values, "after": None, **changes}
        return "?" + urlencode({name: value for name, value in values.items() if value})

    def filter(self, name: str, values: Iterable[str]) -> dict[str, object]:
        choices = [
            {
                "display": value or "All",
                "selected": self[name] == value,
                "query_string": self.link(**{name: value}),
            }
            for value in (None, *values)
        ]
        return {"title": name, "choices": choices}

    def respond(
        self, request: HttpRequest, template: str, rows: list[Any], context: dict[str, Any]
    ) -> HttpResponse:
        context |= {
            "rows": rows[:PAGE],
            "q": self["q"] or "",
            "kept": [pair for pair in self._values.items() if pair[0] not in ("q", "after")],
            "first": self["after"] and self.link(),
            "problem": self._problem,
        }
        return TemplateResponse(request, f"admin/sagaflow/{template}.html", context)
