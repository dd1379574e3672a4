"""Access, bad requests and lists, through WSGI, and the command that serves them."""

import base64
import html
import re
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import flask
import pytest
from celery import Celery
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client

from sagaflow import ConfigurationError, Sagaflow
from sagaflow.console import create_app
from sagaflow.console.pages import dead_letters, runs
from sagaflow.testing.processes import Process, wait_until
from tests.support.on_call import command_line, park
from tests.support.provider import APPLY, APPLY_THEN_500, FAIL_WITH_500, PATIENCE, REFUSE
from tests.support.worker import ROOT

TOKEN = "a token for the tests"


def field(response, name):
    return re.search(rf'name="{name}" value="([^"]*)"', response.text)[1]


def sign_in(client, token=TOKEN, name="ana", **options):
    form = {"csrf": field(client.get("/", **options), "csrf"), "name": name, "token": token}
    return client.post("/sign-in", data=form, **options)


def trusting(deployment):
    return Client(create_app(deployment.app.sagas, authorize=lambda environ: "ana"))


def submit(client, url, headers=None, **fields):
    page = client.get(url)
    form = {"csrf": field(page, "csrf"), "seen": field(page, "seen"), **fields}
    return client.post(url, data={k: v for k, v in form.items() if v is not None}, headers=headers)


@pytest.mark.parametrize(
    "options",
    [{}, {"token": ""}, {"token": "short"}, {"authorize": True}, {"token": TOKEN, "authorize": id}],
)
def test_there_is_no_console_without_a_login(shop, options):
    with pytest.raises(ConfigurationError, match="token"):
        create_app(shop.app.sagas, **options)


def test_nothing_is_shown_or_done_before_signing_in(shop):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE)
    client = Client(create_app(shop.app.sagas, token=TOKEN))
    seen = re.search(r"--seen (\d+)", run.moves[-1].command)[1]
    form = {"csrf": field(client.get("/"), "csrf"), "move": "retry", "seen": seen}

    answers = [
        sign_in(client, token="another token, é"),
        sign_in(client, name=" "),
        *(client.get(path) for path in ("/", "/runs", "/dead-letters", f"/run?id={run.id}", "/x")),
        client.post(f"/run?id={run.id}", data=form),
    ]

    assert {answer.status_code for answer in answers} == {401}
    assert not any("invoicing" in answer.text or TOKEN in answer.text for answer in answers)
    assert shop.wait(ledger).state == "parked"


def test_a_session_holds_in_every_process_until_the_token_changes(shop):
    client = Client(create_app(shop.app.sagas, token=TOKEN))
    cookie = sign_in(client, base_url="https://localhost").headers["Set-Cookie"]
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(cookie.split("; "))

    for token, status in ((TOKEN, 200), (f"{TOKEN}, renewed", 401)):
        client.application = create_app(shop.app.sagas, token=token)
        assert client.get("/").status_code == status


