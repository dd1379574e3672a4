"""PostgreSQL's time, carried forward on the local monotonic clock between round trips."""

from time import monotonic
from typing import NamedTuple

from sagaflow.store.db.database import Executor


def database_time(executor: Executor) -> float:
    return float(executor.scalar("SELECT date_part('epoch', sagaflow.now())"))


class Clock(NamedTuple):
    """A reading of the server's clock, taken somewhere between `asked` and `answered`.

    A process can be frozen in between, so each use takes the bound that is safe for it.
    """

    reading: float
    asked: float
    answered: float

    def earliest(self) -> float:
        """For "has enough time passed?"."""
        # To PostgreSQL's precision, so that a time compares the same once it has been stored.
        return round(self.reading + (monotonic() - self.answered), 6)

    def latest(self) -> float:
        """For "is there still time?"."""
        return self.reading + (monotonic() - self.asked)


def read_clock(executor: Executor) -> Clock:
    asked = monotonic()
    return Clock(database_time(executor), asked, monotonic())
