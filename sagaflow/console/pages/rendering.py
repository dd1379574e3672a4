"""Turns the pages' templates into HTML, in which users' text stays text."""

from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sagaflow.core.changes.moves import MAX_NOTE_LENGTH
from sagaflow.core.text.printing import printable
from sagaflow.core.text.times import span

if TYPE_CHECKING:
    from jinja2 import Environment

STATIC = Path(__file__).parents[1] / "static"
SESSION_ENDED = "Your session had ended, so nothing was done. Sign in to go back to what you typed."


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> "Environment":
    # Not at import: Django imports the admin in every process, workers too.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined
    from markupsafe import escape

    environment = Environment(
        loader=FileSystemLoader(STATIC.with_name("templates")),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    # `exact` is for a field's value, which must come back as it was and not with escapes.
    environment.filters.update(span=span, number="{:,}".format, exact=escape)
    environment.globals.update(longest_note=MAX_NOTE_LENGTH, session_ended=SESSION_ENDED)
    return environment


def _as_text(value: object) -> object:
    """Runs on all that a template prints, before Jinja escapes it."""
    if hasattr(value, "__html__"):
        return value
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else printable(str(value))
