"""Sends `database.error` straight to the sinks: the alert tables may be what is broken."""

import logging
import threading
from collections import deque
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from time import monotonic
from uuid import NAMESPACE_URL, uuid5

from celery import Celery

from sagaflow.core.changes.draft import alert_data
from sagaflow.core.errors import DatabaseRefused, SagaflowError, SchemaError
from sagaflow.core.text.printing import printable
from sagaflow.core.text.times import span
from sagaflow.runtime.alerts.notice import LONGEST_PAUSE, Notice, Sink, Undelivered
from sagaflow.runtime.alerts.sinks import configured_sinks
from sagaflow.settings import Settings
from sagaflow.store.db.database import Database
from sagaflow.store.deliveries import Mailbox

logger = logging.getLogger("sagaflow")

DATABASE_ERROR = "database.error"
_OVER_AFTER = 900  # A fault that comes back sooner is still the same one.
_ASK_AGAIN_AFTER = 2
_MOST_OWED = 1000


class Alarm:
    """One process's sender of `database.error`. It opens nothing until it is sounded."""

    def __init__(self, celery: Celery, settings: Settings) -> None:
        url = settings.database_url.get_secret_value()
        self._place = Database(url).place
        self._closed = threading.Event()
        self._lines = [
            _Line(Mailbox(Database(url), name, settings.alert_timeout), sink, self._closed)
            for name, sink in configured_sinks(celery, settings).items()
        ]
        self._last_seen: dict[str, float] = {}
        self._lock = threading.Lock()

    def sound(
        self, error: SagaflowError, what: str, run_id: str = "", saga: str = "", action: str = ""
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
        extra = {"run_id": run_id, "step": action or None} if run_id else {}
        logger.error("%s: %s%s", DATABASE_ERROR, about, detail, extra=extra)
        data = alert_data(run_id, saga, action or None, reason, detail) | {"dead_letter": None}
        if not run_id:
            data["commands"] = ["sagaflow check"]
        # Other processes meet the same fault, and give it the same ids with no table to agree in.
        now = datetime.now(UTC)
        incident = uuid5(NAMESPACE_URL, fault)
        id = uuid5(incident, str(now.timestamp() // _OVER_AFTER))
        for line in self._lines:
            line.send(Notice(str(id), str(incident), DATABASE_ERROR, now, data, now))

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


class _Line:
    """What one sink is owed, and a thread for as long as that is anything."""

    def __init__(self, mailbox: Mailbox, sink: Sink, closed: threading.Event) -> None:
        self._mailbox = mailbox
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
        pause = 0.0
        while not self._closed.wait(pause):
            with self._lock:
                notice = self._owed[0]
            try:
                self._deliver(notice)
            except Undelivered as failure:
                pause = max(min(2 * pause, LONGEST_PAUSE), failure.retry_after, 1)
                logger.warning(
                    "The %s sink did not take %s: %s. Trying again in %s.",
                    *(self._mailbox.sink, notice.type, failure, span(pause)),
                )
                with self._lock:
                    self._owed.rotate(-1)  # The fault may be this one's.
            else:
                pause = 0
                with self._lock:
                    self._owed.popleft()
                    if not self._owed:
                        return

    def _deliver(self, notice: Notice) -> None:
        """Shares the sink's rest with every other process, as far as the database allows."""
        seen = self._wait_for_turn() if notice.data["reason"] == "refused" else None
        asked = None  # The pause that it wants, if the fault is the sink's.
        try:
            self._sink(replace(notice, sent_at=datetime.now(UTC)))
        except Undelivered as failure:
            asked = None if failure.for_content else failure.retry_after
            raise
        finally:
            if seen is not None:
                with suppress(SagaflowError), closing(self._mailbox.database):
                    if asked is None:
                        self._mailbox.end_rest(seen)
                    else:
                        self._mailbox.rest(seen, asked)

    def _wait_for_turn(self) -> int | None:
        with suppress(SagaflowError):
            while True:
                with closing(self._mailbox.database):  # A connection budget has none for waiting.
                    seen = self._mailbox.take_turn()
                if seen is not None or self._closed.wait(_ASK_AGAIN_AFTER):
                    return seen
        return None
