"""Which task and which queue each action goes to."""

from typing import Any, NamedTuple

from celery import Celery
from celery.exceptions import QueueNotFound
from celery.utils.time import rate

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import ConfigurationError
from sagaflow.core.log.log import Log, Ref
from sagaflow.core.log.plan import Plan, name_of
from sagaflow.core.log.states import Role
from sagaflow.core.rules.verdict import Work
from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.wakeups.publisher import COORDINATE
from sagaflow.settings import Settings


class Route(NamedTuple):
    queue: str
    # The coordinator, which runs the action in-process, unless it needs a message of its own.
    task: str = COORDINATE
    # How long its message may sit in a worker, behind a rate limit, while probes overtake it.
    held_for: float = 0


def task_name(role: Role, name: str) -> str:
    return f"sagaflow.{role}.{name}"


class Routes:
    def __init__(self, celery: Celery, catalog: Catalog, settings: Settings) -> None:
        self._celery = celery
        self._catalog = catalog
        self._settings = settings
        self._known: dict[str, Route] = {}

    def of(self, plan: Plan, ref: Ref) -> Route:
        if action := self._catalog.action(ref):
            return self._of_action(action)
        name = name_of(ref.step)
        return Route(plan.queues.get(name) or self._queue_of(task_name(Role.STEP, name)))

    def of_work(self, log: Log, work: Work) -> Route:
        tried = log.attempts_of(work.ref)
        if tried and self._catalog.action(work.ref) is None:
            return Route(tried[-1].queue)
        if work.kind is not None:
            return self.of(log.plan, work.ref)
        # Any worker can end a pause or pass a lock. To go on after settling takes the action.
        return Route(self.of(log.plan, work.ref).queue if tried else log.queue)

    def check(self) -> None:
        """Finds a routing mistake now, and not between an effect and its report."""
        if len(self._known) < len(self._catalog.actions):
            for action in list(self._catalog.actions.values()):
                self._of_action(action)

    def _of_action(self, action: Action[Any, Any]) -> Route:
        if action.name not in self._known:
            name = task_name(action.role, action.name)
            owner = action.runs_with
            queue = self._queue_of(task_name(owner.role, owner.name), owner.queue)
            if queue == self._settings.alert_queue:
                raise ConfigurationError(
                    f"alert_queue is {queue!r}, which {action.name} runs on, so workers would "
                    "drop the alerts. Name a queue that no worker reads."
                )
            if per_second := rate(self._celery.tasks[name].rate_limit):
                route = Route(queue, name, held_for=10 + 20 / per_second)
            else:
                route = Route(queue, COORDINATE if self._settings.inline else name)
            self._known[action.name] = route
        return self._known[action.name]

    def _queue_of(self, name: str, queue: str | None = None) -> str:
        try:
            return celery_internals.queue_of(self._celery, name, queue)
        except QueueNotFound as error:
            raise ConfigurationError(
                f"Task {name} cannot be routed: {error.args[0]}. Add that queue to task_queues."
            ) from error