def test_signing_out_holds_after_a_restart_and_spares_other_sessions(shop):
    ana, bo = (Client(create_app(shop.app.sagas, token=TOKEN)) for _ in range(2))
    sign_in(bo, name="bo")
    first = sign_in(ana).headers["Set-Cookie"]
    second = sign_in(ana, name="ana again").headers["Set-Cookie"]

    ana.post("/sign-out", data={"csrf": field(ana.get("/"), "csrf")})

    restarted = Client(create_app(shop.app.sagas, token=TOKEN), use_cookies=False)
    for cookie in (first, second):
        assert restarted.get("/", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401
    assert bo.get("/").status_code == 200


@pytest.mark.parametrize("next", ["//elsewhere.invalid/", "https://elsewhere.invalid", "/\\x"])
def test_signing_in_leads_only_to_a_page_of_the_console(shop, next):
    client = Client(create_app(shop.app.sagas, token=TOKEN))

    assert sign_in(client, query_string={"next": next}).location == "/"


def test_values_go_by_the_user_only_where_the_host_vouches_for_names(shop):
    _, run = park(shop, "invoicing", "send_invoice", REFUSE, input="a private input")
    sagas, only_ana = shop.app.sagas, "ana".__eq__
    client = Client(create_app(sagas, authorize=lambda e: e["HTTP_WHO"], values=only_ana))

    for who, shown in (("ana", True), ("bo", False)):
        assert ("private" in client.get(f"/run?id={run.id}", headers={"Who": who}).text) is shown
    for wrong in (only_ana, "false"):
        with pytest.raises(ConfigurationError, match="values must be"):
            create_app(sagas, token=TOKEN, values=wrong)


def test_a_host_decides_who_enters_and_keeps_its_own_session(shop):
    ledger, run = park(shop, "payout", "pay_out", FAIL_WITH_500)
    host = flask.Flask("host")
    host.secret_key = "the host's own"

    @host.get("/login/<name>")
    def login(name):
        flask.session["user"] = name
        return ""

    def authorize(environ):
        with host.request_context(environ):
            flask.request.get_data()
            if "user" not in flask.session:
                flask.abort(flask.redirect("/login"))
            return "ana" if flask.session["user"] == "ana" else None

    console = create_app(shop.app.sagas, authorize=authorize)
    client = Client(DispatcherMiddleware(host, {"/sagas": console}))
    url = f"/sagas/run?id={run.id}"
    assert client.get(url).location == "/login"
    client.get("/login/guest")
    assert client.get(url).status_code == 403
    client.get("/login/ana")

    [cookie] = client.get(url).headers.getlist("Set-Cookie")
    moved = submit(client, url, move="resolve --not-applied", stated="on", new_key="on")

    assert re.match(r"sagaflow_csrf=.*Path=/sagas;", cookie)
    assert moved.location == url
    assert re.match(r"sagaflow_news=.*Path=/sagas;", *moved.headers.getlist("Set-Cookie"))
    assert any("by ana (console)" in entry.text for entry in shop.wait(ledger).history)
    assert len({call.key for call in ledger.calls("pay_out")}) == 2


@pytest.mark.parametrize("answer", [True, False])
def test_an_authorize_that_answers_yes_or_no_lets_nobody_in(shop, answer):
    client = Client(create_app(shop.app.sagas, authorize=lambda environ: answer))

    with pytest.raises(ConfigurationError, match="name or None"):
        client.get("/")


def test_a_wrong_form_changes_nothing(shop):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)
    client, close = trusting(shop), {"move": "close", "stated": "on"}

    for status, changes in [
        (403, {"csrf": None}),
        (403, {"csrf": "é"}),
        (403, {"headers": {"Origin": "http://localhost:1"}}),
        (400, {"seen": None}),
        (400, {"stated": None}),
        (400, {"move": "force"}),
        (409, {"move": "cancel"}),
        (400, {"new_key": "on"}),
        (400, {"note": "x" * 2001}),
        (400, {"move": "resolve --applied", "result": "[12]"}),
        (409, {"seen": "0"}),
        (409, {"move": "retry"}),
    ]:
        answer = submit(client, f"/run?id={run.id}", **{**close, **changes})
        assert answer.status_code == status, changes

    assert shop.wait(ledger).history == run.history
    same_origin = {"Origin": "http://localhost"}
    assert submit(client, f"/run?id={run.id}", same_origin, **close).status_code == 303


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/run", 404, "no such run"),
        ("/run?id=%00", 404, "no such run"),
        ("/run?id=<b>", 404, "no run &#39;&lt;b&gt;"),
        ("/runs?state=done", 400, "Use one of: running"),
        ("/runs?saga=a%00", 400, "cannot hold"),
        ("/runs?after=nobody", 404, "no run"),
        ("/dead-letters?after=0", 400, "no place in the list"),
        ("/dead-letters/move?move=close", 400, "one of: retry"),
        ("/dead-letters?reason=x", 400, "not a reason"),
    ],
)
def test_a_wrong_address_is_explained(shop, path, status, words):
    answer = trusting(shop).get(path)

    assert (answer.status_code, words in answer.text) == (status, True)


