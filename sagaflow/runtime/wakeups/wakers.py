"""How wake-ups reach a worker: through the broker, or by running one in the calling process."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any

from celery import Celery

from sagaflow.core.changes.wakeups import COORDINATE, DELIVER, Message
from sagaflow.core.declare.catalog import Catalog
from sagaflow.runtime.wakeups.publisher import BACKLOG, Publisher
from sagaflow.runtime.wakeups.routes import AttemptFailed
from sagaflow.store import providers, runs
from sagaflow.store.db import fibers
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.store.store import Store

# The runs that this thread is at work on, each with the messages that have come for it since.
# An app itself is among them while its events are delivered.
_in_hand: ContextVar[Mapping[object, deque[Message]]] = ContextVar("sagaflow_in_hand")
_ALL = 2**30
# A process is in a rush once its starts are this many ahead of so many a second.
_RUSH, _RUSH_RATE = 50, 100
OffLoop = Callable[[Callable[[], None]], None]


class Waker:
    """Sends wake-ups through the broker. Whatever it does not send, a sweeper will."""

    backlog: int | None = BACKLOG
    has_sweeper = True

    def __init__(self, celery: Celery) -> None:
        self._celery = celery
        self._publisher = PerProcess(partial(Publisher, celery))
        self._rush = self._started_at = 0.0

    def backlog_for_a_start(self, joined: CallerTransaction | None) -> int | None:
        """With this many wake-ups waiting, a start leaves its own to the sweeper. None is never."""
        if not self.will_send(joined):
            return 0
        if self.backlog is None:
            return None
        # In a rush it always does: a message costs more than a start, and the sweeper groups them.
        now = monotonic()
        level = max(self._rush - (now - self._started_at) * _RUSH_RATE, 0) + 1
        self._rush, self._started_at = min(level, 1.2 * _RUSH), now
        return 0 if level > _RUSH else self.backlog

    def will_send(self, joined: CallerTransaction | None) -> bool:
        return self._publisher.get().available and (joined is None or joined.announces_commit)

    def send(self, messages: Sequence[Message], joined: CallerTransaction | None = None) -> None:
        """Once `joined` has committed."""
        if messages and joined:
            joined.after_commit(partial(self.send, messages))
        else:
            for message in messages:
                self._send(message)

    def leave_to_sweeper(
        self, joined: CallerTransaction | None, started: Mapping[str, str] = {}
    ) -> None:
        """Hears of stored events, and of runs that were started unsent, each with its queue."""

    def hurry(self, run_id: str, reached: Callable[[], bool] = bool) -> None:
        """Hears that the caller is waiting for a run to end, or until `reached`."""

    def close(self) -> None:
        self._publisher.get().close()

    def _send(self, message: Message) -> None:
        fibers.off_loop(partial(self._publisher.get().send, message))


class EagerWaker(Waker):
    """What `task_always_eager` means: the calling process is the workers and the sweeper.

    Messages follow the same routes as in production, only at once.
    """

    backlog = None
    has_sweeper = False

    def __init__(
        self, celery: Celery, catalog: Catalog, store: Store, off_event_loop: OffLoop
    ) -> None:
        super().__init__(celery)
        self._catalog = catalog
        self._database, self._keys = store.database, store.keys
        self._off_event_loop = off_event_loop

    def leave_to_sweeper(
        self, joined: CallerTransaction | None, started: Mapping[str, str] = {}
    ) -> None:
        if self.will_send(joined):
            wake_ups = [Message(COORDINATE, *each) for each in started.items()]
            self.send(wake_ups or [Message(DELIVER, "", "")], joined)

    def hurry(self, run_id: str, reached: Callable[[], bool] = bool) -> None:
        log = runs.load(self._database, self._keys, run_id).log
        if log.holds and providers.release_held(self._database, _ALL, 0).released:
            log = runs.load(self._database, self._keys, run_id).log
        self.send([Message(COORDINATE, run_id, queue) for queue in log.wakes or [log.queue]])

    def _send(self, message: Message) -> None:
        # A run's own wake-ups wait, as on a worker: its claim must be called before its lease ends.
        if (waiting := _in_hand.get({}).get((self._celery, message.subject))) is not None:
            waiting.append(message)
        else:
            self._off_event_loop(partial(self._work_on, message))

    def _work_on(self, message: Message) -> None:
        waiting = deque([message] if message.task != DELIVER else [])  # Events come last.
        run = self._celery, message.subject  # Another app may have one with the same id.
        token = _in_hand.set(in_hand := {**_in_hand.get({}), run: waiting})
        try:
            while waiting:
                apply(self._celery, waiting.popleft())
        finally:
            del in_hand[run]  # Also for any copy of this context.
            _in_hand.reset(token)
        deliver_events(self._celery, self._catalog)


def apply(celery: Celery, message: Message) -> Any:
    """Runs a message's task in this thread."""
    with suppress(AttemptFailed):
        arguments = message.subject, message.queue, *([message.more] if message.more else [])
        return celery.tasks[message.task].apply(arguments, throw=True).result


def deliver_events(celery: Celery, catalog: Catalog) -> None:
    """Starts the runs of all waiting events in this thread, and of those that they publish."""
    if catalog.subscriptions and celery not in _in_hand.get({}):
        token = _in_hand.set({**_in_hand.get({}), celery: deque()})
        try:
            while sum(apply(celery, Message(DELIVER, saga, "")) for saga in catalog.subscriptions):
                pass
        finally:
            _in_hand.reset(token)
