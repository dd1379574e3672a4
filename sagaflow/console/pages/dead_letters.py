"""The open dead letters by cause, and one move on many of them."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sagaflow.app.bulk import MOVES, Tally
from sagaflow.console.pages.run import BUTTONS
from sagaflow.console.pages.visit import PAGE_SIZE, Page, Redirect, Right, Said, Visit
from sagaflow.core.changes.moves import DONE, Request
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.states import Reason
from sagaflow.core.move import Move
from sagaflow.core.text.ids import check_id
from sagaflow.core.text.printing import quote
from sagaflow.core.text.times import moment
from sagaflow.core.views.dead_letters import DeadLetterCause, Selection

# Each is judged from its run's whole log, so a request takes on no more than this.
BULK_SIZE = 500
# Nor longer logs than these together, in versions. A run of 10,000 items has some 20,000.
_VERSIONS_IN_A_LIST, _VERSIONS_IN_BULK = 40_000, 200_000
_CAUSES_SHOWN = 20
_FILTERS = ("saga", "action", "reason", "error", "provider")
_NONE = "(none)"  # In an address, for a cause that has no error or no provider.

Chosen = Mapping[str, str | None]  # Filters, as an address has them.


class Cause(NamedTuple):
    """A cause, and how many of its oldest dead letters are safe to retry."""

    cause: DeadLetterCause
    chosen: Chosen
    safe: int
    judged: int


class Causes(NamedTuple):
    """The commonest causes, of how many causes and dead letters."""

    rows: list[Cause]
    causes: int
    dead_letters: int


def causes(visit: Visit, most: int, chosen: Chosen) -> Causes:
    operator, rows = visit.operator, list[Cause]()
    found, now = operator.dead_letter_causes(**_filters(chosen)), operator.now()
    budget, versions = BULK_SIZE, _VERSIONS_IN_A_LIST
    # The smallest first, so that what they leave of the budget goes to the largest.
    for left, cause in reversed(list(enumerate(found[:most], 1))):
        own = {**chosen, **{name: getattr(cause, name) or _NONE for name in _FILTERS}}
        oldest = operator.dead_letters(budget // left, **_filters(own)).rows
        letters, read = operator.first_within(oldest, versions // left)
        tally = _tally(visit, Selection.of(letters, now), Request(Move.RETRY), dry_run=True)
        rows.insert(0, Cause(cause, own, tally.moved, len(letters) - tally.unjudged))
        budget, versions = budget - len(letters), versions - read
    return Causes(rows, len(found), sum(cause.dead_letters for cause in found))


def listing(visit: Visit) -> Page:
    operator, chosen, after = visit.operator, _chosen(visit), visit.query.get("after")
    letters, more = operator.dead_letters(PAGE_SIZE, after=after, **_filters(chosen))
    context = {
        "now": moment(operator.now()),
        "chosen": chosen,
        "causes": None if after else causes(visit, _CAUSES_SHOWN, chosen),
        "letters": letters,
        "after": letters[-1].cursor if more else None,
        "buttons": {move: BUTTONS[move] for move in MOVES},
    }
    return Page("dead_letters.html", "Dead letters", context)


def bulk(visit: Visit) -> Page | Redirect:
    """Shows what a move would do. Its form names those dead letters, and so takes in no other."""
    visit.require(Right.RECOVER)
    operator, chosen, form = visit.operator, _chosen(visit), visit.form
    if visit.query.get("move") not in MOVES:
        raise InvalidValue(f"The move must be one of: {', '.join(MOVES)}.")
    move, said = Move(visit.query["move"]), None
    button = BUTTONS[move]
    context: dict[str, Any] = {"move": move, "button": button, "chosen": chosen}
    if form is not None:
        try:
            tally = _make(visit, move, form)
        except InvalidValue as error:
            said = Said(f"Nothing was done. {error}")
        else:
            words = f"{DONE[move].capitalize()}: {tally.moved:,}. Left: {tally.left.total():,}."
            if tally.was_a_repeat:
                words = "These were already answered, so nothing more was recorded."
            said = Said(words, calm=True)
            context |= {"tally": tally, "after": form.get("after") or None}
            said = said if tally.moved else said.with_unsaved(form)
            return Page("bulk_done.html", button.label, context, said=said)
    now, filters = operator.now(), _filters(chosen)
    found, more = operator.dead_letters(BULK_SIZE, after=visit.query.get("after"), **filters)
    letters = operator.first_within(found, _VERSIONS_IN_BULK)[0] or found[:1]
    more = more or len(letters) < len(found)
    selection = Selection.of(letters, now)
    tally = _tally(visit, selection, Request(move), dry_run=True)
    options = (f"--{name}={quote(filters[name])}" for name in _FILTERS if filters[name])
    context |= {
        "now": moment(now),
        "letters": letters,
        "tally": tally,
        "selection": json.dumps([now, {id: selection.seqs[id] for id in tally.runs}]),
        "after": letters[-1].cursor if more else None,
        "command": " ".join([f"sagaflow dlq {move}", *options, "--dry-run"]),
        "typed": form or {},
    }
    return Page("bulk.html", f"{button.label}, in bulk", context, 400 if said else 200, said)


def _make(visit: Visit, move: Move, form: Mapping[str, str]) -> Tally:
    BUTTONS[move].require_ticked(form)
    note, new_key = form.get("note", "").strip(), bool(form.get("new_key"))
    request = Request(move, visit.signature, note, new_key=new_key)
    return _tally(visit, _selection(form.get("selection", "")), request, dry_run=False)


def _selection(text: str) -> Selection:
    try:
        at, given = json.loads(text)
        seqs: dict[str, Sequence[int]] = {
            check_id(id): sorted(set(map(int, each))) for id, each in given.items()
        }
        selection = Selection(seqs, float(at))
        if all(seqs.values()) and len(selection) <= BULK_SIZE and math.isfinite(selection.at):
            return selection
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
        pass
    raise InvalidValue("The form was incomplete. Use the button on this page.")


def _tally(visit: Visit, selection: Selection, request: Request, *, dry_run: bool) -> Tally:
    tally = Tally()
    for outcome in visit.operator.move_all(selection, request, dry_run=dry_run):
        tally.add(outcome)
    return tally


def _chosen(visit: Visit) -> Chosen:
    return {name: visit.text(name) for name in (*_FILTERS, "q")} | {
        "reason": visit.word("reason", Reason)
    }


def _filters(chosen: Chosen) -> dict[str, Any]:
    filters = {name: chosen.get(name) for name in _FILTERS} | {"run_id": chosen.get("q")}
    return filters | {name: "" for name in ("error", "provider") if filters[name] == _NONE}
