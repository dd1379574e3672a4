"""Steps whose first attempt pays from a process or a thread, and leaves it running."""

import asyncio
import ctypes
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass
from functools import cache, partial
from os import system
from pathlib import Path

from anyio import to_thread

from sagaflow import Rejected
from sagaflow.runtime.calls import timeouts
from tests.apps.shop.app import QUICKLY, celery, provider, sagas
from tests.support import slow_tool

__all__ = ["celery", "sagas"]

if "TEST_THREAD_PATIENCE" in os.environ:
    timeouts._FOR_DAEMONS = timeouts._FOR_THREADS = float(os.environ["TEST_THREAD_PATIENCE"])

shared_threads = ThreadPoolExecutor(4)


@cache
def shared_processes():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Payment:
    def __init__(self, run_id, key):
        self.arguments = (os.environ["TEST_PROVIDER_PORT"], run_id, key)
        self.argv = [sys.executable, "-I", "-S", slow_tool.__file__, *self.arguments]
        self.command = shlex.join(self.argv)


def pipeline(payment):
    subprocess.run(f"{payment.command} | cat", shell=True)


def own_timeout(payment):
    subprocess.run(f"{payment.command} | cat", shell=True, timeout=1)


def left_behind(payment):
    subprocess.Popen(payment.argv)


def daemonized(payment):
    subprocess.run(["setsid", "--fork", "env", "-i", *payment.argv], check=True)


def through_system(payment):
    assert system(f"{payment.command} & exit 3") == 3 << 8


def spawned(payment):
    os.posix_spawn(sys.executable, payment.argv, {})


def forked_twice(payment):
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            os.execv(sys.executable, payment.argv)
        os._exit(0)


def waited_for_on_exit(payment):
    with subprocess.Popen(payment.argv) as tool:
        tool.wait()


def from_a_thread(payment):
    shared_threads.submit(pipeline, payment)


def while_starting_more(payment):
    """Its other tools are slow to start, so the attempt fails while one of them is starting."""
    left_behind(payment)
    shared_threads.submit(subprocess.run, ["true"], preexec_fn=partial(time.sleep, 30))


def in_a_process(method):
    def start(payment):
        context = multiprocessing.get_context(method)
        context.Process(target=slow_tool.pay, args=payment.arguments).start()

    return start


def stuck_in_c(payment):
    daemonized(payment)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.PyDLL(None).sleep(600)


async def awaited(payment):
    tool = await asyncio.create_subprocess_shell(f"{payment.command} | cat")
    await tool.wait()


def in_a_thread(daemon):
    def start(payment):
        thread = threading.Thread(target=slow_tool.pay, args=payment.arguments, daemon=daemon)
        thread.start()
        thread.join(0.5)

    return start


def joined(payment):
    thread = threading.Thread(target=slow_tool.pay, args=payment.arguments)
    thread.start()
    thread.join()


async def through_anyio(payment):
    """On a thread that anyio had before this attempt, and with nobody left to wait for it."""
    await asyncio.create_task(to_thread.run_sync(int), context=Context())
    await to_thread.run_sync(slow_tool.pay, *payment.arguments, abandon_on_cancel=True)


def calling_back(run_in_a_thread):
    """The job pays, and then needs the event loop of an action that has timed out."""

    async def start(payment):
        loop = asyncio.get_running_loop()

        def job():
            slow_tool.pay(*payment.arguments)
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()

        await run_in_a_thread(job)

    return start


def in_a_greenlet(payment):
    import gevent

    gevent.spawn(slow_tool.pay, *payment.arguments)


WAYS = {
    **{
        way.__name__: way
        for way in (
            *(pipeline, own_timeout, left_behind, daemonized, through_system, spawned),
            *(forked_twice, waited_for_on_exit, from_a_thread, stuck_in_c, awaited),
            *(joined, through_anyio, in_a_greenlet, while_starting_more),
        )
    },
    **{method: in_a_process(method) for method in ("fork", "spawn", "forkserver")},
    "asyncio_calling_back": calling_back(asyncio.to_thread),
    "anyio_calling_back": calling_back(partial(to_thread.run_sync, abandon_on_cancel=True)),
    "thread": in_a_thread(daemon=False),
    "daemon": in_a_thread(daemon=True),
    "job": lambda payment: shared_threads.submit(slow_tool.pay, *payment.arguments),
    "process_job": lambda payment: shared_processes().submit(slow_tool.pay, *payment.arguments),
}


def attempt_to_pay(ctx):
    if ctx.attempt > 1:
        return provider.call(ctx, "pay")
    if asyncio.iscoroutine(started := WAYS[ctx.input](Payment(ctx.run_id, ctx.key))):
        return started
    provider.call(ctx, "give_up")  # The test holds this until the payment is under way.
    raise ConnectionError


def declare(name, timeout):
    options = {"idempotent": False, "irreversible": True, "timeout": timeout, "settle": 1}
    options["hold_for"] = 0  # A test fails many attempts at once, and means no outage by it.

    @sagas.step(name=name, **options, **QUICKLY)
    def pay(ctx):
        return attempt_to_pay(ctx)

    @pay.verify
    def was_paid(ctx):
        return provider.verify(ctx, "pay")

    return sagas.saga(name, pay)


hasty, patient = declare("hasty", timeout=2), declare("patient", timeout=30)


@sagas.step(idempotent=True, harmless=True)
def launch(ctx) -> None:
    left_behind(Payment(ctx.run_id, ctx.key))


@sagas.step(idempotent=False, irreversible=True)
def use_tool(ctx) -> None:
    subprocess.run(Payment(ctx.run_id, ctx.key).argv, check=True)


@sagas.step(idempotent=True, irreversible=True, settle=0, **QUICKLY)
def use_sdk(ctx) -> None:
    """Its client starts a thread that never ends."""
    threading.Thread(target=time.sleep, args=(3600,), daemon=ctx.input).start()
    provider.call(ctx, "use_sdk")


@sagas.step(idempotent=True, harmless=True)
def refuse(ctx) -> None:
    daemonized(Payment(ctx.run_id, ctx.key))
    provider.call(ctx, "give_up")
    raise Rejected("no")


@dataclass(frozen=True)
class Declined(Exception):
    """Its traceback cannot be assigned, as `contextmanager` would."""


@sagas.step(idempotent=False, irreversible=True, rejected_on=Declined)
async def decline_in_a_job(ctx) -> None:
    def decline():
        raise Declined

    await (to_thread.run_sync if ctx.input == "anyio" else asyncio.to_thread)(decline)


@celery.task(name="tools.run_tool", shared=False)
def run_tool(run_id, done):
    """A task of the host's own."""
    subprocess.run(Payment(run_id, "host").argv, check=True)
    Path(done).touch()


launching = sagas.saga("launching", launch)
using_tool = sagas.saga("using_tool", use_tool)
using_sdk = sagas.saga("using_sdk", use_sdk)
declining = sagas.saga("declining", decline_in_a_job)
refusing = sagas.saga("refusing", refuse)
