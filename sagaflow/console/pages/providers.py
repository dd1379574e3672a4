"""The providers, with pause and resume."""

from collections.abc import Mapping

from sagaflow.app.provider_view import now_paused, now_resumed, remarks_on
from sagaflow.console.pages.visit import Page, Redirect, Right, Said, Visit
from sagaflow.core.errors import InvalidValue


def listing(visit: Visit) -> Page | Redirect:
    said, status, typed = None, 200, dict[str, str]()
    if visit.form is not None:
        visit.require(Right.PAUSE)
        try:
            changed, words = _make(visit, visit.form)
        except InvalidValue as error:
            said, status, typed = Said(f"Nothing was done. {error}"), 400, dict(visit.form)
        else:
            if changed:
                return Redirect(visit.url("providers"), words)
            said = Said(words, calm=True).with_unsaved(visit.form)
    context = {"providers": visit.operator.providers(), "typed": typed, "remarks_on": remarks_on}
    return Page("providers.html", "Providers", context, status, said, refresh=5)


def _make(visit: Visit, form: Mapping[str, str]) -> tuple[bool, str]:
    """Whether anything has changed, and the words for it."""
    operator, name, note = visit.operator, form.get("name", ""), form.get("note", "").strip()
    if form.get("move") == "pause":
        changed, now = operator.move_provider(name, "pause", note, visit.signature)
        return changed, now_paused(changed, now)
    if form.get("move") != "resume":
        raise InvalidValue("The form was incomplete. Use the buttons on this page.")
    for each in operator.providers():
        is_another = each.since and each.since.isoformat() != form.get("seen")
        if each.name == name and each.state == "paused" and is_another:
            return False, f"Nothing was changed. Since you read the page, {each.detail}."
    changed, now = operator.move_provider(name, "resume", note, visit.signature)
    return changed, now_resumed(changed, now)
