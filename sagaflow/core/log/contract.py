"""The options that safety rests on, as each attempt stores them."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, get_args

HOLD_FOR = 86400.0
IfFails = Literal["continue", "rollback", "park"]
_BY_CAUTION: tuple[IfFails, ...] = ("continue", "rollback", "park")


def most_cautious(choices: Iterable[IfFails]) -> IfFails:
    return max(choices, key=_BY_CAUTION.index)


@dataclass(frozen=True)
class Contract:
    """What was declared about an action's effect, and how long and how often it may be tried."""

    timeout: float
    settle: float
    attempts: int
    # How long the provider drops repeats of a key: 0 is never, infinity is always.
    window: float = 0
    atomic: bool = False
    irreversible: bool = False
    harmless: bool = False
    if_fails: IfFails = "rollback"
    compensation: str | None = None
    safe_if_absent: bool = False
    blocks_step: bool = False  # Once its compensation is applied, the receiver refuses the step.
    read_only: bool = False  # A `when` or an `over`.
    keeps_keys: bool = False  # The window is endless because the provider never forgets a key.
    provider: str | None = None  # With none, the action is its own.
    hold_for: float = HOLD_FOR  # How long an outage uses no attempts.

    @property
    def applies_repeats(self) -> bool:
        """`idempotent=True`: a repeat does no harm in its turn, but nothing drops a late one."""
        return self.window == math.inf and not self.keeps_keys

    @property
    def leaves_doubt(self) -> bool:
        """Whether an attempt that gives no answer may have been applied."""
        return not (self.atomic or self.read_only)

    def stricter(self, other: "Contract") -> "Contract":
        """What holds when an attempt was claimed under `other` and the code now says `self`."""
        if other == self:
            return self
        return Contract(
            timeout=self.timeout,
            settle=max(self.settle, other.settle),
            attempts=min(self.attempts, other.attempts),
            window=min(self.window, other.window),
            atomic=self.atomic and other.atomic,
            irreversible=self.irreversible or other.irreversible,
            harmless=self.harmless and other.harmless,
            if_fails=most_cautious((self.if_fails, other.if_fails)),
            compensation=self.compensation or other.compensation,
            safe_if_absent=self.safe_if_absent and other.safe_if_absent,
            blocks_step=self.blocks_step and other.blocks_step,
            read_only=self.read_only,
            keeps_keys=not (self.applies_repeats or other.applies_repeats),
            provider=self.provider,
            hold_for=self.hold_for,
        )

    def as_wary_as(self, other: "Contract") -> "Contract":
        """Stricter in how doubt is treated, but with its own attempts and its own way back."""
        return replace(
            self.stricter(other),
            attempts=self.attempts,
            irreversible=self.irreversible,
            if_fails=self.if_fails,
            compensation=self.compensation,
        )

    @cached_property
    def stored(self) -> str:
        """JSON without the fields that are at their defaults, which must therefore never change."""
        fields = {
            name: value
            for name, value in asdict(self).items()
            if value != getattr(Contract, name, None)
        }
        if self.window == math.inf:
            fields["window"] = "inf"
        return json.dumps(fields, separators=(",", ":"))

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(stored: str) -> "Contract":
        fields = json.loads(stored)
        contract = Contract(**{**fields, "window": float(fields.get("window", 0))})
        if contract.if_fails not in get_args(IfFails):
            raise ValueError(f"unknown if_fails: {contract.if_fails!r}")
        return contract
