"""The admin's page of one run, and the guarded moves made from it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse

from sagaflow.app.run import Run
from sagaflow.contrib.django import sagas
from sagaflow.core.changes.moves import MAX_NOTE_LENGTH, Request
from sagaflow.core.errors import InvalidValue, Refused, RunNotFound
from sagaflow.core.log.states import FINAL, EntryType
from sagaflow.core.move import Move
from sagaflow.core.rules.moves import letters_version, target
from sagaflow.core.values.json_input import read_typed_json
from sagaflow.core.views.outline import outline, recent

CANCEL = "cancel"
# Each move's button, and what must be ticked first where only a person can know that it is right.
_BUTTONS: dict[str, tuple[str, str | None]] = {
    Move.VERIFY: ("Verify", None),
    Move.RETRY: ("Retry", None),
    Move.APPLIED: ("It was applied", "I have seen the effect"),
    Move.NOT_APPLIED: ("It was not applied", "I looked, and there is no effect"),
    Move.SKIP: ("Skip", "The run may go on without it"),
    Move.COMPENSATE: ("Roll back", "The run should be undone"),
    Move.CLOSE: ("Close", "I have settled this by hand"),
    CANCEL: ("Cancel the run", "The run should be undone"),
}


class _MoveForm(forms.Form):
    move = forms.ChoiceField(choices=[(move, move) for move in _BUTTONS])
    seen = forms.IntegerField(min_value=0)
    stated = forms.BooleanField(required=False)
    note = forms.CharField(required=False)
    result = forms.CharField(required=False)
    new_key = forms.BooleanField(required=False)


def run_page(request: HttpRequest) -> HttpResponse:
    run = _read(request)
    if request.method != "POST":
        return _render(request, run)
    try:
        done = _move(request, run)
    except Refused as refusal:
        return _render(request, _read(request), refusal.reason, 409)
    except InvalidValue as error:
        return _render(request, _read(request), f"Nothing was done. {error}", 400)
    messages.success(request, f"Recorded: {done}.")
    return HttpResponseRedirect(request.get_full_path())


def _read(request: HttpRequest) -> Run:
    try:
        return sagas.get(request.GET.get("id", ""))
    except RunNotFound as error:
        raise Http404(str(error)) from None


def _may(request: Any, move: str | None) -> bool:
    permission = "sagaflow.cancel_run" if move == CANCEL else "sagaflow.recover_run"
    return bool(request.user.has_perm(permission))


def _move(request: HttpRequest, run: Run) -> str:
    if not _may(request, request.POST.get("move")):
        raise PermissionDenied
    form = _MoveForm(request.POST)
    if not form.is_valid():
        raise InvalidValue(f"The form was wrong ({', '.join(form.errors)}). Use the buttons below.")
    given = form.cleaned_data
    label, statement = _BUTTONS[given["move"]]
    if statement and not given["stated"]:
        raise InvalidValue(f'Tick "{statement}" first.')
    by = f"{request.user.get_username()} (admin)"
    if given["move"] == CANCEL:
        run.cancel(by=by, note=given["note"])
    else:
        result = read_typed_json(given["result"]) if given["result"] else None
        move = Request(
            Move(given["move"]), by, given["note"], result, given["new_key"], given["seen"]
        )
        sagas._engine.change(run.id, move)
    return label.lower()


def _render(request: HttpRequest, run: Run, problem: str = "", status: int = 200) -> HttpResponse:
    log, whole = run._log, "all" in request.GET
    parked = target(log) is not None
    offers = [
        (each.move.value, each.safe, each.reason) for each in run.moves if each.safe or parked
    ]
    if not (parked or run.state in FINAL or log.first(EntryType.ROLLBACK)):
        offers.append((CANCEL, True, "Compensates what has been applied, newest first."))
    moves = [
        {
            "move": move,
            "label": _BUTTONS[move][0],
            "statement": _BUTTONS[move][1],
            "safe": safe,
            "reason": reason,
            "permitted": _may(request, move),
            # What was typed for one dead letter must not be offered for the next.
            "typed": request.POST if status == 400 and request.POST.get("move") == move else {},
        }
        for move, safe, reason in sorted(offers, key=lambda offer: not offer[1])
    ]
    lines, history = list(outline(log, run.steps, whole=whole)), recent(run.history, whole=whole)
    context = {
        "title": run.id,
        "run": run,
        "problem": problem,
        "letters": [letter for letter in run.dead_letters if letter.resolved_at is None],
        "moves": moves,
        "seen": letters_version(log),
        "longest_note": MAX_NOTE_LENGTH,
        "lines": lines,
        "history": history,
        "shortened": not whole and (len(history) < len(run.history) or len(lines) < len(run.steps)),
    }
    return TemplateResponse(request, "admin/sagaflow/run.html", context, status=status)
