"""The process that serves the ledger and receives alerts. No fault is aimed at it."""

import json
import math
import os
import select
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

from standardwebhooks import Webhook, WebhookVerificationError

from tests.chaos import ledger
from tests.chaos.contracts import LEASE, PACE, TIMEOUT, provider_of

WRONG_CLOCK = "calls from a worker whose clock and time zone are wrong"
SINK_DOWN = "alert receiver: 503"
FAULTS = (*ledger.FAULTS, SINK_DOWN, WRONG_CLOCK)
HEAD_START = 0.4  # Of a webhook over the reply to its call.
TIME_TO_REPORT = 15 * PACE  # Another freeze, or a failover, can hold a report up for this long.


class Provider(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seed, secret):
        super().__init__(("127.0.0.1", 0), Handler)
        self._ledger = ledger.Ledger(seed)
        self._webhook = Webhook(secret)
        self._random = Random(f"{seed}:alerts")
        self._delays = Random(f"{seed}:delays")
        self._alerts = []
        self._requests = []  # Each one's provider, and from when until when it was under way.
        self._killed = []  # The stale calls whose process was gone within TIME_TO_REPORT.
        self._unverified = []
        self._turned_away = set()
        self._lock = threading.Lock()

    def answer(self, path, body, headers):
        request, counts = json.loads(body), self._ledger.counts
        if path in ("/call", "/look-up"):
            return self._serve(path, request)
        if path == "/webhook":
            return 200, self._next_webhook()
        with self._lock:
            match path:
                case "/webhooks-owed":
                    return 200, self._ledger.webhooks_owed
                case "/spell":
                    name, self._ledger.spells[name] = request
                    return 200, self._ledger.met.pop(name, 0)
                case "/alert":
                    return self._take_alert(body, headers), None
                case "/receipt":
                    return 200, self._ledger.receipt(*request, time.monotonic())
                case "/overlaps":
                    return 200, self._ledger.overlaps()
                case "/counts":
                    return 200, dict(counts)
                case "/repeats":
                    effects = self._ledger.effects
                    return 200, len(effects) - len({(e.run_id, e.slot) for e in effects})
                case "/close":
                    self._ledger.catch_up(math.inf)
                    return 200, {
                        "effects": self._ledger.effects,
                        "refusals": self._ledger.refusals,
                        "stale": self._ledger.stale,
                        "killed": self._killed,
                        "shut_out": self._ledger.shut_out,
                        "requests": self._requests,
                        "spans": list(self._ledger.spans.items()),
                        "alerts": self._alerts,
                        "unverified": self._unverified,
                    }

    def _next_webhook(self):
        """Waits a little for one to fall due."""
        for _ in range(10):
            with self._lock:
                self._ledger.catch_up(time.monotonic())
                if self._ledger.webhooks:
                    return self._ledger.webhooks.popleft()
            time.sleep(0.03)
        return None

    def _serve(self, path, request):
        name, book = provider_of(request["slot"]), self._ledger
        with self._lock:
            now = time.monotonic()
            if path == "/call" and abs(request["clock"] - time.time()) > 3600 and request["zone"]:
                book.counts[WRONG_CLOCK] += 1
            stale_so_far = len(book.stale)
            status, answer = (book.call if path == "/call" else book.look_up)(request, now)
            for stale in book.stale[stale_so_far:]:
                watch = partial(self._note_if_killed, request["pid"], stale)
                threading.Thread(target=watch, daemon=True).start()
            slow = book.spells.get(name) == ledger.BROWN_OUT
            delay = self._delays.uniform(0.1, TIMEOUT / 2) if slow else 0
            if path == "/call" and request["key"] in book.outrun:
                delay += HEAD_START
            # Past its first lease a request may be a lost worker's, whose slot is given away.
            lapses_at = request["deadline"] - TIMEOUT + LEASE
            over_at = min(now + delay if status else math.inf, lapses_at)
            self._requests.append((name, now, over_at))
        time.sleep(delay)
        return status, answer

    def _note_if_killed(self, pid, stale):
        if ends_within(pid, TIME_TO_REPORT):
            self._killed.append(stale)

    def _take_alert(self, body, headers):
        try:
            alert = self._webhook.verify(body, headers)
        except WebhookVerificationError as error:
            self._unverified.append(str(error))
            return 401
        # After each 503 all alerts wait for a second or more, so many would outlast the trial.
        chance = 0.2 if len(self._turned_away) < 2 else 0.02
        # Once for an alert at most, since the pause before the next try doubles.
        if headers["webhook-id"] not in self._turned_away and self._random.random() < chance:
            self._turned_away.add(headers["webhook-id"])
            self._ledger.counts[SINK_DOWN] += 1
            return 503
        self._alerts.append(alert)
        return 200


def ends_within(pid, seconds):
    try:
        with open(os.pidfd_open(pid), "rb") as process:
            return bool(select.select([process], [], [], seconds)[0])
    except ProcessLookupError:
        return True


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", -1))
        body = self.rfile.read(max(length, 0))
        if len(body) != length:
            return  # Its sender was killed.
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, answer = self.server.answer(self.path, body, headers)
        with suppress(OSError):
            if status is None:
                self.connection.settimeout(10 * TIMEOUT)
                self.rfile.read()  # Until the caller gives up.
                return
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    provider = Provider(sys.argv[1], os.environ["CHAOS_WEBHOOK_SECRET"])
    print(f"port {provider.server_port}.", flush=True)
    provider.serve_forever()
