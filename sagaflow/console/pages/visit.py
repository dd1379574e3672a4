"""What a page is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from sagaflow.app.operator import Operator
from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.ids import check_id
from sagaflow.core.text.printing import brief

Word = TypeVar("Word", bound=StrEnum)
PAGE_SIZE = 50


class Right(StrEnum):
    """What a person may do, by the name of its permission in Django."""

    VIEW_RUNS = "view_run"
    VIEW_VALUES = "view_values"
    VIEW_LETTERS = "view_deadletter"
    VIEW_PROVIDERS = "view_provider"
    RECOVER = "recover_run"
    CANCEL = "cancel_run"
    PAUSE = "pause_provider"


class Forbidden(Exception):
    """The person lacks a right."""


@dataclass(frozen=True)
class Visit:
    """One request, by someone whom the host has identified."""

    operator: Operator
    signature: str  # Recorded with their moves.
    may: Callable[[Right], bool]
    path_of: Callable[[str], str]  # By a page's name.
    query: Mapping[str, str]
    form: Mapping[str, str] | None  # If one was sent, and has passed the host's CSRF check.
    csrf: tuple[str, str]  # The hidden field's name and value.
    news: str = ""  # From the `Redirect` that led here.

    def require(self, right: Right) -> None:
        if not self.may(right):
            raise Forbidden(f"That takes the permission sagaflow.{right}.")

    def url(self, page: str, /, **query: object) -> str:
        return with_query(self.path_of(page), query)

    def text(self, parameter: str) -> str | None:
        text = self.query.get(parameter, "").strip()
        return check_id(text, "A filter") if text else None

    def word(self, parameter: str, words: type[Word]) -> Word | None:
        text = self.text(parameter)
        if text and text.lower() not in list(words):
            raise InvalidValue(f"{text!r} is not a {parameter}. Use one of: {', '.join(words)}.")
        return words(text.lower()) if text else None


def with_query(path: str, query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


class Said(NamedTuple):
    """What a page says first, about what was asked of it."""

    words: str
    calm: bool = False

    def with_unsaved(self, form: Mapping[str, str]) -> "Said":
        """For a form that is not offered again, so that what was typed can be copied."""
        typed = "; ".join(
            f"{name.removeprefix('result.')}: {brief(text.strip())}"
            for name, text in form.items()
            if name.partition(".")[0] in ("note", "result") and text.strip()
        )
        return self._replace(words=f"{self.words} You typed {typed}") if typed else self


class Page(NamedTuple):
    """A page before it is HTML."""

    template: str
    title: str
    context: Mapping[str, Any] = {}
    status: int = 200
    said: Said | None = None
    refresh: int | None = None  # Seconds until its live parts are read again.


class Redirect(NamedTuple):
    """Where to go next, and what to say there."""

    url: str
    news: str = ""
