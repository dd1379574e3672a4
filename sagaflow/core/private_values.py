"""Finds the strings and numbers of stored values in a text, and hides them."""

import json
import re
from collections.abc import Iterator
from os.path import commonprefix

from sagaflow.core import plain
from sagaflow.core.text import DATA_AS_KEY, HIDDEN, printable

_SHORTEST = 4  # Anything shorter turns up in every message by chance.
_RECOGNISABLE = 16  # This much of a value's start is the value, cut short.
_PRINTED_OTHERWISE = ("bytes", "date", "datetime", "time", "zoned")  # Than they are stored.


class PrivateValues:
    """Each value is parsed once, and only if there is a text, since a run may have thousands."""

    __slots__ = ("_by_start", "_parsed", "_sizes", "_waiting")

    def __init__(self) -> None:
        self._waiting: list[str] = []
        self._parsed: set[str] = set()
        self._by_start: dict[str, set[str]] = {}
        self._sizes: set[int] = set()

    def add(self, stored: str) -> None:
        self._waiting.append(stored)

    def hidden_in(self, text: str) -> str:
        while self._waiting:
            self._parse(self._waiting.pop())
        pieces = {text[at : at + size] for size in self._sizes for at in range(len(text))}
        found = (value for piece in pieces for value in self._by_start.get(piece, ()))
        for value in sorted(found, key=lambda value: (-len(value), value)):
            text = _hide(value, text)
        return text

    def _parse(self, stored: str) -> None:
        if stored in self._parsed:
            return
        self._parsed.add(stored)
        for leaf in _leaves(json.loads(stored, parse_int=str, parse_float=str)):
            if len(leaf) >= _SHORTEST:
                for spelled in (printable(leaf), repr(leaf)[1:-1], json.dumps(leaf)[1:-1]):
                    start = spelled[:_RECOGNISABLE]
                    self._by_start.setdefault(start, set()).add(spelled)
                    self._sizes.add(len(start))


def _hide(value: str, text: str) -> str:
    if len(value) < _RECOGNISABLE:
        return re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", HIDDEN, text)
    kept = []
    while (start := text.find(value[:_RECOGNISABLE])) >= 0:
        kept.append(text[:start])
        text = text[start + len(commonprefix([text[start:], value])) :]  # noqa: RUF071
    return HIDDEN.join([*kept, text])


def _leaves(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict):
        yield from (key for key in node if DATA_AS_KEY.search(key))
        if node.get("$") in _PRINTED_OTHERWISE:
            yield from _as_printed(node)
        # "$" holds the name of a stored type.
        yield from _leaves([child for key, child in node.items() if key != "$"])
    elif isinstance(node, list):
        for child in node:
            yield from _leaves(child)


def _as_printed(node: object) -> tuple[str, ...]:
    try:
        value = plain.load(json.dumps(node))
    except Exception:  # Such as a time zone that this host lacks. The run must still park.
        return ()
    if isinstance(value, bytes):
        return repr(value), value.decode(errors="replace")
    # Without the class's name, which errors mention by itself.
    return repr(value).partition("(")[2].removesuffix(")"), str(value)
