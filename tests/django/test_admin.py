"""The admin in a browser. See also project/cases.py, and tests/console/test_incidents.py."""

from playwright.sync_api import expect

from tests.support.database import unique_name
from tests.support.provider import APPLY_THEN_LOSE_REPLY, FAIL_WITH_500


def test_an_operator_recovers_a_parked_run(site, page):
    ledger = site.provider.ledger(unique_name("../<b>é ?#&%2F//"))
    ledger.script("charge", FAIL_WITH_500, APPLY_THEN_LOSE_REPLY)
    assert site.finish("checkout", ledger).state == "parked"

    sign_in(site, page, "olga")
    page.get_by_role("link", name="Dead letters").click()
    page.get_by_label("A whole run id").fill(ledger.run_id)
    page.get_by_role("button", name="Search").click()
    page.wait_for_url(lambda url: "q=" in url)
    page.get_by_role("link", name=ledger.run_id).click()
    expect(page.locator("h1 .id")).to_have_text(ledger.run_id)
    expect(page.get_by_role("button", name="Retry")).to_be_disabled()
    expect(page.locator("#steps")).to_contain_text(ledger.calls("charge")[0].key)

    # From a second tab the run is tried again, and parks again: the first tab is out of date.
    other = page.context.new_page()
    other.goto(page.url)
    make_move(other, "It was not applied")
    expect(other.get_by_text("Recorded")).to_be_visible()
    assert (site.wait(ledger).state, ledger.effects) == ("parked", ["charge"])
    make_move(page, "It was not applied")
    expect(page.get_by_role("status")).to_contain_text("moved on")

    make_move(page, "It was applied", Result='"charge-1')
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    make_move(page, "It was applied", Result='"charge-1"', Note="<i>on the statement</i>")
    expect(page.locator("#history")).to_contain_text("by olga (admin): <i>on the statement</i>")
    assert (site.wait(ledger).state, ledger.effects) == ("completed", ["charge"])

    page.locator(".breadcrumbs").get_by_role("link", name="Runs").click()
    page.get_by_label("State").select_option("completed")
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("link", name=ledger.run_id)).to_be_visible()


def test_it_needs_nothing_of_the_console_extra(site):
    script = """
import sys
from django.contrib.auth.models import User
from django.test import Client
client = Client(SERVER_NAME="127.0.0.1")
client.force_login(User.objects.create(username="ida", is_staff=True, is_superuser=True))
paths = ("run/", "run/overview/", "run/pages.css", "deadletter/", "provider/")
print({client.get(f"/admin/sagaflow/{path}").status_code for path in paths})
print("loaded:", {"flask", "werkzeug", "waitress"} & set(sys.modules))
"""
    assert "{200}\nloaded: set()" in site.manage("shell", "-c", script)


def sign_in(site, page, name):
    account = ("--no-input", f"--username={name}", f"--email={name}@example.com")
    site.manage("createsuperuser", *account, DJANGO_SUPERUSER_PASSWORD="secret")
    page.goto(f"{site.server.url}/admin/")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill("secret")
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(f"{site.server.url}/admin/")


def make_move(page, label, **fields):
    form = page.get_by_role("form", name=label)
    form.get_by_role("checkbox").first.check()
    for name, value in fields.items():
        form.get_by_label(name).fill(value)
    form.get_by_role("button").click()
