"""Whether this program can read the values that a run has stored."""

from typing import NamedTuple

from sagaflow.core.catalog import Catalog
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log import Log
from sagaflow.core.plan import name_of
from sagaflow.core.states import Side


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
        name = name_of(ref.step)
        try:
            if name in log.plan.pauses:
                catalog.payload_codec(log.saga, name).decode(stored)
            elif ref.side is Side.STEP and (step := catalog.step(name)):
                step.codec.decode(stored)
        except InvalidValue as error:
            return Lack(f"this code cannot read the stored result of {name!r}", str(error))
        log.unread.pop()
    return None
