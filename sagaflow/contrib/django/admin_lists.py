"""The admin's lists, with their filters, search and next page."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.http import urlencode

from sagaflow.app.operator import Operator, Page
from sagaflow.contrib.django import sagas
from sagaflow.core.errors import InvalidValue, RunNotFound
from sagaflow.core.log.states import Reason, RunState

PAGE = 50
_AGES = {
    "past hour": timedelta(hours=1),
    "past day": timedelta(days=1),
    "past week": timedelta(weeks=1),
}
_operator = Operator(sagas)


def _one_of(values: Iterable[str]) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[(each, each) for each in values], required=False)


class _Query(forms.Form):
    """What a list's address asks for. A value that makes no sense is left out, and it says so."""

    q = forms.CharField(required=False)
    saga = forms.CharField(required=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET)
        ignored = ", ".join(self.errors)
        self.problem = ignored and f"Not understood, so ignored: {ignored}."
        self.given = {name: value for name, value in self.cleaned_data.items() if value}

    def fetch(self, listing: Callable[..., Page[Any]], **filters: object) -> Page[Any]:
        try:
            return listing(PAGE, saga=self.given.get("saga"), **filters)
        except InvalidValue as error:
            self.problem = f"{error} {self.problem}".strip()
        except RunNotFound:
            pass  # The page before ended on a run that is not there.
        return Page([], more=False)

    def context(self, filters: dict[str, Iterable[str]], next: object) -> dict[str, object]:
        """`next` is the `after` of the next page, if there is one."""
        return {
            "q": self.given.get("q", ""),
            "kept": [pair for pair in self.given.items() if pair[0] not in ("q", "after")],
            "filters": [(name, self._choices(name, values)) for name, values in filters.items()],
            "first": "after" in self.given and self._link(),
            "next": next and self._link(after=next),
            "problem": self.problem,
        }

    def _choices(self, name: str, values: Iterable[str]) -> list[dict[str, object]]:
        return [
            {
                "display": value or "All",
                "selected": self.given.get(name) == value,
                "query_string": self._link(**{name: value}),
            }
            for value in (None, *values)
        ]

    def _link(self, **changes: Any) -> str:
        values = {**self.given, "after": None, **changes}
        return "?" + urlencode({name: value for name, value in values.items() if value})


class _RunQuery(_Query):
    """The address of the list of runs."""

    state = _one_of(RunState)
    started = _one_of(_AGES)
    after = forms.CharField(required=False)


class _DeadLetterQuery(_Query):
    """The address of the list of dead letters."""

    reason = _one_of(Reason)
    after = forms.IntegerField(required=False, min_value=0, max_value=2**31)


def runs(request: HttpRequest) -> HttpResponse:
    query = _RunQuery(request)
    prefix, state, after = map(query.given.get, ("q", "state", "after"))
    age = _AGES.get(query.given.get("started", ""))
    rows, more = query.fetch(
        _operator.runs, prefix=prefix, state=state, after=after, newer_than=age
    )
    filters: dict[str, Iterable[str]] = {"state": RunState, "saga": _operator.saga_names()}
    if not prefix:
        filters["started"] = _AGES
    context = query.context(filters, more and rows[-1].id)
    context |= {"title": "Runs", "hint": "The start of a run id", "rows": rows}
    return TemplateResponse(request, "admin/sagaflow/runs.html", context)


def dead_letters(request: HttpRequest) -> HttpResponse:
    query = _DeadLetterQuery(request)
    id, reason = map(query.given.get, ("q", "reason"))
    offset = query.given.get("after", 0)
    rows, more = query.fetch(_operator.dead_letters, run_id=id, reason=reason, offset=offset)
    filters: dict[str, Iterable[str]] = {"reason": Reason, "saga": _operator.saga_names()}
    context = query.context(filters, more and offset + PAGE)
    context |= {"title": "Open dead letters", "hint": "A whole run id", "rows": rows}
    return TemplateResponse(request, "admin/sagaflow/dead_letters.html", context)
