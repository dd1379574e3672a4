"""What a worker's process keeps past the end of a message: refused reports, and long logs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from time import monotonic, sleep

from sagaflow.core.errors import SagaflowError
from sagaflow.core.log.states import FINAL
from sagaflow.store.runs import Lag, Loaded

_MOST_REPORTS = 1000
_LONGEST_PAUSE = 30
_GIVE_UP_AFTER = 86400


class KeptReports:
    """Refused reports, which a thread tries again. One never written leaves doubt."""

    def __init__(self, in_flight: int) -> None:
        self._most = _MOST_REPORTS + in_flight
        self._since: dict[Callable[[], object], float] = {}
        self._lock = threading.Lock()

    def keep(self, write: Callable[[], object]) -> None:
        with self._lock:
            if not self._since:
                threading.Thread(target=self._retry, name="sagaflow-reports", daemon=True).start()
            if len(self._since) < self._most:
                self._since[write] = monotonic()

    def _retry(self) -> None:
        pause = 1.0
        while True:
            sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            over = []
            for write, since in self._since.copy().items():
                with suppress(SagaflowError):  # It has been alerted.
                    if monotonic() - since <= _GIVE_UP_AFTER:
                        write()
                    over.append(write)
            with self._lock:
                for write in over:
                    del self._since[write]
                if not self._since:
                    return


_LONG = 96  # Versions, some three for an action. A shorter log is as quick to load whole.
_MOST_VERSIONS = 100_000  # Of all the logs that are kept. A version takes about 500 bytes.
_MOST_LOGS = 16


class RecentLogs:
    """The long runs that this process last worked on, so that it reads only their news."""

    def __init__(self) -> None:
        self._kept: dict[str, Loaded] = {}

    def keep(self, loaded: Loaded) -> None:
        log = loaded.log
        if log.version >= _LONG and log.state not in FINAL and loaded.lag is Lag.NONE:
            loaded.lag, self._kept[log.id] = Lag.NEWS, loaded
            newest_first = [each.log for each in reversed(list(self._kept.values()))]
            sizes = accumulate(each.version for each in newest_first)
            for place, (older, size) in enumerate(zip(newest_first, sizes, strict=True)):
                if place and (size > _MOST_VERSIONS or place >= _MOST_LOGS):
                    self._kept.pop(older.id, None)

    def take(self, run_id: str) -> Loaded | None:
        """The taker has it alone."""
        return self._kept.pop(run_id, None)
