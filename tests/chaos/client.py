"""How an action calls the provider."""

import asyncio
import json
import os
import time
from contextlib import closing
from contextvars import ContextVar
from http.client import HTTPConnection
from uuid import UUID

import sagaflow  # The last release lacks some of its names.
from sagaflow import Applied, NotApplied, Rejected, TryAgain
from tests.chaos.contracts import TIMEOUT, WITHIN

_task_began = ContextVar("task_began")


class ProviderError(Exception):
    """An answer that does not say whether the call was applied."""


def note_task_start():
    """Call this before the engine makes its last check of the lease."""
    _task_began.set(time.monotonic())


def call(ctx, slot, undoes=None):
    # With no time left the answer is never read, unless the timeout is a constant.
    is_constant = ctx.time_left < 0.1 and UUID(ctx.key).int % 2
    timeout = TIMEOUT if is_constant else ctx.time_left
    return _answer(*post(_port(), "/call", _call(ctx, slot, undoes), timeout))


async def acall(ctx, slot, undoes=None):
    return _answer(*await _apost("/call", _call(ctx, slot, undoes)))


def verify(ctx, slot):
    return _finding(*post(_port(), "/look-up", _look_up(ctx, slot), ctx.time_left))


async def averify(ctx, slot):
    return _finding(*await _apost("/look-up", _look_up(ctx, slot)))


def _call(ctx, slot, undoes):
    return {
        "run_id": ctx.input.id,
        "slot": slot,
        "key": ctx.key,
        "attempt": ctx.attempt,
        "pid": os.getpid(),
        "undoes": undoes,
        "script": ctx.input.script.get(slot, []),
        "deadline": _deadline(ctx),
        "clock": time.time(),
        "zone": time.localtime().tm_gmtoff,
    }


def _look_up(ctx, slot):
    return {"run_id": ctx.input.id, "slot": slot, "key": ctx.key, "deadline": _deadline(ctx)}


def _finding(status, answer):
    receipt = _answer(status, answer)
    return Applied(receipt) if receipt else NotApplied()


def _deadline(ctx):
    """On the machine's monotonic clock, which is true in every process.

    Past the deadline `time_left` stays just above zero, so the first term is then "now". The
    second is earlier only if the process was held up after its task began. So a call is stale
    only after such a freeze: nothing excuses one that the engine *begins* too late.
    """
    return min(time.monotonic() + ctx.time_left, _task_began.get() + TIMEOUT)


def _port():
    return int(os.environ["CHAOS_PROVIDER_PORT"])


def _answer(status, answer):
    if status == 202:
        raise sagaflow.Pending(WITHIN, match=answer)
    if status == 410:
        raise Rejected("declined", conclusive=True)
    if status == 422:
        raise Rejected("refused")
    if status == 429:
        raise sagaflow.Unavailable() if answer == "closed" else TryAgain()
    if status != 200:
        raise ProviderError(f"HTTP {status}")
    return answer


async def _apost(path, request):
    """With no timeout of its own: the engine must cancel it."""
    body = json.dumps(request).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", _port())
    with closing(writer):
        writer.write(f"POST {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        head, _, answer = (await reader.read()).partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(answer)


def post(port, path, request, timeout):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, json.dumps(request).encode())
        # Only now: a call that is begun with no time left must still go out, to be judged.
        connection.sock.settimeout(timeout)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
