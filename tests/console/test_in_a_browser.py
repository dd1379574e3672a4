"""The console under a prefix, in Chromium, against real workers."""

import re
import sys
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from sagaflow.console import create_app
from sagaflow.core.text.printing import printable
from sagaflow.testing.processes import Process, wait_until
from tests.support.browser import serving
from tests.support.database import unique_name
from tests.support.on_call import HOSTILE_ERROR, HOSTILE_IDS, let_pass, park
from tests.support.provider import APPLY_THEN_500, FAIL_WITH_500, PATIENCE, REFUSE
from tests.support.tls import TlsProxy
from tests.support.worker import ROOT

TOKEN = "a token for the tests"


@pytest.fixture
def console(shop, page):
    """Its address. The page must load nothing from elsewhere, and break no security policy."""
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    mounted = {"/ops/sagas": create_app(shop.app.sagas, token=TOKEN)}
    with serving(DispatcherMiddleware(NotFound(), mounted)) as address:
        yield f"{address}/ops/sagas"
    assert [url for url in requests if not url.startswith(f"{address}/ops/sagas")] == []
    assert [message for message in messages if "Content Security Policy" in message] == []


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Your name").fill("ana")
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator(".user")).to_have_text("ana")


def open_run(page, console, id):
    sign_in(page, f"{console}/run?{urlencode({'id': id})}")


def press(page, label, **fields):
    form = page.get_by_role("form", name=label, exact=True)
    for name, value in fields.items():
        form.get_by_label(name).fill(value)
    for box in form.locator("[name=stated]").all():
        box.check()
    with page.expect_navigation():
        form.get_by_role("button").click()


def test_the_74_minute_incident_from_the_dead_letter_to_the_end(shop, page, console):
    ledger, run = park(shop, "parcel", "post_parcel", APPLY_THEN_500)
    let_pass(shop, ledger, minutes=74)
    sign_in(page, console)
    page.get_by_role("link", name="Dead letters", exact=True).click()
    page.locator(".causes").get_by_role("link", name="post_parcel").click()
    page.get_by_role("link", name=run.id).click()

    retry = page.get_by_role("button", name="Retry")
    expect(retry).to_be_disabled()
    expect(page.locator(".refused", has=retry)).to_contain_text("could apply it twice")
    expect(page.locator("#summary")).to_contain_text("charge, possibly post_parcel")
    expect(page.locator(".timeline")).to_contain_text(ledger.effect("post_parcel").key)
    press(page, "It was applied", Result='"L1"', Note="the carrier has it")

    expect(page.locator("h1 .badge")).to_have_text("completed")
    expect(page.locator(".history")).to_contain_text("by ana (console): the carrier has it")
    assert shop.wait(ledger).result(shop.app.parking.post_parcel) == "L1"
    assert ledger.called == ["charge", "post_parcel"]


def test_a_button_that_has_become_unsafe_is_refused(shop, page, console):
    ledger, run = park(shop, "parcel", "post_parcel", APPLY_THEN_500)
    open_run(page, console, run.id)
    let_pass(shop, ledger, minutes=74)

    press(page, "Retry")

    expect(page.get_by_role("alert")).to_contain_text("could apply it twice")
    assert ledger.called == ["charge", "post_parcel"]


def test_a_page_about_one_parking_cannot_act_on_the_next(shop, page, console):
    ledger, run = park(shop, "payout", "pay_out", FAIL_WITH_500)
    open_run(page, console, run.id)
    ledger.script("pay_out", APPLY_THEN_500)
    assert run.resolve(applied=False, by="bo").wait(PATIENCE).state == "parked"

    press(page, "It was not applied")

    expect(page.get_by_role("status")).to_contain_text("Already resolved as not applied by bo")
    expect(page.get_by_role("status")).to_contain_text("another dead letter")
    assert shop.wait(ledger).state == "parked"
    assert len(ledger.calls("pay_out")) == 2


