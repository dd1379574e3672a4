"""The warehouse, the payment gateway and the carrier, with faults that can be arranged."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from http import HTTPStatus

from sagaflow.demo.ledger import Ledger

UNDELIVERABLE = "1 Harbour Road, Atlantis"

Reply = tuple[HTTPStatus, str] | None
"""A status and a body, or None to hang up without answering."""


class Fault(Enum):
    LOST_REPLY = auto()
    """Act, then hang up. Once."""
    FALSE_ERROR = auto()
    """Act, then answer 500. Once."""
    CALLER_DIES = auto()
    """Act, then have the caller killed before it hears. Once."""
    OUTAGE = auto()
    """Do nothing and answer 503. Always."""


@dataclass
class Providers:
    kill: Callable[[int], None]
    """Kills the worker that a process belongs to."""
    ledger: Ledger = field(default_factory=Ledger)
    faults: dict[tuple[str, str], Fault] = field(default_factory=dict)
    """By order and operation."""

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[tuple[str, str], str] = {}
        self._orders: dict[str, str] = {}
        self._labels: dict[str, str] = {}

    def handle(self, operation: str, fields: dict[str, str], caller: int) -> Reply:
        with self._lock:
            if operation == "find_label":
                return HTTPStatus.OK, self._labels.get(fields["reference"], "")

            order = self._orders[fields["charge"]] if operation == "refund" else fields["order"]
            self.ledger.requests[order, operation] += 1
            if self.faults.get((order, operation)) is Fault.OUTAGE:
                return HTTPStatus.SERVICE_UNAVAILABLE, ""

            reply = self._act(order, operation, fields)
            match self.faults.pop((order, operation), None):
                case Fault.LOST_REPLY:
                    return None
                case Fault.FALSE_ERROR:
                    return HTTPStatus.INTERNAL_SERVER_ERROR, ""
                case Fault.CALLER_DIES:
                    self.kill(caller)
                    return None
            return reply

    def _act(self, order: str, operation: str, fields: dict[str, str]) -> Reply:
        if operation == "label":
            if fields["address"] == UNDELIVERABLE:
                return HTTPStatus.UNPROCESSABLE_ENTITY, "no deliveries to Atlantis"
            # The carrier does not look for repeats.
            label = self._labels[fields["reference"]] = self.ledger.record(order, operation)
            return HTTPStatus.OK, label

        # The gateway knows a repeat by its key, and the warehouse by its order.
        request = operation, fields.get("key", order)
        if request not in self._answers:
            effect = self._answers[request] = self.ledger.record(order, operation)
            self._orders[effect] = order
        return HTTPStatus.OK, self._answers[request]
