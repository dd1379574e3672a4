"""Makes the checks in the background, for pages that must not wait for a server that is silent."""

import logging
import threading
from datetime import timedelta
from time import monotonic
from typing import NamedTuple

from sagaflow.operations.check import CHECKS, Finding, check
from sagaflow.runtime.engine.engine import Engine

logger = logging.getLogger("sagaflow")

_SLOW = ("broker", "steps", "events")  # Each has its own thread, so that it delays no other.
_MAX_WAIT = timedelta(minutes=5)
# A check rests ten times as long as it took, within these bounds: `steps` reads every live run.
_LEAST_REST, _MOST_REST = 10, 300
_GRACE = 60  # How long after that a finding is still worth showing.


class Health(NamedTuple):
    """The faults that are known, and whether a check is under way."""

    faults: list[Finding]
    checking: bool


class Watch:
    """It checks only while someone looks."""

    def __init__(self) -> None:
        quick = tuple(name for name in CHECKS if name not in _SLOW)
        self._rounds = [_Round(quick), *(_Round((name,)) for name in _SLOW)]

    def look(self, engine: Engine) -> Health:
        if engine.host.in_process:  # Eager mode and the test kit have no broker and no sweeper.
            return Health([], checking=False)
        found = [each.look(engine) for each in self._rounds]
        faults = [fault for each in found for fault in each.faults]
        return Health(faults, any(each.checking for each in found))


class _Round:
    """Some checks, of which at most one making is under way."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._making = threading.Lock()
        self._faults: list[Finding] = []
        self._due = 0.0

    def look(self, engine: Engine) -> Health:
        overdue = monotonic() - self._due
        faults = self._faults if overdue < _GRACE else []
        if overdue >= 0 and self._making.acquire(blocking=False):
            name = f"sagaflow-check-{self._names[0]}"
            threading.Thread(target=self._make, args=(engine,), name=name, daemon=True).start()
        return Health(faults, checking=overdue >= 0)

    def _make(self, engine: Engine) -> None:
        began = monotonic()
        try:
            self._faults = [each for each in check(engine, self._names, _MAX_WAIT) if not each.ok]
        except Exception as error:
            logger.exception("The check of %s failed.", ", ".join(self._names))
            detail = f"The check raised {type(error).__name__}. Run `sagaflow check`."
            self._faults = [Finding(self._names[0], False, detail)]
        finally:
            rest = 10 * (monotonic() - began)
            self._due = monotonic() + min(max(rest, _LEAST_REST), _MOST_REST)
            self._making.release()
