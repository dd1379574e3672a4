"""Delivers one sink's alerts, at least once each, and never gives up."""

import logging

from sagaflow.core.text import printable, span
from sagaflow.runtime.alerts.notice import Notice, Sink, Undelivered
from sagaflow.runtime.duties import Duty
from sagaflow.store import deliveries
from sagaflow.store.database import Database
from sagaflow.store.deliveries import Delivery

logger = logging.getLogger("sagaflow.sweeper")

LONGEST_PAUSE = 600
# A new alert waits this long at most for a sink that has come back.
LONGEST_REST = 60


class Courier:
    def __init__(self, database: Database, name: str, sink: Sink, timeout: float) -> None:
        self._database = database
        self._name = name
        self._sink = sink
        self._hold = 2 * timeout + 5
        self._fresh = True
        self.duties = [Duty(self.attend, every=5), Duty(self.deliver, every=0.4, full=1)]

    def attend(self) -> int:
        deliveries.attend(self._database, self._name)
        if self._fresh:  # A restart often brings the corrected URL.
            deliveries.hurry(self._database, self._name)
            self._fresh = False
        return 0

    def deliver(self) -> int:
        """A crash after the call leaves the row held for a while, and then it is sent again."""
        delivery = deliveries.take(self._database, self._name, self._hold)
        if delivery is None:
            return 0
        data = {**delivery.data, "dead_letter": delivery.letter}
        notice = Notice(
            delivery.uid,
            delivery.incident,
            delivery.type,
            delivery.created_at,
            data,
            delivery.taken_at,
        )
        try:
            self._sink(notice)
        except Undelivered as failure:
            self._postpone(delivery, failure)
            return 0
        deliveries.complete(self._database, self._name, delivery)
        deliveries.end_rest(self._database, self._name, delivery)
        return 1

    def _postpone(self, delivery: Delivery, failure: Undelivered) -> None:
        asked = min(failure.retry_after, LONGEST_PAUSE)
        pause = max(asked, min(2 ** min(delivery.attempt - 1, 10), LONGEST_PAUSE))
        if failure.for_content:
            deliveries.end_rest(self._database, self._name, delivery)
        else:
            rest = deliveries.rest(self._database, self._name, delivery, asked, LONGEST_REST)
            pause = max(pause, rest)
        deliveries.postpone(self._database, self._name, delivery, pause, str(failure))
        run_id = delivery.data["run_id"]
        logger.warning(
            "The %s sink did not take %s of run %s: %s. Trying again in %s.",
            *(self._name, delivery.type, printable(run_id), failure, span(pause)),
            extra={"run_id": run_id, "step": delivery.data["action"]},
        )
