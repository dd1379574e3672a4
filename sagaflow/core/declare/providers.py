"""A provider, as a program declares it: its limits, and the options that its actions share."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sagaflow.core.declare.options import Options, SharedOptions, check_name
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.text.times import read_duration

MAX_CONCURRENCY = 1000  # Each claim looks at every call that is under way.
_SPACINGS = (0.0001, 86400)
# Calls reach a provider a little unevenly, and must not be above its rate even then.
_SPACING_MARGIN = 1.04
_CONTRACTS = {"atomic", "idempotent"}


class Provider:
    """A service that actions call. It is paused, limited and found to be down as a whole."""

    def __init__(
        self, name: str, rate: object, concurrency: int | None, options: Mapping[str, Any]
    ) -> None:
        self.name = check_name(name, "a provider")
        self.rate = rate
        self.spacing = None if rate is None else self._spacing_of(rate) * _SPACING_MARGIN
        self.concurrency = concurrency
        if concurrency is not None and (
            type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY
        ):
            raise DefinitionError(
                f"{self}: concurrency must be a whole number from 1 to {MAX_CONCURRENCY:,}, not "
                f"{concurrency!r}. For no limit, leave it out. To stop all calls, pause it."
            )
        self._options = dict(options)
        known = SharedOptions.__optional_keys__ | {"rate", "concurrency"}
        some_contract = {} if options.get("atomic") else {"idempotent": False}
        checked = Options(str(self), {**some_contract, **options}, known)
        self.longest_hold = checked.contract(1).hold_for  # Of its own and its actions'.
        checked.retrying()
        checked.queue()

    @property
    def rate_text(self) -> str | None:
        """As it was declared, with the unit that a bare number leaves out."""
        text = "".join(str(self.rate).split())
        return None if self.rate is None else text if "/" in text else f"{text}/s"

    def under(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """An action's options, with the provider's for those that it does not give."""
        has_contract = own.get("atomic") or "idempotent" in own
        shared = self._options.items()
        return {k: v for k, v in shared if not (has_contract and k in _CONTRACTS)} | dict(own)

    def _spacing_of(self, rate: object) -> float:
        with suppress(InvalidValue, ZeroDivisionError):
            if match := re.fullmatch(r"(?a)\s*(\d*\.?\d+)\s*(?:/\s*([a-zA-Z]+)\s*)?", str(rate)):
                spacing = read_duration(f"1{match[2] or 's'}").total_seconds() / float(match[1])
                if _SPACINGS[0] <= spacing <= _SPACINGS[1]:
                    return spacing
        raise DefinitionError(
            f'{self}: rate must be a number of calls in a second, minute or hour, such as "25/s", '
            f'"100/m" or "1000/h", from one a day to 10,000 a second, not {rate!r}. For no limit, '
            "leave it out."
        )

    def __str__(self) -> str:
        return f"Provider {self.name!r}"

    def __repr__(self) -> str:
        return f"<{self}>"
