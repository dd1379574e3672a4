"""Background work that comes round again. A duty that fails holds up no other."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic
from traceback import format_tb

from sagaflow.core.errors import DatabaseRefused, DatabaseUnavailable, SagaflowError, SchemaError
from sagaflow.core.text.times import span
from sagaflow.runtime.alerts.alarm import Alarm

logger = logging.getLogger("sagaflow.sweeper")

BATCH = 500
# A restart, a failover or a deploy's migration is over by then, and needs nobody.
LONGEST_OUTAGE = 60
_PAUSE = 0.5
_PAUSE_IF_REFUSED = 2


@dataclass
class Duty:
    """A bounded pass that may say how much it did. After a full batch it runs again at once."""

    run: Callable[[], int | None]
    every: float
    full: int = BATCH
    due: float = 0
    failure: Exception | None = None  # Of the latest pass.
    failing_since: float = 0

    @property
    def name(self) -> str:
        return str(getattr(self.run, "func", self.run).__name__)


def run_due(duties: Iterable[Duty], alarm: Alarm) -> bool:
    """Says whether there is more to do right away."""
    more = False
    for duty in duties:
        if monotonic() >= duty.due:
            try:
                full = (duty.run() or 0) >= duty.full
            except Exception as error:  # A thread that ended would go unnoticed.
                _fail(duty, error, alarm)
            else:
                duty.due, duty.failure = 0 if full else monotonic() + duty.every, None
                more |= full
    return more


def _fail(duty: Duty, error: Exception, alarm: Alarm) -> None:
    now, refused = monotonic(), isinstance(error, DatabaseRefused)
    if duty.failure is None:
        duty.failing_since = now
    if str(error) != str(duty.failure):
        logger.error("The sweeper is waiting (%s). %s", duty.name, _in_our_words(error))
    duty.due, duty.failure = now + (_PAUSE_IF_REFUSED if refused else _PAUSE), error
    what, lasted = f"the sweeper's duty {duty.name} fails", now - duty.failing_since
    if isinstance(error, DatabaseRefused):
        alarm.sound(error, what)
    elif isinstance(error, DatabaseUnavailable | SchemaError) and lasted >= LONGEST_OUTAGE:
        alarm.sound(error, f"{what}, and has for {span(round(lasted))}")


def _in_our_words(error: Exception) -> str:
    if isinstance(error, SagaflowError):
        return str(error)
    return f"{type(error).__name__}\n{''.join(format_tb(error.__traceback__))}"
