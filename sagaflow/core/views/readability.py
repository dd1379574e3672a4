"""Whether this program can read the values that a run has stored."""

from typing import NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import Role
from sagaflow.core.values.codec import Codec
from sagaflow.core.views.items import item_of, place_of_item


class Lack(NamedTuple):
    """Why a program cannot go on with a run."""

    what: str
    error_text: str = ""  # It may quote a value.

    def __str__(self) -> str:
        return f"{self.what} ({self.error_text})" if self.error_text else self.what


class Unread:
    """The values of one run that this program has yet to prove that it can read.

    Before a claim, one that it cannot read costs no attempt. In the action it would leave doubt.
    """

    def __init__(self) -> None:
        self.results: list[tuple[Address, str]] = []  # Of steps and waits, as they were loaded.
        self._input_read_by: Codec | None = None

    def lack_for(self, log: Log, catalog: Catalog, address: Address) -> Lack | None:
        """What one action needs: its code, the input, its item and every result."""
        if catalog.action(address) is None:
            what = "step" if address.role is Role.STEP else f"{address.role} for"
            return Lack(f"this code has no {what} {address.name!r}")
        if (codec := catalog.input_codec(log.saga, address)) is None:
            return Lack(f"this code has no saga {log.saga!r}")
        try:
            if codec is not self._input_read_by:
                codec.decode(log.input)
                self._input_read_by = codec
            if address.indexes and place_of_item(log, address):
                item_of(log, catalog, address)
        except InvalidValue as error:
            return Lack("this code cannot read the run's input or item", str(error))
        return self.lack(log, catalog)

    def lack(self, log: Log, catalog: Catalog) -> Lack | None:
        """Only the steps that this program has count, since no other's result can be asked for."""
        if name := catalog.carriers.lacking(log.carried):
            return Lack(f"this code does not carry {name!r}")
        while self.results:
            address, stored = self.results[-1]
            try:
                read_result(catalog, log.saga, log.plan, address, stored)
            except InvalidValue as error:
                what = f"this code cannot read the stored result of {address.name!r}"
                return Lack(what, str(error))
            self.results.pop()
        return None


def read_result(catalog: Catalog, saga: str, plan: Plan, address: Address, stored: str) -> None:
    """Of a step or a wait. Raises `InvalidValue`."""
    if address.name in plan.pauses:
        catalog.payload_codec(saga, address.name).decode(stored)
    elif address.role is Role.STEP and (step := catalog.step(address.name)):
        step.codec.decode(stored)
