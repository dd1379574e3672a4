"""Keeps a run's input and results out of error text that leaves the database.

Libraries quote what they were given: `invalid input syntax for type integer: "..."`.
"""

import json
import re
from collections.abc import Iterable, Iterator
from os.path import commonprefix

from sagaflow.core.log import Log
from sagaflow.core.text import HIDDEN, ErrorInfo, printable, without_passwords

_SHORTEST = 4  # Anything shorter turns up in every message by chance.
_RECOGNISABLE = 16  # This much of a value's start is the value, cut short.


def public_error(error: ErrorInfo, log: Log) -> ErrorInfo:
    return ErrorInfo(error.type, public_text(_first_line(error.text), log))


def public_text(text: str, log: Log) -> str:
    """For a sentence of ours, which may quote the run's errors."""
    stored = [log.input] if log.pruned_at is None else []  # Pruning leaves only a digest.
    stored += [event.data["result"] for event in log.events if event.data.get("result")]
    for attempts in log.attempts.values():
        for attempt in attempts:
            if attempt.result:
                stored.append(attempt.result)
            if attempt.error:
                text = text.replace(attempt.error.text, _first_line(attempt.error.text))
    return without_values(without_passwords(text), stored)


def without_values(text: str, stored: Iterable[str]) -> str:
    """Hides the strings and numbers that these stored values hold."""
    leaves = {
        leaf
        for value in stored
        for leaf in _leaves(json.loads(value, parse_int=str, parse_float=str))
        if len(leaf) >= _SHORTEST
    }
    spellings = {spelled for leaf in leaves for spelled in (printable(leaf), repr(leaf)[1:-1])}
    for value in sorted(spellings, key=len, reverse=True):
        if value[:_RECOGNISABLE] in text:
            text = _hide(value, text)
    return text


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
        # Keys are field names, and "$" holds the name of a stored type.
        yield from _leaves([child for key, child in node.items() if key != "$"])
    elif isinstance(node, list):
        for child in node:
            yield from _leaves(child)


def _first_line(text: str) -> str:
    """PostgreSQL, SQLAlchemy and pydantic put rows, parameters and values on the lines after it."""
    return text.partition(printable("\n"))[0]
