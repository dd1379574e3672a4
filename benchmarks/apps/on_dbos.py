"""DBOS at the best settings found for it. With "work CONCURRENCY" it is a worker."""

import os
import sys
import threading
from collections.abc import Callable

import sqlalchemy
from dbos import DBOS, DBOSClient

from benchmarks.apps.workload import DATABASE_URL, take_orders, work, work_async

URL = DATABASE_URL.replace("://", "+psycopg://", 1)
TUNING = {"pool_pre_ping": False, "connect_args": {"prepare_threshold": 1}}


@DBOS.step()
def step(number: int) -> int:
    return work(number)


@DBOS.workflow(name="steps_4")
def steps_4(number: int) -> int:
    return step(step(step(step(number))))


@DBOS.step()
async def async_step(number: int) -> int:
    return await work_async(number)


@DBOS.workflow(name="async_4")
async def async_4(number: int) -> int:
    for _ in range(4):
        number = await async_step(number)
    return number


def serve(concurrency: int) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": URL,
            "db_engine_kwargs": TUNING,
            "application_version": "1",
            "executor_id": str(os.getpid()),
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    DBOS.register_queue("bench", worker_concurrency=concurrency, polling_interval_sec=0.01)
    print("ready.", flush=True)
    threading.Event().wait()


def be_client() -> None:
    engine = sqlalchemy.create_engine(URL, **TUNING)
    client = DBOSClient(system_database_engine=engine)

    def start(saga: str, number: int) -> None:
        client.enqueue({"queue_name": "bench", "workflow_name": saga}, number)

    def hold(saga: str, count: int) -> Callable[[], object]:
        transaction = engine.connect().begin()
        options = {"queue_name": "bench", "workflow_name": saga}
        for number in range(count):
            client.enqueue_in_transaction(transaction.connection, options, number)
        return transaction.commit

    take_orders(start, hold)
    client.destroy()


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        serve(int(sys.argv[2]))
    else:
        be_client()
