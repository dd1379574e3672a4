"""The example, started with the commands of its README."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from unittest import mock

import pytest
from werkzeug.serving import make_server

from examples.flask_onboarding import sandbox
from examples.flask_onboarding.factory import create_app
from sagaflow.testing.processes import wait_until
from tests.flask.conftest import close
from tests.support.database import query, unique_name
from tests.support.environment import without_settings
from tests.support.provider import PATIENCE
from tests.support.worker import ROOT, Worker

MODULE = "examples.flask_onboarding.app"


@pytest.fixture
def example(postgres, broker_url, tmp_path):
    provider = sandbox.create_app()
    server = make_server("127.0.0.1", 0, provider, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    env = {
        **without_settings(),
        "DATABASE_URL": postgres.create_database(unique_name("onboarding")),
        "BROKER_URL": broker_url,
        "PROVIDER_URL": f"http://127.0.0.1:{server.server_port}",
        "CONSOLE_PASSWORD": "for this test",
    }
    with ExitStack() as stack:
        stack.callback(server.shutdown)
        with mock.patch.dict(os.environ, env, clear=True):
            app = create_app()
        stack.callback(close, app)
        with app.app_context():
            assert app.test_cli_runner().invoke(args="create-tables").exit_code == 0
        migrate = [sys.executable, "-m", "flask", "--app", MODULE, "sagaflow", "migrate"]
        subprocess.run(migrate, env=env, cwd=ROOT, check=True)
        worker = Worker(MODULE, "onboarding", env=env, log=tmp_path / "worker.log")
        stack.callback(worker.stop)
        yield app.test_client(), provider.test_client(), env["DATABASE_URL"]


def test_sign_ups_end_as_the_readme_says(example):
    client, provider, database_url = example

    def sign_up(email, card="good"):
        before = len(provider.get("/ledger").json)
        page = client.post("/signups", data={"email": email, "card": card}).location
        ends = ("completed", "compensated", "parked")
        wait_until(lambda: client.get(page).json["state"] in ends, PATIENCE, "the run to end")
        return client.get(page).json, [e["kind"] for e in provider.get("/ledger").json[before:]]

    run, effects = sign_up("ada@example.com")
    assert (run["state"], effects) == ("completed", ["workspaces", "charges", "emails"])

    run, effects = sign_up("bob@example.com", "declined")
    assert (run["state"], effects) == ("compensated", ["workspaces", "workspace-removals"])

    run, effects = sign_up("slow@example.com")
    assert (run["state"], effects) == ("completed", ["workspaces", "charges", "emails"])
    assert run["steps"]["send_welcome"] != "completed"

    again = client.post("/signups", data={"email": "ada@example.com", "card": "good"})
    assert again.status_code == 409
    assert query(database_url, "SELECT count(*) FROM sagaflow.run") == [(3,)]
    assert query(
        database_url,
        "SELECT email, status, name FROM account a LEFT JOIN project ON account_id = a.id "
        "ORDER BY email",
    ) == [("ada@example.com", "active", "Default"), ("slow@example.com", "active", "Default")]

    assert client.get("/sagas/", auth=("ada", "wrong")).status_code == 401
    assert "onboard" in client.get("/sagas/", auth=("ada", "for this test")).text
