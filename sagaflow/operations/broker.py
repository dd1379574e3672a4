"""Whether the broker would take a wake-up."""

from functools import partial

import kombu

from sagaflow.runtime.broker import broker_internals, brokers, celery_internals
from sagaflow.runtime.broker.connection_errors import refusal
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.wakeups.routes import task_name


def verdict(engine: Engine) -> tuple[bool, str]:
    """A server of a failover list may be away or a replica. One that refuses may have workers."""
    servers = brokers.Brokers.of(engine.celery, confirm_publish=True)
    rehearse = partial(_rehearse, engine)
    failures = {}
    for index in range(len(servers.urls)):
        try:
            servers.on(index, rehearse)
        except Exception as error:
            failures[index] = error
        servers.close()
    if not failures:
        return True, "It takes wake-ups."
    causes = servers.describe(failures)
    if len(failures) == len(servers.urls) or any(map(refusal, failures.values())):
        return False, f"It would not take a wake-up: {causes}. Check it, and broker_url."
    return True, f"It takes wake-ups, though not on every URL. {causes}."


def _rehearse(engine: Engine, connection: kombu.Connection) -> None:
    celery = engine.celery
    owners = [action.runs_with for action in engine.catalog.actions.values()]
    names = {
        celery_internals.queue_of(celery, task_name(each.role, each.name), each.queue)
        for each in owners
    }
    known = celery.amqp.Queues(list(celery.amqp.queues.values()))  # Looking one up adds it.
    queues = [known[name] for name in sorted(names or {celery.conf.task_default_queue})]
    broker_internals.rehearse(connection, queues, brokers.TIMEOUT)
