"""A Restate service for granian to serve. As a program, it is a client of the server's ingress."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import restate

from benchmarks.apps.workload import take_orders, work_async

INGRESS = os.environ["BENCH_RESTATE_INGRESS"]
_SENDERS = 16
_FIRST_SECONDS, _SECONDS_EACH = 0.5, 0.001  # How long a backlog may take to send.

service = restate.Service("bench")


@service.handler()
async def async_4(ctx: restate.Context, number: int) -> int:
    result = number
    for step in ("step_1", "step_2", "step_3", "step_4"):
        result = await ctx.run_typed(step, work_async, number=result)
    if result != number:
        raise restate.TerminalError(f"expected {number}, got {result}")
    return result


app = restate.app([service])


def send(connection: HTTPConnection, saga: str, number: int, query: str = "") -> None:
    headers = {"content-type": "application/json"}
    connection.request("POST", f"/bench/{saga}/send{query}", str(number).encode(), headers)
    response = connection.getresponse()
    body = response.read()
    if response.status != 202:
        raise RuntimeError(f"Restate answered {response.status}: {body!r}")


def hold(saga: str, count: int) -> Callable[[], object]:
    """Each is delayed until the same moment, which has come when this returns."""
    due = time.time() + _FIRST_SECONDS + _SECONDS_EACH * count

    def send_share(first: int) -> None:
        with closing(HTTPConnection(INGRESS)) as connection:
            for number in range(first, count, _SENDERS):
                delay = max(1, round(1000 * (due - time.time())))
                send(connection, saga, number, f"?delay={delay}ms")

    with ThreadPoolExecutor(_SENDERS) as pool:
        list(pool.map(send_share, range(_SENDERS)))
    if time.time() > due:
        raise RuntimeError("The backlog was due before all of it was sent: raise _SECONDS_EACH.")
    time.sleep(max(0, due - time.time()))
    return lambda: None  # Its timers do it.


if __name__ == "__main__":
    ingress = HTTPConnection(INGRESS)
    take_orders(lambda saga, number: send(ingress, saga, number), hold)
