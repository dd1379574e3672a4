"""The overview, and the list of runs with its search."""

from collections import Counter
from datetime import timedelta

from sagaflow.console.pages.dead_letters import causes
from sagaflow.console.pages.visit import PAGE_SIZE, Page, Redirect, Right, Said, Visit
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.states import RunState
from sagaflow.core.text.times import moment

_CAUSES_ON_OVERVIEW = 5
_AGES = {
    "past hour": timedelta(hours=1),
    "past day": timedelta(days=1),
    "past week": timedelta(weeks=1),
}


def overview(visit: Visit) -> Page:
    operator = visit.operator
    now, counts = moment(operator.now()), operator.run_counts()
    totals: Counter[RunState] = Counter()
    for (_, state), count in counts.items():
        totals[state] += count
    providers = operator.providers() if visit.may(Right.VIEW_PROVIDERS) else []
    context = {
        "now": now,
        "states": RunState,
        "sagas": sorted({saga for saga, _ in counts}),
        "counts": counts,
        "totals": totals,
        "causes": causes(visit, _CAUSES_ON_OVERVIEW, {}) if visit.may(Right.VIEW_LETTERS) else None,
        "holding": [each for each in providers if each.detail],
    }
    return Page("overview.html", "Overview", context)


def listing(visit: Visit) -> Page | Redirect:
    operator, names = visit.operator, ("q", "saga", "state", "started")
    chosen = {name: visit.query.get(name, "").strip() or None for name in names}
    search, sagas = chosen["q"], {*operator.saga_names(), *filter(None, [chosen["saga"]])}
    options = {"saga": sorted(sagas), "state": RunState, "started": _AGES}
    context = {"chosen": chosen, "options": options, "runs": [], "after": None, "hints": []}
    try:
        if chosen["started"] not in (None, *_AGES):
            raise InvalidValue(f"For when it started, use one of: {', '.join(_AGES)}.")
        runs, more = operator.runs(
            PAGE_SIZE,
            search=search,
            saga=visit.text("saga"),
            state=visit.word("state", RunState),
            newer_than=_AGES.get(chosen["started"] or ""),
            after=visit.text("after"),
        )
    except InvalidValue as error:
        return Page("runs.html", "Runs", context, 400, Said(str(error)))
    if [run.id for run in runs] == [search] and "after" not in visit.query:
        return Redirect(visit.url("run", id=search))
    hints = [] if runs else operator.tag_hints(search)
    found = {"runs": runs, "after": runs[-1].id if more else None, "hints": hints}
    return Page("runs.html", "Runs", {**context, **found})
