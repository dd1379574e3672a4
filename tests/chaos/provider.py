"""The process that serves the ledger and receives alerts. No fault is aimed at it."""

import json
import math
import os
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

from standardwebhooks import Webhook, WebhookVerificationError

from tests.chaos import ledger
from tests.chaos.contracts import TIMEOUT

WRONG_CLOCK = "calls from a worker whose clock and time zone are wrong"
SINK_DOWN = "alert receiver: 503"
FAULTS = (*ledger.FAULTS, SINK_DOWN, WRONG_CLOCK)


class Provider(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seed, secret):
        super().__init__(("127.0.0.1", 0), Handler)
        self._ledger = ledger.Ledger(seed)
        self._webhook = Webhook(secret)
        self._random = Random(f"{seed}:alerts")
        self._alerts = []
        self._unverified = []
        self._turned_away = set()
        self._lock = threading.Lock()

    def answer(self, path, body, headers):
        request, counts = json.loads(body), self._ledger.counts
        with self._lock:
            match path:
                case "/call":
                    if abs(request["clock"] - time.time()) > 3600 and request["zone"]:
                        counts[WRONG_CLOCK] += 1
                    return self._ledger.call(request, time.monotonic())
                case "/look-up":
                    return self._ledger.look_up(request, time.monotonic())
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
                        "spans": list(self._ledger.spans.items()),
                        "alerts": self._alerts,
                        "unverified": self._unverified,
                    }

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
