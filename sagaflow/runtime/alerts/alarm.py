"""Sends `database.error` straight to the sinks: the alert tables may be what is broken."""

import logging
import threading
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime
from time import monotonic
from uuid import NAMESPACE_URL, uuid5

from celery import Celery

from sagaflow.core.commands import command
from sagaflow.core.errors import DatabaseRefused, SagaflowError, SchemaError
from sagaflow.core.text import printable, span
from sagaflow.runtime.alerts.notice import Notice, Sink, Undelivered
from sagaflow.runtime.alerts.sinks import configured_sinks
from sagaflow.settings import Settings
from sagaflow.store.database import Database

logger = logging.getLogger("sagaflow")

DATABASE_ERROR = "database.error"
_OVER_AFTER = 900  # A fault that comes back sooner is still the same one.
_LONGEST_PAUSE = 600
_MOST_OWED = 1000


class Alarm:
    """One for each process. It opens nothing until it is sounded."""

    def __init__(self, celery: Celery, settings: Settings) -> None:
        self._place = Database(settings.database_url.get_secret_value()).place
        self._closed = threading.Event()
        self._lines = [
            _Line(name, sink, self._closed)
            for name, sink in configured_sinks(celery, settings).items()
        ]
        self._last_seen: dict[str, float] = {}
        self._lock = threading.Lock()

    def sound(
        self,
        error: SagaflowError,
        what: str,
        *,
        run_id: str = "",
        saga: str = "",
        action: str | None = None,
    ) -> None:
        """Logs and alerts once for each run and cause, however often it is called. Never waits.

        `what` is the consequence, in our own words: "its log cannot be written".
        """
        reason = "refused" if isinstance(error, DatabaseRefused | SchemaError) else "unavailable"
        # An outage is told in many different words.
        fault = f"{self._place} {run_id} {error if reason == 'refused' else reason}"
        if not self._is_news(fault):
            return
        detail = f"{what}. {error}"
        about = f"run {printable(run_id)}: " if run_id else ""
        extra = {"run_id": run_id, "step": action} if run_id else {}
        logger.error("%s: %s%s", DATABASE_ERROR, about, detail, extra=extra)
        data = {
            "run_id": run_id,
            "saga": saga,
            "action": action,
            "reason": reason,
            "detail": detail,
            "commands": [command("show", run_id) if run_id else "sagaflow check"],
            "dead_letter": None,
        }
        # Other processes meet the same fault, and give it the same ids with no table to agree in.
        now = datetime.now(UTC)
        incident = uuid5(NAMESPACE_URL, fault)
        id = uuid5(incident, str(now.timestamp() // _OVER_AFTER))
        kind = Notice if run_id else _AboutNoRun
        for line in self._lines:
            line.send(kind(str(id), str(incident), DATABASE_ERROR, now, data, now))

    def close(self) -> None:
        """Stops trying the sinks that have not taken theirs."""
        self._closed.set()

    def _is_news(self, fault: str) -> bool:
        with self._lock:
            now, seen = monotonic(), self._last_seen
            while seen and now - seen[oldest := next(iter(seen))] > _OVER_AFTER:
                del seen[oldest]
            news = seen.pop(fault, None) is None
            seen[fault] = now
            return news


class _AboutNoRun(Notice):
    @property
    def headline(self) -> str:
        return self.type


class _Line:
    """What one sink is owed, and a thread for as long as that is anything."""

    def __init__(self, name: str, sink: Sink, closed: threading.Event) -> None:
        self._name = name
        self._sink = sink
        self._closed = closed
        self._owed: deque[Notice] = deque()
        self._lock = threading.Lock()

    def send(self, notice: Notice) -> None:
        with self._lock:
            if not self._owed:
                threading.Thread(target=self._drain, name="sagaflow-alarm", daemon=True).start()
            if len(self._owed) < _MOST_OWED:
                self._owed.append(notice)

    def _drain(self) -> None:
        with self._lock:
            notice = self._owed[0]
        while self._deliver(notice):
            with self._lock:
                self._owed.popleft()
                if not self._owed:
                    return
                notice = self._owed[0]

    def _deliver(self, notice: Notice) -> bool:
        pause = 1.0
        while True:
            try:
                self._sink(replace(notice, sent_at=datetime.now(UTC)))
                return True
            except Undelivered as failure:
                pause = min(max(pause, failure.retry_after), _LONGEST_PAUSE)
                logger.warning(
                    "The %s sink did not take %s: %s. Trying again in %s.",
                    *(self._name, notice.type, failure, span(pause)),
                )
            if self._closed.wait(pause):
                return False
            pause *= 2
