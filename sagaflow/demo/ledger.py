"""The providers' own record of what they did. The demo is judged by this, not by the saga log."""

from collections import Counter
from dataclasses import dataclass, field

OPERATIONS = ("reserve", "charge", "label", "refund", "release")


@dataclass
class Ledger:
    effects: dict[str, list[str]] = field(default_factory=dict)
    """For each order, the operations that took effect, oldest first."""
    requests: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often each (order, operation) was asked for."""

    def record(self, order: str, operation: str) -> str:
        """Note an effect, and return a new id for it."""
        effects = self.effects.setdefault(order, [])
        effects.append(operation)
        return f"{operation}-{sum(each.count(operation) for each in self.effects.values())}"

    def discrepancies(self, expected: dict[str, list[str]]) -> dict[str, str]:
        """Describe each order with an effect missing, repeated, out of turn or unasked for."""
        found = {}
        for order in sorted(expected.keys() | self.effects.keys()):
            wanted, actual = expected.get(order, []), self.effects.get(order, [])
            if wanted != actual:
                found[order] = f"expected {_listed(wanted)}; the providers did {_listed(actual)}"
        return found


def _listed(operations: list[str]) -> str:
    return ", ".join(operations) or "nothing"
