"""Tags: the names and short values by which people find a run."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from uuid import UUID

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.ids import check_id
from sagaflow.core.text.printing import brief

TagValue = str | int | float | Decimal | UUID
MAX_TAGS = 16
_NAME = re.compile(r"\w[\w.-]{0,63}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def tags_to_store(tags: object) -> dict[str, str]:
    """One whose value is None or blank is left out, since an input's field may be either."""
    return {name: text for name, text in _texts(tags).items() if text}


def tags_to_match(tags: object) -> dict[str, str]:
    """A missing value is refused: to leave it out would match everyone's runs."""
    texts = _texts(tags)
    for name, text in texts.items():
        if not text:
            raise InvalidValue(f"Tag {name!r} has no value. Give the one to look for.")
    return texts


def read_tags(typed: Iterable[str]) -> dict[str, str]:
    """Each as a person types it, such as `customer=123`."""
    tags: dict[str, str] = {}
    for each in typed:
        name, equals, value = (part.strip() for part in each.partition("="))
        if not equals:
            raise InvalidValue(
                f"Give a tag as NAME=VALUE, such as customer=123, not {brief(each, 100)!r}."
            )
        if tags.setdefault(name, value) != value:
            raise InvalidValue(f"Tag {name!r} is given twice, and no run has both. Give one.")
    return tags_to_match(tags)


def _texts(tags: object) -> dict[str, str]:
    if not isinstance(tags, Mapping):
        raise InvalidValue(
            f'Tags must be a dict such as {{"customer": 123}}, not {type(tags).__name__}.'
        )
    if len(tags) > MAX_TAGS:
        raise InvalidValue(f"A run has at most {MAX_TAGS} tags, not {len(tags)}.")
    return {_name(name): _text(name, value) for name, value in tags.items()}


def _name(name: object) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidValue(
            "A tag's name must be 1 to 64 letters, digits, dots, dashes or underscores, "
            f"not {brief(repr(name), 100)}."
        )
    return str.__str__(name)


def _text(name: str, value: object) -> str:
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, bool) or not isinstance(value, TagValue | None):
        raise InvalidValue(
            f"Tag {name!r} must be a str, a number or a UUID, not {type(value).__name__}. "
            "Pass str(...) of it."
        )
    text = "" if value is None else str(value).strip()
    return text.lower() if _UUID.fullmatch(text) else text and check_id(text, f"Tag {name!r}")