def test_a_database_that_is_away_is_explained_without_its_password(postgres):
    url = re.sub(r"//[^/]*@", "//nobody:hunter2@", postgres.create_database("console_away"))
    sagas = Sagaflow(Celery(set_as_current=False), database_url=url)

    answer = Client(create_app(sagas, authorize=lambda environ: "ana")).get("/")

    assert answer.status_code == 503
    assert "PostgreSQL" in answer.text
    assert "hunter2" not in answer.text


def test_lists_count_search_and_page(deploy, monkeypatch):
    for module in (runs, dead_letters):
        monkeypatch.setattr(module, "PAGE_SIZE", 2)
    shop = deploy(celery={"task_always_eager": True})
    parked = ["a_1", "a_2", "a_3&x", "ab"]
    for id in parked:
        park(shop, "invoicing", "send_invoice", REFUSE, id=id)
    park(shop, "payout", "pay_out", APPLY_THEN_500, id="b")
    shop.app.parking.parcel.start(id="a_4")
    client = trusting(shop)

    def listed(path, **query):
        text = client.get(f"{path}?{urlencode(query)}" if query else path).text
        ids = [html.unescape(id) for id in re.findall(r'class="id" href="[^"]*">([^<]*)', text)]
        more = re.search(r'rel="next" href="([^"]*)"', text)
        return ids + listed(html.unescape(more[1])) if more else ids

    assert listed("/runs") == ["a_4", "b", *reversed(parked)]
    assert listed("/runs", saga="invoicing") == parked[::-1]
    assert listed("/runs", q="a_", state="parked") == parked[2::-1]
    assert listed("/runs", q="%") == []
    assert client.get("/runs?q=+a_2+").location == "/run?id=a_2"
    assert listed("/dead-letters") == [*parked, "b"]
    assert listed("/dead-letters", reason="failed") == parked
    overview = html.unescape(client.get("/").text)
    assert "5 open dead letters" in overview
    assert 'saga=invoicing&state=parked">4<' in overview
    assert 'saga=parcel&state=completed">1<' in overview


def test_a_bulk_move_goes_a_page_at_a_time_and_refuses_a_broken_form(deploy, monkeypatch):
    monkeypatch.setattr(dead_letters, "BULK_SIZE", 2)
    shop = deploy(celery={"task_always_eager": True})
    ledgers = [park(shop, "invoicing", "send_invoice", REFUSE)[0] for _ in range(3)]
    client, url = trusting(shop), "/dead-letters/move?move=retry&action=send_invoice"
    assert "2 of the oldest 2" in client.get("/dead-letters").text

    def confirm(url, **changes):
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', client.get(url).text)
        return client.post(url, data={name: html.unescape(text) for name, text in hidden} | changes)

    assert "sagaflow dlq retry --action=send_invoice --dry-run" in client.get(url).text
    for broken in ("", "[1, 2]", '[NaN, {"a": [1]}]', '[1, {"a": []}]', '[1, {"a": [1, 2, 3]}]'):
        assert confirm(url, selection=broken).status_code == 400, broken
    assert "Not readable here" in confirm(url, selection='[1, {"gone": [1]}]').text
    done = confirm(url).text
    assert [shop.wait(each).state for each in ledgers] == ["completed", "completed", "parked"]
    confirm(html.unescape(re.search(r'rel="next" href="([^"]*)"', done)[1]))
    assert shop.wait(ledgers[2]).state == "completed"


def test_without_its_key_a_run_is_listed_and_explained_and_left_by_a_bulk_move(deploy):
    key = base64.b64encode(bytes(range(32))).decode()
    eager = {"task_always_eager": True}
    _, run = park(deploy(celery=eager, encryption_keys=key), "invoicing", "send_invoice", REFUSE)
    keyless = deploy(celery=eager)
    park(keyless, "invoicing", "send_invoice", REFUSE)
    client = trusting(keyless)

    for path in ("/", "/runs", "/providers", "/dead-letters", f"/run?id={run.id}"):
        page = client.get(path)
        assert (page.status_code, 'role="alert"' in page.text) == (200, False), path
    assert "This process cannot read it" in page.text
    preview = client.get("/dead-letters/move?move=retry").text
    assert ("for 1 of the 2 " in preview, "Not readable here" in preview) == (True, True)


