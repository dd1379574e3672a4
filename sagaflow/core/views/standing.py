"""Which of a run's effects have not been undone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.rules.evidence import Evidence


@dataclass(frozen=True)
class Standing:
    """The steps whose effects have not been undone."""

    applied: tuple[str, ...]
    in_doubt: tuple[str, ...]

    def __str__(self) -> str:
        doubtful = [f"possibly {name}" for name in condensed(self.in_doubt)]
        return ", ".join([*condensed(self.applied), *doubtful]) or "nothing"


def condensed(addresses: Iterable[str]) -> Iterator[str]:
    """Many items of one step are counted, so that they cannot hide another step."""
    by_step: dict[str, list[str]] = {}
    for text in addresses:
        by_step.setdefault(Address.parse(text).name, []).append(text)
    for name, items in by_step.items():
        yield from items if len(items) <= 3 else [f"{name} ({len(items):,} items)"]


def standing(log: Log, now: float) -> Standing:
    applied, in_doubt = [], []
    for address in log.started_steps():
        step, undo = Evidence(log, address, None, now), Evidence(log, address.undo, None, now)
        if undo.success():
            continue
        if step.success() and not (undo.running or undo.doubts()):
            applied.append(str(address))
        elif step.success() or step.doubts() or step.running:
            in_doubt.append(str(address))
    return Standing(tuple(applied), tuple(in_doubt))
