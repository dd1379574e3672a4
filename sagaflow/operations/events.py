"""What an operator does with events."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from typing import get_args

from sagaflow.core.errors import Refused, SagaflowError
from sagaflow.core.text.times import clock_time
from sagaflow.core.values.envelope import Subscription
from sagaflow.runtime.broker.connection_errors import explain
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events import repair
from sagaflow.runtime.events.relay import open_transport
from sagaflow.runtime.events.subscriptions import queues_of, subscribers
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import feeds, inbox, outbox, pruning

REASONS = get_args(repair.Reason)


class Events:
    """The events that an engine has published and received, and its subscriptions."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._database = engine, engine.database
        self._has_transport = engine.settings.event_url is not None

    def replay(self, since: datetime | timedelta, event: str | None, *, dry_run: bool) -> int:
        """Queues them for every subscriber, a batch a commit. Returns how many."""
        self._engine.store.require_schema()
        until, count = outbox.now(self._database), 0
        after = outbox.Position(until - since if isinstance(since, timedelta) else since)
        while page := outbox.page(self._database, after, until, event, BATCH):
            if not dry_run:
                ids, known = [each.id for each in page], subscribers(self._engine)
                outbox.replay(self._database, ids, relay=self._has_transport, known=known)
            after, count = page[-1], count + len(page)
        return count

    def body(self, run_id: str) -> bytes:
        """Of the event that became this run's dead letter."""
        if (found := inbox.bad_body(self._database, self._engine.keys, run_id)) is None:
            raise Refused(f"Run {run_id!r} holds no event. Take the id from `sagaflow dlq list`.")
        return found

    def prune(self, older_than: timedelta) -> int:
        count = 0
        while pruned := outbox.prune_batch(self._database, self._engine.keys, older_than, BATCH):
            count += pruned
        inbox.prune_bad(self._database)
        pruning.forget_tags(self._database, BATCH)
        return count

    def subscribed(self, saga: str | None, event: str | None) -> list[Subscription]:
        """The recorded subscriptions, or those of one saga or event. There is at least one."""
        self._engine.store.require_schema()
        known = sorted(each.subscription for each in inbox.subscriptions(self._database))
        found = [s for s in known if saga in (None, s.saga) and event in (None, s.event)]
        if not found:
            listed = ", ".join(map(" ".join, known)) or "none"
            raise Refused(f"There is no such subscription. There are: {listed}.")
        return found

    def troubles(
        self, source: str, subscriptions: Sequence[Subscription], reason: str | None
    ) -> list[repair.Trouble]:
        """Those that `skip` can end. There is at least one."""
        found = [
            trouble
            for feed in self._feeds_of(source)
            if Subscription(feed.saga, feed.event) in subscriptions
            for trouble in repair.troubles(feed, 0)
            if reason in (None, trouble.reason)
        ]
        if not found:
            raise Refused(
                f"There is no such trouble with {source!r}. A gap or a silence counts after "
                f"{repair.PATIENCE} s, and `sagaflow check events` lists them."
            )
        return found

    def skip(self, troubles: Sequence[repair.Trouble]) -> int:
        """Ends these and no others. Returns how many events had waited behind their gaps."""
        moved = 0
        for trouble in troubles:
            if trouble.reason == "gone":
                feeds.accept_loss(self._database, trouble.feed)
            elif trouble.reason == "silent":
                feeds.accept_silence(self._database, trouble.feed)
            else:
                moved += feeds.skip(self._database, trouble.feed, repair.PATIENCE)
        return moved

    def cutoff(self, source: str | None, until: datetime | timedelta) -> datetime:
        """The time for `skip_until`, if it and the source will do."""
        if source is not None:
            self._feeds_of(source, " Leave out the source to skip for all, known or not.")
        now = outbox.now(self._database)
        at = now - until if isinstance(until, timedelta) else until
        if at > now:
            raise Refused(
                f"{clock_time(at.timestamp())} is in the future. Give an earlier time, or `now`."
            )
        return at

    def skip_until(
        self, source: str | None, subscriptions: Sequence[Subscription], until: datetime
    ) -> int:
        """Nothing sent by then is asked for. Returns how many events had waited behind it."""
        return sum(feeds.skip_until(self._database, each, source, until) for each in subscriptions)

    def _feeds_of(self, source: str, hint: str = "") -> list[feeds.Feed]:
        known = feeds.every(self._database)
        if not (its := [feed for feed in known if feed.source == source]):
            sources = ", ".join(dict.fromkeys(feed.source for feed in known)) or "none"
            raise Refused(f"Nothing has come from a source {source!r}. There are: {sources}.{hint}")
        return its

    def detach(self) -> int:
        """Forgets the transport, and returns how many events it never got."""
        if self._has_transport:
            raise Refused("event_url is still set. Deploy its removal first.")
        for feed in feeds.every(self._database):  # What they wait for can no longer come.
            feeds.skip(self._database, feed, 0)
        return outbox.forget_transport(self._database)

    def unsubscribe(self, saga: str, event: str) -> int:
        """Returns how many events that waited in the database were dropped."""
        subscription = Subscription(saga, event)
        if subscription in queues_of(self._engine):
            raise Refused(f"Saga {saga!r} still has on={event!r}. Deploy its removal first.")
        dropped = inbox.unsubscribe(self._database, subscription)
        if dropped is None:
            known = ", ".join(" ".join(s.subscription) for s in inbox.statuses(self._database))
            raise Refused(
                f"Saga {saga!r} is not subscribed to {event!r}. There are: {known or 'none'}."
            )
        if self._has_transport:
            with closing(open_transport(self._engine.settings)) as transport:
                try:
                    transport.remove(subscription)
                except Exception as error:
                    raise SagaflowError(
                        "Unsubscribed, but the transport's queue is still there "
                        f"({explain(error)}). "
                        f"Delete {transport.name_of(subscription)!r} on the broker."
                    ) from None
        return dropped