def test_many_items_fold_down_to_the_one_that_needs_a_look(shop):
    ledger = shop.ledger()
    ledger.script("hold_line", *[APPLY] * 100, APPLY_THEN_500)
    run = shop.finish("parking.bulk_order", ledger, 103)
    behind = shop.start("parking.bulk_order", shop.ledger(), 103)
    client, url = trusting(shop), f"/run?id={run.id}"
    wait_until(lambda: behind.id in client.get(url).text, PATIENCE, "the page to name who waits")
    assert f'href="{url}"' in client.get(f"/run?id={behind.id}").text
    behind.cancel()
    first, *_, last = (call.key for call in ledger.calls("hold_line"))

    for text in (client.get(url).text, command_line(shop, "show", run.id).stdout):
        assert "items: 100 completed, 2 pending, 1 indeterminate" in text
        assert "hold_line (100 items), possibly hold_line[100]" in text
        assert (first in text, last in text, "bulk_order started" in text) == (False, True, False)
    assert client.get(url).text.count('class="bar ') < 100
    for text in (
        client.get(f"{url}&all=1").text,
        command_line(shop, "show", run.id, "--all").stdout,
    ):
        assert (first in text, "bulk_order started" in text) == (True, True)

    submit(client, url, move="resolve --applied", stated="on")
    shop.wait_for(ledger, lambda run: run.steps["approval"].started_at, "the wait to begin")
    assert "waits for a signal until" in command_line(shop, "show", run.id).stdout
    assert 'class="bar waiting"' in client.get(url).text
    assert len(ledger.calls("hold_line")) == 103


def test_the_command_serves_loopback_and_keeps_its_token_out_of_the_output(shop, tmp_path):
    argv = [sys.executable, "-m", "sagaflow.cli", "-A", shop.module, "console"]
    argv += ["--port", "0", "--prefix", "sagas/"]
    with Process(argv, env=shop.env, cwd=ROOT, log=tmp_path / "log") as server:
        address = wait_until(
            lambda: re.search(r"http://(127\.0\.0\.1:\d+)/sagas/", server.output()),
            PATIENCE,
            "the console's address",
        )[1]
        file = Path(re.search(r"token in (\S+)", server.output())[1])
        token, mode = file.read_text().strip(), file.stat().st_mode & 0o777
        connection = HTTPConnection(address, timeout=PATIENCE)
        form = urlencode({"csrf": "x", "name": "ana", "token": token})
        headers = {"Cookie": "sagaflow_csrf=x", "Content-Type": "application/x-www-form-urlencoded"}
        connection.request("POST", "/sagas/sign-in", form, headers)
        assert connection.getresponse().headers["Location"] == "/sagas/"
        connection.close()
        server.signal(15)
        assert server.wait(PATIENCE) == 0

    assert (mode, file.exists(), token in server.output()) == (0o600, False, False)


def test_the_command_explains_a_taken_port_and_a_weak_token(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = ["--port", str(taken.getsockname()[1])]
        busy = command_line(shop, "console", *port, env={"SAGAFLOW_CONSOLE_TOKEN": TOKEN})
        weak = command_line(shop, "console", *port, env={"SAGAFLOW_CONSOLE_TOKEN": "hunter2"})

    assert "Choose another --host or --port" in busy.stderr
    assert "at least 16 characters" in weak.stderr
    assert "hunter2" not in weak.output


def test_without_its_extra_only_the_console_is_missing():
    hide = "import sys; sys.modules.update(flask=None, waitress=None, werkzeug=None)"
    script = f"{hide}; from sagaflow.cli import main; main(['console'])"

    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert done.stderr.startswith("Error: The console needs waitress")
    assert "`console` extra" in done.stderr
