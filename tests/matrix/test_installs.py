"""sagaflow as a user installs it: with pip, outside the checkout, with no lock file."""

import os
import re
import venv

import pytest
import requests

from sagaflow.testing.processes import Process, wait_until
from tests.support.database import query, unique_name
from tests.support.forms import submit
from tests.support.provider import PATIENCE
from tests.test_demo import CHECKOUT, succeed

APP = """
from celery import Celery
from sagaflow import Sagaflow

sagas = Sagaflow(Celery("shop", broker="memory://"))
"""
TOKEN = "only-for-this-test"


def wheel(pip, directory):
    succeed(*pip, "wheel", "--no-deps", CHECKOUT, cwd=directory)
    return f"{next(directory.glob('sagaflow-*.whl'))}[console]"


def git(pip, directory):
    """The last commit, so a file that was never added is missed here as it is by users."""
    return f"sagaflow[console] @ git+file://localhost{CHECKOUT}"  # Old pips need the host.


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git])
def test_an_install_runs_the_demo_the_migrations_and_the_console(source, postgres, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True, symlinks=True)
    pip = [tmp_path / "venv/bin/python", "-m", "pip"]
    succeed(*pip, "install", "--no-compile", source(pip, tmp_path), cwd=tmp_path)
    sagaflow = tmp_path / "venv/bin/sagaflow"
    (tmp_path / "shop.py").write_text(APP)
    url = postgres.create_database(unique_name("installed"))
    env = {"PATH": os.defpath, "SAGAFLOW_APP": "shop:sagas", "SAGAFLOW_DATABASE_URL": url}

    assert "The ledger is right" in succeed(sagaflow, "demo", cwd=tmp_path).stdout

    succeed(sagaflow, "migrate", env=env, cwd=tmp_path)
    assert query(url, "SELECT count(*) FROM sagaflow.run") == [(0,)]

    env["SAGAFLOW_CONSOLE_TOKEN"] = TOKEN
    argv = [sagaflow, "console", "--port=0"]
    with Process(argv, env=env, cwd=tmp_path, log=tmp_path / "log") as console:
        at = wait_until(lambda: re.search(r"http://\S+/", console.output()), PATIENCE, "a URL")[0]
        with requests.Session() as web:
            web.trust_env = False
            page = submit(web, f"{at}sign-in", name="Ada", token=TOKEN)
            assert (page.url, "Dead letters" in page.text) == (at, True)
            assert web.get(f"{at}static/console.css").headers["Content-Type"].startswith("text/css")
