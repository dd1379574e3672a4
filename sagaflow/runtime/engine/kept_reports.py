"""Keeps reports that PostgreSQL has refused, so that neither they nor their worker are lost."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sagaflow.core.errors import SagaflowError

_MOST = 1000
_LONGEST_PAUSE = 30
_GIVE_UP_AFTER = 86400


class KeptReports:
    """Refused reports, which a thread tries again. One never written leaves doubt."""

    def __init__(self) -> None:
        self._since: dict[Callable[[], object], float] = {}
        self._lock = threading.Lock()

    def keep(self, write: Callable[[], object]) -> None:
        with self._lock:
            if not self._since:
                threading.Thread(target=self._retry, name="sagaflow-reports", daemon=True).start()
            if len(self._since) < _MOST:
                self._since[write] = time.monotonic()

    def _retry(self) -> None:
        pause = 1.0
        while True:
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            over = []
            for write, since in self._since.copy().items():
                if time.monotonic() - since > _GIVE_UP_AFTER:
                    over.append(write)
                    continue
                with suppress(SagaflowError):  # It has been alerted.
                    write()
                    over.append(write)
            with self._lock:
                for write in over:
                    del self._since[write]
                if not self._since:
                    return
