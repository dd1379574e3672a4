"""DBOS at the best settings found for it. With "work CONCURRENCY" it is a worker."""

import os
import sys
import threading

import sqlalchemy
from dbos import DBOS, DBOSClient

from benchmarks.apps.workload import DATABASE_URL, enqueue, work

URL = DATABASE_URL.replace("://", "+psycopg://", 1)
TUNING = {"pool_pre_ping": False, "connect_args": {"prepare_threshold": 1}}


@DBOS.step()
def step(number: int) -> int:
    return work(number)


@DBOS.workflow(name="steps_4")
def steps_4(number: int) -> int:
    return step(step(step(step(number))))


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


if __name__ == "__main__":
    if sys.argv[1] == "work":
        serve(int(sys.argv[2]))
    client = DBOSClient(system_database_engine=sqlalchemy.create_engine(URL, **TUNING))
    enqueue(lambda saga, n: client.enqueue({"queue_name": "bench", "workflow_name": saga}, n))
    client.destroy()
