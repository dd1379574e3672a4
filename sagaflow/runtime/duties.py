"""Background work that comes round again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic

BATCH = 500


@dataclass
class Duty:
    """A bounded pass that returns how much it did. After a full batch it runs again at once."""

    run: Callable[[], int]
    every: float
    full: int = BATCH
    due: float = 0


def run_due(duties: Iterable[Duty]) -> bool:
    """Says whether there is more to do right away."""
    more = False
    for duty in duties:
        if monotonic() >= duty.due:
            full = duty.run() >= duty.full
            duty.due = 0 if full else monotonic() + duty.every
            more |= full
    return more
