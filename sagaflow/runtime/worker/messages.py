"""Works through the runs of a coordinator's message: in which order, where, and for how long."""

import logging
import os
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from sagaflow.core.changes.wakeups import Message
from sagaflow.core.errors import DatabaseRefused, DatabaseUnavailable, SchemaError, Unreadable
from sagaflow.core.text.printing import printable
from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.calls.error_summaries import frames_of
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.log_context import logging_about
from sagaflow.runtime.wakeups.publisher import in_groups
from sagaflow.runtime.worker.in_flight import InFlight, Shutdown
from sagaflow.runtime.worker.loop import Coordinator, TasksFor
from sagaflow.runtime.worker.turns import LATE_AFTER, Turns
from sagaflow.store import runs, wakes
from sagaflow.store.runs import Loaded

logger = logging.getLogger("sagaflow")

_MOST_EXTENSIONS = 10


class Receipt:
    """One message, in the hands of one of a pool's slots."""

    def __init__(
        self,
        engine: Engine,
        message: Message,
        hostname: str,
        tasks_for: TasksFor,
        in_flight: InFlight | None,
    ) -> None:
        self._engine, self._message = engine, message
        self._worker = f"{hostname}:{os.getpid()}"
        self._tasks_for, self._in_flight = tasks_for, in_flight
        self._has_handed_over = False
        self._waited = 0.0  # How long the latest of its runs had been due.

    def work(self, turns: Turns | None, shutdown: Shutdown | None) -> None:
        began, in_flight = monotonic(), self._in_flight
        if self._message.more or in_flight or (turns and turns.behind):
            self._work_on_many(turns, shutdown)
        else:
            self.work_on(str(self._message.subject))
        if in_flight and self._has_handed_over:
            # For a while, so that Celery gives the next message to a process that has room.
            in_flight.wait_for_room(monotonic() + self._engine.runner.seconds_per_message)
        if turns:
            turns.behind = max(self._waited, monotonic() - began) > LATE_AFTER

    def work_on(self, id: str, loaded: Loaded | None = None, until: float = inf) -> bool:
        """Here, or on the shared loop. False if that had no place for it by `until`."""
        message, in_flight = self._message._replace(subject=id, more=()), self._in_flight
        coordinator = Coordinator(self._engine, message, self._worker, in_flight)
        with logging_about(id):
            if not coordinator.load(loaded):
                return True
            self._waited = coordinator.waited
            if not (in_flight and coordinator.is_for_the_shared_loop()):
                coordinator.work(self._tasks_for)
                return True
        begun = in_flight.begin(partial(self._work_apart, id, coordinator), until)
        self._has_handed_over |= begun
        return begun

    def _work_apart(self, id: str, coordinator: Coordinator) -> None:
        try:
            with logging_about(id):
                coordinator.work(self._tasks_for)
        except BaseException as error:  # Even an action's `sys.exit` must end no other run.
            _log_failure(id, error)

    def _work_on_many(self, turns: Turns | None, shutdown: Shutdown | None) -> None:
        """What is not reached in time is sent back, in groups of as many as were."""
        engine, queue = self._engine, self._message.queue
        run_ids = [str(self._message.subject), *self._message.more]
        try:
            logs = self._load_together(run_ids)
            if turns and (first := logs.get(run_ids[0])) and first.waited(queue) > LATE_AFTER:
                turns.late_message_at = monotonic()
            for _ in range(_MOST_EXTENSIONS):
                run_ids, reached = self._work_for_a_while(run_ids, logs, turns)
                run_ids = run_ids and wakes.note_sent_again(engine.database, run_ids, queue)
                is_ending = shutdown is None or shutdown.has_begun
                if is_ending or not (run_ids and reached and _is_backed_up(turns)):
                    break
            engine.waker.send(list(in_groups(run_ids, queue, reached or len(run_ids) or 1)))
        except (DatabaseRefused, DatabaseUnavailable, SchemaError) as error:
            logger.error("%d runs will be woken again. %s", len(run_ids), error)

    def _work_for_a_while(
        self, run_ids: list[str], logs: dict[str, Loaded], turns: Turns | None
    ) -> tuple[list[str], int]:
        """Any other run whose turn it is goes first. Gives what is left, and how many are not."""
        ends_at = monotonic() + self._engine.runner.seconds_per_message
        reached, taken = 0, list[str]()
        while run_ids and (not reached or monotonic() < ends_at):
            if turns and not taken:
                most = self._in_flight.next_portion() if self._in_flight else 1
                if taken := turns.take(run_ids[0], most):
                    run_ids = [*taken, *(each for each in run_ids if each not in taken)]
                    for id in taken:
                        logs.pop(id, None)
                    logs |= self._load_together(taken)
            id = run_ids[0]
            try:
                if not self.work_on(id, logs.pop(id, None), ends_at):
                    break
            except Exception as error:  # Its fault is not that of the runs behind it.
                _log_failure(id, error)
            run_ids, taken, reached = run_ids[1:], taken[1:], reached + 1
        return run_ids, reached

    def _load_together(self, run_ids: list[str]) -> dict[str, Loaded]:
        engine = self._engine
        with suppress(DatabaseRefused, Unreadable):  # Then each is read alone.
            if run_ids[1:]:
                return runs.load_many(engine.database, engine.keys, run_ids, abridged=True)
        return {}


def _is_backed_up(turns: Turns | None) -> bool:
    """Whether this process's other slots have work to come, so that none would gain by ours."""
    still_come = turns is not None and monotonic() - turns.late_message_at < LATE_AFTER
    return still_come or celery_internals.messages_wait_here()


def _log_failure(run_id: str, error: BaseException) -> None:
    failure = type(error).__name__ + frames_of(error)
    logger.error("Run %s will be woken again: %s", printable(run_id), failure)
