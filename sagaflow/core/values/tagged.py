"""The stored form of a value: JSON, with `{"$": type, "v": ...}` for what JSON lacks.

The tags are a storage format. Add to them; never change one.
"""

import base64
import hashlib
import json
import math
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable, Mapping
from datetime import MAXYEAR, MINYEAR, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, RootModel, Secret, SecretBytes, SecretStr

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief
from sagaflow.core.values.classes import fields_of

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
_TAG = "$"
_SENT = re.compile(r'\{"\$":"class","sent":"([0-9a-f ]+)","v":\["",')
_FORM = re.compile(rf'(?:{_SENT.pattern})?\{{"\$": ?"(exact|untyped)"')
SPELLED_AS_TEXT = (
    *(AnyUrl, PurePath, Fraction, complex, ZoneInfo),
    *(IPv4Address, IPv6Address, IPv4Network, IPv6Network),
)
TAGGED = (
    *(type(None), bool, str, int, float, dict, list, tuple, set, frozenset),
    *(bytes, Decimal, UUID, datetime, date, time, timedelta),
)
KINDS = (*TAGGED, *SPELLED_AS_TEXT, Mapping, deque, bytearray)
SECRETS = (SecretStr, SecretBytes, Secret)
NO_SECRETS = (
    "Values are stored, and operators can read them. Pass the secret's name or id and look it up "
    "in the step, or make it a plain str or bytes if it may be stored."
)

