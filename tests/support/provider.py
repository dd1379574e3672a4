"""A scriptable HTTP provider on loopback. Its ledger is what really happened.

Any operation name is accepted. Each run has a ledger of its own, so tests can share a provider.
"""

import json
import math
import threading
import time
import uuid
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sagaflow.testing.processes import wait_until

# How long a wait may take on a busy machine before the test fails.
PATIENCE = 60


@dataclass(frozen=True)
class Call:
    operation: str
    key: str
    attempt: int
    pid: int
    worker: str
    detail: object
    at: float  # time.monotonic() on arrival


@dataclass(frozen=True)
class Effect:
    operation: str
    key: str
    id: str
    at: float


@dataclass(frozen=True)
class Reply:
    """Apply the call or not, then answer with `status`, or hang up if that is None."""

    applies: bool
    status: int | None

    def serve(self, call, apply):
        return self.status, apply() if self.applies else None


APPLY = Reply(applies=True, status=200)
APPLY_THEN_LOSE_REPLY = Reply(applies=True, status=None)
APPLY_THEN_500 = Reply(applies=True, status=500)
FAIL_WITH_500 = Reply(applies=False, status=500)
REFUSE = Reply(applies=False, status=422)  # the caller raises Rejected
BUSY = Reply(applies=False, status=429)  # the caller raises TryAgain


@dataclass(frozen=True)
class ApplyLate:
    """Apply the call `seconds` after it came, whether or not the caller still waits."""

    seconds: float

    def serve(self, call, apply):
        time.sleep(self.seconds)
        return 200, apply()


class Hold:
    """Keep a call waiting until `release()`. With `applied`, its effect stands meanwhile."""

    def __init__(self, *, applied=False):
        self._applied = applied
        self._call = None
        self._reply = APPLY
        self._released = threading.Event()

    def wait(self):
        """Return the call once it is being held."""
        wait_until(lambda: self._call, PATIENCE, "the call to reach the provider")
        return self._call

    def release(self, reply=APPLY):
        self._reply = reply
        self._released.set()

    def serve(self, call, apply):
        effect = apply() if self._applied else None
        self._call = call
        self._released.wait()
        return self._reply.serve(call, lambda: effect or apply())


class Ledger:
    """What the provider will do for one run, and what it has done."""

    def __init__(self, run_id):
        self.run_id = run_id
        self.lookups = []  # (operation, whether an effect was found)
        self._lock = threading.Lock()
        self._calls = []
        self._effects = []
        self._scripts = defaultdict(deque)
        self._windows = {}
        self._holds = []

    def script(self, operation, *replies):
        """Treat the next calls so, in order. Calls beyond the script are applied."""
        self._scripts[operation].extend(replies)

    def hold(self, operation, *, applied=False):
        """Add a `Hold` to the script and return it."""
        hold = Hold(applied=applied)
        self._holds.append(hold)
        self.script(operation, hold)
        return hold

    def remember_keys(self, operation, seconds):
        """Drop repeats of a key for only this long, instead of for ever."""
        self._windows[operation] = seconds

    def remembers(self, call):
        """Whether a repeat of this call would be dropped now."""
        window = self._windows.get(call.operation, math.inf)
        return self._find(call.operation, call.key, within=window) is not None

    @property
    def effects(self):
        """The operations that took effect, in order. A repeat that was dropped is not one."""
        return [effect.operation for effect in self._effects]

    @property
    def called(self):
        """The operation of every call, in order."""
        return [call.operation for call in self._calls]

    def calls(self, operation):
        return [call for call in self._calls if call.operation == operation]

    def effect(self, operation):
        """The only effect of this operation."""
        (effect,) = (effect for effect in self._effects if effect.operation == operation)
        return effect

    def serve(self, call):
        with self._lock:
            self._calls.append(call)
            script = self._scripts[call.operation]
            reply = script.popleft() if script else APPLY
        return reply.serve(call, lambda: self._apply(call))

    def apply_later(self, operation, call):
        """What the provider does in its own time, under the key of a call that it has accepted."""
        return self._apply(replace(call, operation=operation))

    def look_up(self, operation, key):
        effect = self._find(operation, key, within=math.inf)
        self.lookups.append((operation, effect is not None))
        return effect

    def hang_up(self):
        for hold in self._holds:
            hold.release(Reply(applies=False, status=None))

    def _apply(self, call):
        with self._lock:
            window = self._windows.get(call.operation, math.inf)
            effect = self._find(call.operation, call.key, within=window)
            if effect is None:
                effect_id = f"{call.operation}-{len(self._effects) + 1}"
                effect = Effect(call.operation, call.key, effect_id, time.monotonic())
                self._effects.append(effect)
            return effect

    def _find(self, operation, key, within):
        for effect in self._effects:
            same = (effect.operation, effect.key) == (operation, key)
            if same and time.monotonic() - effect.at < within:
                return effect
        return None


class Provider:
    def __init__(self):
        self._ledgers = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def ledger(self, run_id=None):
        """The ledger of this run, or of a new run id."""
        run_id = run_id or f"run-{uuid.uuid4().hex[:12]}"
        return self._ledgers.setdefault(run_id, Ledger(run_id))

    def hang_up(self):
        """End every held call, so that none keeps a worker busy."""
        for ledger in list(self._ledgers.values()):
            ledger.hang_up()

    def close(self):
        self.hang_up()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        ledger = self.server.provider.ledger(request.pop("run_id"))
        if self.path == "/look-up":
            status, effect = 200, ledger.look_up(**request)
        else:
            status, effect = ledger.serve(Call(**request, at=time.monotonic()))
        if status is None:
            return
        try:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(effect and effect.id).encode())
        except ConnectionError:
            pass  # The caller timed out or was killed.

    def log_message(self, *args):
        pass