def test_the_timeline_draws_attempts_in_order_and_in_their_colours(shop, page, console):
    ledger = shop.ledger()
    ledger.script("charge", FAIL_WITH_500)
    ledger.script("send_invoice", REFUSE)
    run = shop.finish("parking.invoicing", ledger)
    open_run(page, console, run.id)
    assert page.locator("rect.parking").first.bounding_box()["width"] > 0

    press(page, "Roll back")
    let_pass(shop, ledger, minutes=1)  # The refund waits for the first charge to settle.
    shop.wait(ledger)
    expect(page.locator("h1 .badge")).to_have_text("compensated")

    bars = page.locator(".bar").evaluate_all(
        """bars => bars.map(bar => [
            bar.getBoundingClientRect().x, bar.classList[1], getComputedStyle(bar).fill
        ])"""
    )
    assert [meaning for _, meaning, _ in sorted(bars)] == [
        *("indeterminate", "applied", "failed", "undone")
    ]
    assert len({colour for _, _, colour in bars}) == 4


def test_hostile_ids_and_errors_stay_text_in_pages_and_links(shop, page, console):
    sign_in(page, console)
    for prefix, id in (("", ".."), (unique_name("web"), "".join(HOSTILE_IDS))):
        ledger = shop.provider.ledger(prefix + id)
        shop.finish("parking.outburst", ledger, HOSTILE_ERROR)
        page.get_by_label("Find a run").fill(prefix or ".")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("newest first")
        page.locator("td a.id").first.click()

        expect(page.locator(".summary")).to_contain_text("<img src=x onerror=alert(1)>")
        assert page.locator("img, main script").count() == 0
        assert page.locator("h1 .id").text_content() == printable(ledger.run_id)
        press(page, "Close")
        assert shop.wait(ledger).state == "closed"


def test_a_form_on_another_port_cannot_make_a_move(shop, page, console):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE)
    open_run(page, console, run.id)
    # Even an exact copy, CSRF field included. The browser does send the cookies to another port.
    form = page.get_by_role("form", name="Retry").evaluate("form => form.outerHTML")

    page_url = page.url

    def elsewhere(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/html")])
        return [form.replace("<form", f'<form action="{page_url}"').encode()]

    with serving(elsewhere) as address:
        other = page.context.new_page()
        other.goto(address)
        press(other, "Retry")

    expect(other.get_by_role("alert")).to_contain_text("another site")
    assert shop.wait(ledger).state == "parked"


def test_the_command_behind_a_tls_proxy(shop, browser, tmp_path):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE, input="a private input")
    argv = [sys.executable, "-m", "sagaflow.cli", "-A", shop.module, "console", "--port=0"]
    argv += ["--behind-https", "--prefix=/sagas", "--values"]
    env = {**shop.env, "SAGAFLOW_CONSOLE_TOKEN": TOKEN}
    with Process(argv, env=env, cwd=ROOT, log=tmp_path / "log") as server:
        plain = wait_until(lambda: re.search(r"http://[\d.:]+", server.output()), PATIENCE, "a URL")
        with TlsProxy(plain[0]) as proxy, browser.new_context(ignore_https_errors=True) as context:
            page, requests = context.new_page(), []
            page.on("request", lambda request: requests.append(request.url))
            open_run(page, f"{proxy.url}/sagas", run.id)
            expect(page.locator(".values")).to_contain_text("a private input")

            press(page, "Retry")

            expect(page.get_by_role("status")).to_contain_text("Recorded: retry")
            assert shop.wait(ledger).state == "completed"
            cookies = {
                (c["name"], c["secure"], c["httpOnly"], c["path"]) for c in context.cookies()
            }
            assert cookies == {(f"sagaflow_{n}", True, True, "/sagas") for n in ("csrf", "session")}
            page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_role("heading")).to_have_text("Sign in")
            assert [url for url in requests if not url.startswith(f"{proxy.url}/sagas/")] == []