_READERS: dict[str, Callable[[Any], object]] = {
    "bytes": base64.b64decode,
    "class": lambda parts: parts[1],
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "decimal": Decimal,
    "dict": dict,
    "exact": lambda value: value,
    "float": float,
    "frozenset": frozenset,
    "int": lambda digits: int(digits, 16),
    "object": lambda parts: parts[2],
    "set": set,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "tuple": tuple,
    "untyped": lambda value: value,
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
    return _text(_Flattener(subject, named).flatten(value, (subject,)), subject)


def dump_exactly(value: object, subject: str, knows: Callable[[type], bool]) -> str:
    """With the name of every class that `knows`, and the fields that a model sets for itself."""
    tree = _ExactFlattener(subject, knows).flatten(value, (subject,))
    return _text(_tagged("exact", tree), subject)


def dump_untyped(value: object, subject: str) -> str:
    """With the name of every class, since only its reader can tell which of them matter."""
    flattener = _ExactFlattener(subject, lambda kind: kind not in TAGGED)
    return _text(_tagged("untyped", flattener.flatten(value, (subject,))), subject)


def image(value: object, subject: str, knows: Callable[[type], bool]) -> str:
    """For comparing: all that `dump_exactly` tells of the value, but for the order of its keys."""
    return json.dumps(_ExactFlattener(subject, knows).flatten(value, (subject,)), sort_keys=True)


def dump_to_digest(value: object, subject: str) -> str:
    """For a value that is only compared, and may therefore hold secrets."""
    return _text(_Flattener(subject, (), secrets=True).flatten(value, (subject,)), subject)


def dump_outline(value: object) -> str:
    """For an outline of a value that is within the limit. It equals no value's own text."""
    flattener = _Flattener("it", (), secrets=True, room=math.inf)
    return json.dumps(_tagged("outline", flattener.flatten(value, ("it",))))


def load(text: str, build: Callable[[str, Any], object] | None = None) -> Any:
    """`build` makes an instance from a class's name and its plain form."""
    if build is None or '"class"' not in text:
        return _DECODER.decode(text)
    return _load(text, {"class": build})


def load_exactly(text: str, build: Callable[[str, str, Any], object]) -> Any:
    """`build` makes an instance from a class's name, its module and its plain form."""
    return _load(text, {"object": build})


def form_of(text: str) -> str:
    """Whether it is "plain", "exact" or "untyped"."""
    return match[2] if (match := _FORM.match(text)) else "plain"


def names_classes(text: str) -> bool:
    return '{"$":"object"' in text


def with_digests(text: str, digests: str) -> str:
    """The same value, with what a repeat of it is known by. Any reader sees through it."""
    return f'{{"$":"class","sent":"{digests}","v":["",{text}]}}'


def recorded_digests(text: str) -> str | None:
    return match[1] if (match := _SENT.match(text)) else None


def without_clocks(text: str) -> str:
    """As it was stored before a time's zone and fold were, which digests may still go by."""

    def strip(node: dict[str, Any]) -> dict[str, Any]:
        return _tagged(node[_TAG], node["v"]) if _TAG in node else node

    return json.dumps(json.loads(text, object_hook=strip))


def fingerprint(text: str) -> str:
    """Equal for stored values that differ only in key order or a decimal's trailing zeros."""

    def canonical(node: dict[str, Any]) -> object:
        if node.get(_TAG) == "untyped":
            return node["v"]
        if node.get(_TAG) == "decimal" and "." in node["v"] and "E" not in node["v"]:
            node["v"] = node["v"].rstrip("0").rstrip(".")
        elif node.get(_TAG) in ("dict", "set", "frozenset"):
            node["v"].sort(key=lambda item: json.dumps(item, sort_keys=True))
        return node

    return json.dumps(json.loads(text, object_hook=canonical), sort_keys=True)


def digest(text: str) -> str:
    """What a pruned run keeps of its input. It is stored, so `fingerprint` must not change."""
    recorded = recorded_digests(text)
    return recorded or hashlib.blake2b(fingerprint(text).encode(), digest_size=16).hexdigest()


def _text(tree: object, subject: str) -> str:
    # A lone surrogate becomes its JSON escape, which PostgreSQL accepts.
    data = _ENCODER.encode(tree).encode("utf-8", "backslashreplace")
    if len(data) > MAX_BYTES:
        raise _too_large(subject)
    return data.decode()


def _load(text: str, builders: Mapping[str, Callable[..., object]]) -> Any:
    def revive(node: dict[str, Any]) -> object:
        build = None if "sent" in node else builders.get(node.get(_TAG, ""))
        return build(*node["v"]) if build else _revive(node)

    return json.loads(text, object_hook=revive)


def _revive(node: dict[str, Any]) -> object:
    if _TAG not in node:
        return node
    if "fold" not in node:
        return _READERS[node[_TAG]](node["v"])
    clock = time if node[_TAG] == "time" else datetime
    value = clock.fromisoformat(node["v"][0] if node[_TAG] == "zoned" else node["v"])
    zone = ZoneInfo(node["zone"]) if node["zone"] else value.tzinfo
    return value.replace(fold=node["fold"], tzinfo=zone)


def _clock(tag: str, value: datetime | time) -> dict[str, object]:
    """What the tag lacks goes beside it, where a service on an earlier release ignores it."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    if isinstance(value, datetime) and zone:
        node = _tagged("zoned", [value.isoformat(), zone])
        # Its offset tells the rest, but for a time that the clocks skip or that UTC cannot hold.
        read: Any = MINYEAR < value.year < MAXYEAR and _revive(node)
        whole = read and (read.isoformat(), read.fold) == (value.isoformat(), value.fold)
    else:
        node, whole = _tagged(tag, value.isoformat()), not (zone or value.fold)
    return node if whole else {**node, "zone": zone, "fold": value.fold}


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_DECODER = json.JSONDecoder(object_hook=_revive)


def _tagged(tag: str, value: object) -> dict[str, object]:
    return {_TAG: tag, "v": value}


def _too_large(subject: str) -> InvalidValue:
    return InvalidValue(
        f"{subject} is over the limit of 1 MiB. Keep the data elsewhere and pass its id."
    )


class _Flattener:
    """The walk that turns a value into JSON data with tags.

    It counts as it goes, so that a huge or endless value is refused without being built.
    """

    def __init__(
        self,
        subject: str,
        named: Container[type],
        *,
        secrets: bool = False,
        room: float = MAX_BYTES,
    ) -> None:
        self._subject = subject
        self._named = named
        self._secrets = secrets
        self._room = room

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
            case datetime():
                return _clock("datetime", value)
            case date():
                return _tagged("date", value.isoformat())
            case time():
                return _clock("time", value)
            case timedelta():
                return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
            case bytes() | bytearray():
                self._spend(len(value))
                return _tagged("bytes", base64.b64encode(value).decode())
            case Mapping():
                return self._mapping(value, path)
        if isinstance(value, SECRETS):
            if not self._secrets:
                raise InvalidValue(f"{spell(path)} is a {type(value).__name__}. {NO_SECRETS}")
            return self.flatten(value.get_secret_value(), path)
        if isinstance(value, SPELLED_AS_TEXT):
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


class _ExactFlattener(_Flattener):
    """The same walk for the exact form, which also names each class that `knows`."""

    def __init__(self, subject: str, knows: Callable[[type], bool]) -> None:
        super().__init__(subject, (), room=4 * MAX_BYTES)  # The text has its own limit.
        self._knows = knows

    def flatten(self, value: Any, path: Path) -> object:
        kind = type(value)
        if not self._knows(kind):
            tree: Any = self._flatten(value, path)
            if isinstance(value, set | frozenset):  # Equal sets need not iterate alike.
                tree["v"].sort(key=lambda item: json.dumps(item, sort_keys=True))
            return tree
        if kind is deque:
            tree = [self._flatten(value, path), value.maxlen]
        elif kind is OrderedDict:
            tree = self._flatten([list(pair) for pair in value.items()], path)
        elif isinstance(value, RootModel | Enum):
            tree = self._flatten(value, path)
        else:
            fields = fields_of(value, derived=True)
            tree = self._flatten(value if fields is None else fields, path)
        return _tagged("object", [kind.__qualname__, kind.__module__, tree])
