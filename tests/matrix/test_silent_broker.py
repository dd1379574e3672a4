"""A worker gets past a proxy that has stopped forwarding to Redis, and a frozen Sentinel."""

import socket
import threading
from contextlib import ExitStack, suppress
from functools import partial

import pytest
from celery import Celery

from sagaflow.testing.processes import wait_until
from tests.support.provider import PATIENCE
from tests.support.redis_servers import MASTER_NAME, Node, Sentinel


class Proxy(ExitStack):
    def __init__(self, target):
        super().__init__()
        self._target, self._frozen = target, threading.Event()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze(self):
        frozen, self._frozen = self._frozen, threading.Event()
        frozen.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self.enter_context(self._listener.accept()[0])
                server = self.enter_context(socket.create_connection(("127.0.0.1", self._target)))
                for ends in ((client, server), (server, client)):
                    arguments = (*ends, self._frozen)
                    threading.Thread(target=_forward, args=arguments, daemon=True).start()


def _forward(source, sink, frozen):
    with suppress(OSError):
        while (data := source.recv(65536)) and not frozen.is_set():
            sink.sendall(data)
        if not frozen.is_set():
            sink.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_worker_leaves_its_silent_connections(deploy, private_redis, broker_url, pool):
    with Proxy(private_redis.port) as proxy, ExitStack() as stack:
        shop = deploy(broker_url=broker_url.replace(f":{private_redis.port}/", f":{proxy.port}/"))
        shop.worker(pool=pool).wait_for_sweeper()
        operator = stack.enter_context(Celery(broker=broker_url, set_as_current=False))
        ping = partial(operator.control.ping, limit=1)
        wait_until(ping, PATIENCE, "an answer to a ping")
        assert shop.finish("orders.checkout", shop.ledger()).state == "completed"

        proxy.freeze()

        assert shop.finish("orders.checkout", shop.ledger()).state == "completed"
        if pool != "gevent":  # There kombu does not check on its subscription to remote control.
            wait_until(ping, PATIENCE, "an answer to a ping")


def test_a_worker_starts_past_a_frozen_sentinel(deploy):
    with Node() as master, Sentinel(master) as first, Sentinel(master) as second:
        options = {"broker_transport_options": {"master_name": MASTER_NAME}}
        shop = deploy(broker_url=f"{first.url()};{second.url()}", celery=options)
        first.freeze()

        shop.worker(mingle=True)

        assert shop.finish("orders.checkout", shop.ledger()).state == "completed"
