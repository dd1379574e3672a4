"""Keeps a long run's log between its messages, so that each need read only the news."""

from time import monotonic

from sagaflow.core.log.states import FINAL
from sagaflow.store.runs import Lag, Loaded

_LONG = 96  # Versions, some three for an action. A shorter log is as quick to load whole.
_MOST = 4
_SECONDS = 5  # Less than a failover takes, after which a log in memory could be wrong.


class RecentLogs:
    """The few long runs that this process last worked on."""

    def __init__(self) -> None:
        self._kept: dict[str, Loaded] = {}

    def keep(self, loaded: Loaded) -> None:
        log = loaded.log
        if log.version >= _LONG and log.state not in FINAL and loaded.lag is Lag.NONE:
            loaded.lag = Lag.NEWS
            self._kept[log.id] = loaded
            for oldest in list(self._kept)[:-_MOST]:
                self._kept.pop(oldest, None)

    def take(self, run_id: str) -> Loaded | None:
        """The taker has it alone."""
        loaded = self._kept.pop(run_id, None)
        return loaded if loaded and monotonic() - loaded.clock.asked < _SECONDS else None
