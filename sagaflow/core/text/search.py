"""What a person types to find a run: a part of its id, an idempotency key, or a tag."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.tags import read_tags

MAX_SEARCH_LENGTH = 1000
# Anywhere in the text, since it may come with a header's name, in quotes or with a suffix.
_KEY = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])", re.I)
_INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff \t\r\n"
_QUOTES = ('""', "''", "``", "\u201c\u201d")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Search:
    """Each thing that the text may mean. A run is found if it fits any."""

    text: str
    part: str  # Of an id, folded.
    keys: list[str]
    tag: dict[str, str]


def read_search(typed: object) -> Search | None:
    """None if it is blank."""
    if not isinstance(typed, str):
        raise InvalidValue(
            f"A search must be a str, not {type(typed).__name__}. Pass str(...) of it."
        )
    if len(text := typed.strip()) > MAX_SEARCH_LENGTH:
        raise InvalidValue(
            f"A search has at most {MAX_SEARCH_LENGTH} characters, not {len(text)}. "
            "Give a part of a run's id, an idempotency key, or a tag as NAME=VALUE."
        )
    if odd := _UNSTORABLE.search(text):
        raise InvalidValue(f"No id, key or tag holds {odd[0]!r}. Remove it from the search.")
    # What copying brings along. An id that itself has such edges is still found, by its part.
    text = text.strip(_INVISIBLE)
    if len(text) > 2 and text[0] + text[-1] in _QUOTES:
        text = text[1:-1]
    tag: dict[str, str] = {}
    with suppress(InvalidValue):
        tag = read_tags([text])
    keys = [str(UUID(key)) for key in _KEY.findall(text)]
    return Search(text, fold(text), keys, tag) if text else None


def fold(text: str) -> str:
    """The same for every letter case and Unicode form. It is stored, so it must not change."""
    # Turkish pairs its dotted and dotless i otherwise than the rest, so all four are one letter.
    return (
        unicodedata.normalize("NFC", text.casefold()).replace("i\u0307", "i").replace("\u0131", "i")
    )
