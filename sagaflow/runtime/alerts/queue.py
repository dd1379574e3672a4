"""A queue on the application's broker."""

import json
from contextlib import closing

import kombu
from celery import Celery

from sagaflow.runtime.alerts.notice import Notice, Undelivered
from sagaflow.runtime.broker.brokers import Brokers
from sagaflow.runtime.broker.connection_errors import explain


def send(celery: Celery, name: str, notice: Notice) -> None:
    if name in celery.amqp.queues:
        raise Undelivered("workers take tasks from that queue and would drop it; name another")
    # Declared as kombu's SimpleQueue does, so that one can read it.
    queue = kombu.Queue(name, kombu.Exchange(name, "direct"), routing_key=name)

    def publish(connection: kombu.Connection) -> None:
        kombu.Producer(connection, queue.exchange, name, auto_declare=False).publish(
            json.dumps(notice.body),
            content_type="application/json",
            content_encoding="utf-8",
            headers={"alert_id": notice.id},
            declare=[queue],
            delivery_mode="persistent",
            retry=False,
            confirm_timeout=5,
        )

    try:
        with closing(Brokers.of(celery, confirm_publish=True)) as brokers:
            brokers.on_any(publish)
    except Exception as error:
        raise Undelivered(explain(error)) from None
