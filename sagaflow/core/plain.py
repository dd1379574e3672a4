"""The stored form of a value: JSON, with `{"$": type, "v": ...}` for what JSON lacks.

The tags are a storage format. Add to them; never change one.
"""

import base64
import hashlib
import json
import math
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, RootModel, SecretBytes, SecretStr

from sagaflow.core.classes import fields_of
from sagaflow.core.errors import InvalidValue
from sagaflow.core.text import brief

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
_TAG = "$"
_SPELLED_AS_TEXT = (
    *(AnyUrl, PurePath, Fraction, complex, ZoneInfo),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network),
)

_READERS: dict[str, Callable[[Any], object]] = {
    "bytes": base64.b64decode,
    "class": lambda parts: parts[1],
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "decimal": Decimal,
    "dict": dict,
    "float": float,
    "frozenset": frozenset,
    "int": lambda digits: int(digits, 16),
    "set": set,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "tuple": tuple,
    "uuid": UUID,
    "zoned": lambda parts: datetime.fromisoformat(parts[0]).astimezone(ZoneInfo(parts[1])),
}

Path = tuple[object, ...]


def spell(path: Iterable[object]) -> str:
    """`("input", "items", 2)` as `input.items[2]`."""
    root, *rest = path
    return str(root) + "".join(
        f".{brief(part, 40)}" if isinstance(part, str) else f"[{brief(repr(part), 40)}]"
        for part in rest
    )


def dump(value: object, subject: str, named: Container[type] = ()) -> str:
    """An instance of a class in `named` is stored with that class's name."""
    tree = _Flattener(subject, named).flatten(value, (subject,))
    text = _ENCODER.encode(tree)
    # A lone surrogate becomes its JSON escape, which PostgreSQL accepts.
    data = text.encode("utf-8", "backslashreplace")
    if len(data) > MAX_BYTES:
        raise _too_large(subject)
    return data.decode()


def load(text: str, build: Callable[[str, Any], object] | None = None) -> Any:
    """`build` makes an instance from a class's name and its plain form."""
    if build is None or '"class"' not in text:
        return _DECODER.decode(text)

    def revive(node: dict[str, Any]) -> object:
        return build(*node["v"]) if node.get(_TAG) == "class" else _revive(node)

    return json.loads(text, object_hook=revive)


def fingerprint(text: str) -> str:
    """Equal for stored values that differ only in key order or a decimal's trailing zeros."""

    def canonical(node: dict[str, Any]) -> dict[str, Any]:
        if node.get(_TAG) == "decimal" and "." in node["v"] and "E" not in node["v"]:
            node["v"] = node["v"].rstrip("0").rstrip(".")
        elif node.get(_TAG) in ("dict", "set", "frozenset"):
            node["v"].sort(key=lambda item: json.dumps(item, sort_keys=True))
        return node

    return json.dumps(json.loads(text, object_hook=canonical), sort_keys=True)


def digest(text: str) -> str:
    """What a pruned run keeps of its input. It is stored, so `fingerprint` must not change."""
    return hashlib.blake2b(fingerprint(text).encode(), digest_size=16).hexdigest()


def _revive(node: dict[str, Any]) -> object:
    return _READERS[node[_TAG]](node["v"]) if _TAG in node else node


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_DECODER = json.JSONDecoder(object_hook=_revive)


def _tagged(tag: str, value: object) -> dict[str, object]:
    return {_TAG: tag, "v": value}


def _too_large(subject: str) -> InvalidValue:
    return InvalidValue(
        f"{subject} is over the limit of 1 MiB. Keep the data elsewhere and pass its id."
    )


class _Flattener:
    """Counts as it goes, so that a huge or endless value is refused without being built."""

    def __init__(self, subject: str, named: Container[type]) -> None:
        self._subject = subject
        self._named = named
        self._room = MAX_BYTES

    def flatten(self, value: object, path: Path) -> object:
        tree = self._flatten(value, path)
        kind = type(value)
        return _tagged("class", [kind.__qualname__, tree]) if kind in self._named else tree

    def _flatten(self, value: object, path: Path) -> object:
        self._spend(1)
        if len(path) > MAX_DEPTH:
            raise InvalidValue(
                f"{spell(path[:5])}… is nested deeper than the limit of {MAX_DEPTH} levels, "
                "or contains itself. Flatten it."
            )
        match value:
            case None | bool():
                return value
            case Enum():
                return self.flatten(value.value, path)
            case str():
                self._spend(len(value) + 1)
                return value
            case int():
                self._spend(value.bit_length() // 4 + 1)
                # Python refuses to print very long integers in base 10.
                return value if value.bit_length() < 2000 else _tagged("int", hex(value))
            case float():
                return value if math.isfinite(value) else _tagged("float", str(value))
            case dict():
                return self._mapping(value, path)
            case list() | deque():
                return self._items(value, path)
            case tuple():
                return _tagged("tuple", self._items(value, path))
            case set() | frozenset():
                tag = "set" if isinstance(value, set) else "frozenset"
                return _tagged(tag, self._items(value, path))
            case RootModel():
                return self.flatten(value.root, path)
        if (fields := fields_of(value)) is not None:
            return self._mapping(fields, path)
        return self._scalar(value, path)

    def _scalar(self, value: object, path: Path) -> object:
        match value:
            case Decimal():
                return _tagged("decimal", self.flatten(str(value), path))
            case UUID():
                return _tagged("uuid", str(value))
            case datetime(tzinfo=ZoneInfo(key=str(zone))):
                return _tagged("zoned", [value.isoformat(), zone])
            case datetime():
                return _tagged("datetime", value.isoformat())
            case date():
                return _tagged("date", value.isoformat())
            case time():
                return _tagged("time", value.isoformat())
            case timedelta():
                return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
            case bytes() | bytearray():
                self._spend(len(value))
                return _tagged("bytes", base64.b64encode(value).decode())
            case SecretStr() | SecretBytes():
                return self.flatten(value.get_secret_value(), path)
        if isinstance(value, _SPELLED_AS_TEXT):
            return self.flatten(str(value), path)
        raise InvalidValue(
            f"{spell(path)} is of type {type(value).__name__}, which cannot be stored. "
            "Use its id, or a dataclass, pydantic model or dict of plain values."
        )

    def _items(self, items: Iterable[object], path: Path) -> list[object]:
        return [self.flatten(item, (*path, index)) for index, item in enumerate(items)]

    def _mapping(self, mapping: Mapping[Any, object], path: Path) -> object:
        pairs = [
            [self.flatten(key, (*path, "key")), self.flatten(item, (*path, key))]
            for key, item in mapping.items()
        ]
        if all(isinstance(key, str) and key != _TAG for key, _ in pairs):
            return {key: item for key, item in pairs}  # noqa: C416
        return _tagged("dict", pairs)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _too_large(self._subject)
