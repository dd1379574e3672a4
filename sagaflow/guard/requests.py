"""Reads a request's key, and tells whether two requests are the same."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO
from urllib.parse import parse_qsl

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.ids import MAX_ID_LENGTH, check_id

KEY_HEADER = "Idempotency-Key"
STEP_KEY_HEADER = "Compensates-Key"
FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data")

_QUOTED = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])*)"')  # A structured field's string.
# Visible ASCII but for the quote, and the comma with which servers join a repeated header.
_BARE = re.compile(r"[!#-+\--~]+")


@dataclass(frozen=True)
class Form:
    """Parsed, because a client picks a new multipart boundary for each try."""

    fields: Iterable[tuple[str, list[str]]]
    files: Iterable[tuple[str, str | None, IO[bytes]]]


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    media_type: str
    body: bytes | Form

    def fingerprint(self, step_key: str | None) -> str:
        """It is stored, so what goes into it must not change."""
        query = parse_qsl(self.query, keep_blank_values=True, encoding="latin-1")
        parts = [self.method, self.path, sorted(query, key=_name), self._content(), step_key]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _content(self) -> tuple[object, ...]:
        if isinstance(self.body, Form):
            files = [(field, name, _digest(file)) for field, name, file in self.body.files]
            return "form", sorted(self.body.fields, key=_name), sorted(files, key=_name)
        if self.media_type == "application/json" or self.media_type.endswith("+json"):
            try:
                return "json", _canonical(self.body)
            except (ValueError, RecursionError):
                pass  # The view answers for bad JSON, and its bytes identify it.
        return "bytes", hashlib.sha256(self.body).hexdigest()


def read_key(header: str, value: str | None) -> str:
    """The draft quotes a key and most clients do not. Both spell the same key."""
    value = (value or "").strip(" \t")
    if not value:
        raise InvalidValue(f"The {header} header is missing. Send the same key on every try.")
    if quoted := _QUOTED.fullmatch(value):
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    elif not _BARE.fullmatch(value):
        raise InvalidValue(
            f"The {header} header must be one key of up to {MAX_ID_LENGTH} ASCII characters, such "
            "as a UUID. Put it in double quotes if it has a space or a comma."
        )
    return check_id(value, f"The {header} header")


def _canonical(body: bytes) -> str:
    # Numbers stay as written: as floats, two different amounts could be equal.
    def number(digits: str) -> dict[str, str]:
        return {"number": digits}

    return json.dumps(
        json.loads(
            body,
            parse_int=number,
            parse_float=number,
            object_pairs_hook=lambda pairs: {"object": sorted(pairs, key=_name)},
        )
    )


def _name(item: tuple[str, *tuple[object, ...]]) -> str:
    """Sorting by name alone keeps the order of a repeated name's values, which matters."""
    return item[0]


def _digest(file: IO[bytes]) -> str:
    position, digest = file.tell(), hashlib.sha256()
    file.seek(0)
    while chunk := file.read(1 << 16):
        digest.update(chunk)
    file.seek(position)
    return digest.hexdigest()
