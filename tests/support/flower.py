"""A real Flower process on loopback, with the settings in config/ and a login."""

import base64
import json
import re
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

from sagaflow.testing.processes import Process, wait_until
from tests.support.provider import PATIENCE
from tests.support.worker import ROOT

CONFIG = ROOT / "config" / "flowerconfig.py"
LOGIN = "operator:letmein"


class Flower(Process):
    def __init__(self, deployment, log, *arguments):
        argv = [sys.executable, "-m", "celery", "-A", f"{deployment.module}:celery", "flower"]
        env = {name: value for name, value in deployment.env.items() if "FLOWER_" not in name}
        super().__init__(
            [*argv, f"--conf={CONFIG}", "--port=0", *arguments],
            env={**env, "FLOWER_BASIC_AUTH": LOGIN},
            cwd=ROOT,
            log=log,
        )

    def wait_ready(self):
        """Until it has heard from a worker, and so will miss no later event."""
        banner = re.compile(r"Visit me at http://127.0.0.1:(\d+)")
        self._port = int(wait_until(lambda: banner.search(self.output()), PATIENCE, "Flower")[1])
        wait_until(lambda: self.api("/api/workers?status=1"), PATIENCE, "Flower to see a worker")
        return self

    def api(self, path, method="GET"):
        headers = {"Authorization": f"Basic {base64.b64encode(LOGIN.encode()).decode()}"}
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return json.load(response)

    def tasks(self, ledger):
        """What a search for the run's id finds, oldest first."""
        found = self.api(f"/api/tasks?{urlencode({'search': ledger.run_id})}").values()
        return sorted(found, key=lambda task: task["started"] or task["timestamp"])

    def attempts(self, ledger):
        return [task for task in self.tasks(ledger) if task["name"] != "sagaflow.coordinate"]

    def wait_for(self, ledger, *expected):
        """Return the run's attempts once they are exactly these, as "step.charge SUCCESS"."""
        attempts = []

        def seen():
            attempts[:] = self.attempts(ledger)
            return tuple(f"{a['name'].partition('.')[2]} {a['state']}" for a in attempts)

        try:
            wait_until(lambda: seen() == expected, PATIENCE, f"Flower to show {expected}")
        except TimeoutError as error:
            error.add_note(f"It shows {seen()}")
            raise
        return attempts
