"""The admin's page of one run, and the moves made from it."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse

from sagaflow.app.operator import Operator
from sagaflow.app.run_view import BUTTONS, Reply, page_view, submit, typed_for
from sagaflow.contrib.django import sagas
from sagaflow.core.move import Move


def run_page(request: HttpRequest) -> HttpResponse:
    id, reply = request.GET.get("id", ""), None
    if request.method == "POST":
        form, by = request.POST.dict(), f"{request.user.get_username()} (admin)"
        if not _may(request, form.get("move")):
            raise PermissionDenied
        reply = submit(Operator(sagas), id, form, by, BUTTONS)
        if reply is None:
            messages.success(request, f"Recorded: {BUTTONS[Move(form['move'])].label.lower()}.")
            return HttpResponseRedirect(request.get_full_path())
    view = page_view(sagas.get(id), request.GET.dict())
    problem, status, typed = reply or Reply()
    offers = [
        {
            **vars(advice),
            **BUTTONS[advice.move]._asdict(),
            "permitted": _may(request, advice.move),
            "typed": typed_for(advice, typed),
        }
        for advice in filter(None, (*view.moves, view.cancel()))
    ]
    offers.sort(key=lambda offer: not offer["safe"])
    context = {**vars(view), "title": view.run.id, "problem": problem, "moves": offers}
    return TemplateResponse(request, "admin/sagaflow/run.html", context, status=status)


def _may(request: Any, move: str | None) -> bool:
    permission = "sagaflow.cancel_run" if move == Move.CANCEL else "sagaflow.recover_run"
    return bool(request.user.has_perm(permission))
