"""Whether this program can read the values that a run has stored."""

from typing import NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.log import Log, Ref
from sagaflow.core.log.plan import Plan, name_of
from sagaflow.core.log.states import Role


class Lack(NamedTuple):
    """Why a program cannot go on with a run."""

    what: str
    error_text: str = ""  # It may quote a value.

    def __str__(self) -> str:
        return f"{self.what} ({self.error_text})" if self.error_text else self.what


def unreadable(log: Log, catalog: Catalog) -> Lack | None:
    """An action that met such a value would fail in doubt. Each is read once for a log.

    Only the steps that this program has count, since no other's result can be asked for.
    """
    if name := catalog.carriers.lacking(log.carried):
        return Lack(f"this code does not carry {name!r}")
    while log.unread:
        ref, stored = log.unread[-1]
        try:
            read_result(catalog, log.saga, log.plan, ref, stored)
        except InvalidValue as error:
            name = name_of(ref.step)
            return Lack(f"this code cannot read the stored result of {name!r}", str(error))
        log.unread.pop()
    return None


def read_result(catalog: Catalog, saga: str, plan: Plan, ref: Ref, stored: str) -> None:
    """Of a step or a wait. Raises `InvalidValue`."""
    name = name_of(ref.step)
    if name in plan.pauses:
        catalog.payload_codec(saga, name).decode(stored)
    elif ref.role is Role.STEP and (step := catalog.step(name)):
        step.codec.decode(stored)
