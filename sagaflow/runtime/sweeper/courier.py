"""Delivers one sink's alerts, at least once each, and never gives up."""

import logging

from sagaflow.core.errors import MissingKey
from sagaflow.core.text.printing import printable
from sagaflow.core.text.times import span
from sagaflow.core.values.encryption import Keys
from sagaflow.runtime.alerts.notice import LONGEST_PAUSE, Notice, Sink, Undelivered
from sagaflow.runtime.sweeper.periodic import Duty
from sagaflow.store import encrypted
from sagaflow.store.deliveries import Delivery, Mailbox

logger = logging.getLogger("sagaflow.sweeper")


class Courier:
    """The sweeper's duties toward one sink."""

    def __init__(self, mailbox: Mailbox, keys: Keys, sink: Sink) -> None:
        self._keys = keys
        self._mailbox = mailbox
        self._sink = sink
        self._fresh = True
        self.duties = [Duty(self.attend, every=5), Duty(self.deliver, every=0.4, full=1)]

    def attend(self) -> None:
        self._mailbox.attend()
        if self._fresh:  # A restart often brings the corrected URL.
            self._mailbox.hurry()
            self._fresh = False

    def deliver(self) -> int:
        """A crash after the call leaves the row held for a while, and then it is sent again."""
        if self._mailbox.gather():  # A message that went now would have a part of the count.
            return 1
        if (delivery := self._mailbox.take()) is None:
            return 0
        data = {**delivery.data, "dead_letter": delivery.dead_letter}
        summary = data.pop("summary", None)
        try:
            data["detail"] = encrypted.alert_detail(self._keys, data)
        except MissingKey:  # An alert must go out all the same.
            data["detail"] = summary
        ids, now = (delivery.uid, delivery.incident), delivery.taken_at
        storm = delivery.storm if delivery.storm and delivery.storm.total > 1 else None
        try:
            self._sink(Notice(*ids, delivery.type, delivery.created_at, data, now, storm))
        except Undelivered as failure:
            self._postpone(delivery, failure)
            return 0
        self._mailbox.complete(delivery)
        self._end_rest(delivery)
        return 1

    def _end_rest(self, delivery: Delivery) -> None:
        if delivery.sink_failures:
            self._mailbox.end_rest(delivery.sink_failures)

    def _postpone(self, delivery: Delivery, failure: Undelivered) -> None:
        asked = failure.retry_after
        pause = max(asked, min(2 ** min(delivery.attempt - 1, 10), LONGEST_PAUSE))
        if failure.for_content:
            self._end_rest(delivery)
        else:
            pause = max(pause, self._mailbox.rest(delivery.sink_failures, asked, delivery.alert_id))
        self._mailbox.postpone(delivery, pause, str(failure))
        run_id = delivery.data["run_id"]
        subject = f"run {run_id}" if run_id else delivery.data.get("provider", "no run")
        logger.warning(
            "The %s sink did not take %s of %s: %s. Trying again in %s.",
            *(self._mailbox.sink, delivery.type, printable(subject), failure, span(pause)),
            extra={"run_id": run_id or None, "step": delivery.data["action"]},
        )
