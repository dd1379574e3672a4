"""Values as people type them into a command, a variable or a form."""

import json
import re
from datetime import timedelta
from decimal import Decimal
from typing import Any

from sagaflow.core.errors import InvalidValue
from sagaflow.core.terms import MAX_DURATION
from sagaflow.core.text import brief

_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {unit: size for size, units in _UNITS.items() for unit in units.split()}


def read_duration(text: str) -> timedelta:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)", text.strip().lower())
    if not match or match[2] not in _SECONDS:
        raise InvalidValue(
            f"'{brief(text, 40)}' is not a duration. Give a number and a unit: 90s, 45m, 12h, 30d."
        )
    if match[2] == "m" and "M" in text:  # Read as minutes, 6M would prune half a year's history.
        raise InvalidValue(
            f"'{brief(text, 40)}' could be minutes or months. Write minutes as 6m, months as 180d."
        )
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > MAX_DURATION:
        raise InvalidValue(f"'{brief(text, 40)}' is over the limit of 10 years.")
    return timedelta(seconds=seconds)


def read_json(text: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"), parse_float=_number)
    except RecursionError:
        raise InvalidValue("The JSON is nested too deep.") from None
    except (ValueError, ArithmeticError) as error:
        raise InvalidValue(f"That is not JSON ({error}).") from None


def _number(digits: str) -> float | Decimal:
    """A float, unless that would lose digits of an amount."""
    return float(digits) if Decimal(repr(float(digits))) == Decimal(digits) else Decimal(digits)
