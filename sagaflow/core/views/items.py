"""The items that an action or a failure is about."""

import json
from collections.abc import Iterator
from typing import Any

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.context import PartFailure
from sagaflow.core.declare.queries import Over
from sagaflow.core.errors import InvalidValue, SagaflowError
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Entry, Log
from sagaflow.core.log.plan import EachNode
from sagaflow.core.log.states import Cause, EntryType
from sagaflow.core.rules import parts
from sagaflow.core.text.printing import brief, literal
from sagaflow.core.values import tagged

_LONGEST_TEXT = 100


def place_of_item(log: Log, address: Address) -> tuple[Address, int] | None:
    """The listing of the innermost `each` around the address, and the index in it."""
    found = None
    for loop, indexes in log.plan.turns_around(address):
        if isinstance(loop, EachNode):
            found = parts.question_of(loop, indexes[:-1]), indexes[-1]
    return found


def item_of(log: Log, catalog: Catalog, address: Address) -> Any:
    if not (place := place_of_item(log, address)):
        raise SagaflowError(
            f"ctx.item is for a step inside each(), and {address.name!r} is not one here."
        )
    over, rows = catalog.action(place[0]), log.attempts.items(place[0])
    if not isinstance(over, Over) or rows is None:
        raise InvalidValue(f"saga {log.saga!r} has no each() around {address.name!r}")
    return over.item(rows[place[1]])


def plain_item(log: Log, address: Address) -> Any:
    """Without its classes, so that it can be read whatever code is deployed."""
    place = place_of_item(log, address)
    rows = place and log.attempts.items(place[0])
    return tagged.load(json.dumps(rows[place[1]])) if place and rows else None


def item_text(log: Log, address: Address) -> str:
    """Cut short, for a person. Empty if the address is in no `each`."""
    within = place_of_item(log, address)
    return brief(literal(plain_item(log, address)), _LONGEST_TEXT) if within else ""


def item_number(log: Log, address: Address) -> str:
    """Such as "item 37 of 200". Empty if the address is in no `each`."""
    place = place_of_item(log, address)
    return f"item {place[1]} of {len(log.attempts.items(place[0]) or ()):,}" if place else ""


def absorbed(log: Log) -> Iterator[tuple[Entry, Address]]:
    """The entry of each failure that a part has absorbed, and the address of its item."""
    if not log.first(EntryType.PART_FAILED):
        return
    failed = (entry for entry in log.entries if entry.type is EntryType.PART_FAILED)
    # That of a last alternative is passed on, to a part further out or to the whole run.
    outermost = {
        parts.failed_action(entry): (entry, entry.address)
        for entry in failed
        if entry.address and entry is parts.failure_entry(log, entry.address)
    }
    rollback = log.first(EntryType.ROLLBACK)
    passed_on = {
        rollback and rollback.address,
        *(d.address for d in log.parking_letters() if parts.undone_around(log, d.address)),
    }
    for action, (entry, part) in outermost.items():
        if action not in passed_on:
            yield entry, part if place_of_item(log, part) else action


def part_failures(log: Log, catalog: Catalog) -> tuple[PartFailure, ...]:
    def item(address: Address) -> Any:
        place = place_of_item(log, address)
        known = place and catalog.action(place[0])
        return item_of(log, catalog, address) if known else plain_item(log, address)

    return tuple(
        PartFailure(Cause(entry.data["cause"]), entry.data["step"], entry.data["reason"], item(of))
        for entry, of in absorbed(log)
    )
