"""The script that imports sagaflow's dependencies once, and forks each `WarmPython` from there.

It answers one line of JSON with another. When its input ends, it kills whatever is left. It
imports neither sagaflow nor an app, so no two programs share any state of theirs.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys
from contextlib import suppress

LIBRARIES = [
    "anyio._backends._asyncio",
    "celery.bin.celery",
    "celery.apps.worker",
    "celery.concurrency.prefork",
    "celery.worker.consumer",
    "kombu.transport.redis",
    "psycopg",
    "pydantic_settings",
    "sqlalchemy.dialects.postgresql.psycopg",
    "sqlalchemy.orm",
]


def serve():
    """Returns only in a child, with the description of its program."""
    children = set()
    try:
        while line := sys.stdin.readline():
            match json.loads(line):
                case ["start", program]:
                    if (answer := os.fork()) == 0:
                        children.clear()
                        return program
                    os.setpgid(answer, answer)
                    children.add(answer)
                case ["poll", pid]:
                    answer = poll(pid)
                case ["stop", pid]:
                    children.remove(pid)
                    answer = stop(pid)
            print(json.dumps(answer), flush=True)
    finally:
        for pid in children:
            stop(pid)
    sys.exit()


def poll(pid):
    """Leaves the zombie, so that no stranger gets the group's id before `stop`."""
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return ended and (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)


def stop(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def become(module, arguments, env, cwd, log):
    """Does what `python -m` would."""
    os.setpgid(0, 0)
    with open(os.devnull) as nothing, open(log, "ab") as output:
        for descriptor, file in enumerate([nothing, output, output]):
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.path.insert(0, os.getcwd())
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for library in LIBRARIES:
        importlib.import_module(library)
    gc.freeze()  # Or each child's collector would touch, and so copy, every page.
    become(**serve())
