"""The console and the admin as a person on call has them, in a browser."""

import html
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from sagaflow.testing.processes import wait_until
from tests.console.project.shop import TOKEN, declare
from tests.django.site import Site
from tests.support.provider import PATIENCE

# Each user's permissions, beyond reading runs.
USERS = {
    "ana": "view_deadletter view_provider recover_run cancel_run pause_provider",
    "val": "view_values",
    "cam": "cancel_run view_provider view_deadletter",
}
_ADD_USERS = f"""
from django.contrib.auth.models import Permission, User
for name, rights in {USERS!r}.items():
    user = User.objects.create_user(name, password={TOKEN!r}, is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=["view_run", *rights.split()]))
"""


class Project(Site):
    settings = "tests.console.project.settings"

    def open(self):
        self.shop = declare(self.sagas)
        super().open()
        self.manage("shell", "-c", _ADD_USERS)
        return self

    def start(self, saga, input=None, *, id=None, **replies):
        """Returns the provider's ledger for the run, in which `replies` are scripted."""
        ledger = self.provider.ledger(id)
        for operation, script in replies.items():
            ledger.script(operation, *script)
        getattr(self.shop, saga).start(input, id=ledger.run_id)
        return ledger

    def park(self, saga, input=None, **options):
        ledger = self.start(saga, input, **options)
        assert self.wait(ledger).state == "parked"
        return ledger

    def reach(self, ledger, wait):
        """Until the run waits for that signal."""

        def has_begun():
            return self.sagas.get(ledger.run_id).steps[wait].state == "in_progress"

        wait_until(has_begun, PATIENCE, f"the wait for {wait}")


class Desk:
    """One tab."""

    def __init__(self, page, server):
        self.page, self.server = page, server

    def url(self, name, **query):
        return f"{self.server}{self.paths[name]}?{urlencode(query)}".rstrip("?")

    def go(self, name, **query):
        self.page.bring_to_front()
        self.page.goto(self.url(name, **query))

    def open(self, ledger):
        self.go("run", id=ledger.run_id)

    def another_tab(self):
        return type(self)(self.page.context.pages[1], self.server)

    def sign_in(self, name="ana"):
        """Through the form, but without drawing it."""
        self.page.context.clear_cookies()
        client = self.page.request
        page = client.get(self.url("runs", q="nothing"))
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text()))
        action = html.unescape(re.search(r'<form [^>]*action="([^"]*)"', page.text())[1])
        form = {**hidden, "name": name, "username": name, "token": TOKEN, "password": TOKEN}
        assert client.post(self.server + action, form=form, max_redirects=0).status in (302, 303)
        return self

    def fill(self, label, **fields):
        self.page.bring_to_front()  # A tab behind another is drawn only now and then.
        form = self.page.get_by_role("form", name=label, exact=True)
        for box in form.locator("[name=stated]").all():
            box.check()
        for name, value in fields.items():
            form.get_by_label(name).fill(value)
        return form

    def press(self, label, **fields):
        form = self.fill(label, **fields)
        with self.page.expect_navigation():
            form.get_by_role("button").first.click()

    def says(self, role, words):
        expect(self.page.locator("#said").get_by_role(role)).to_contain_text(words)

    def _submit_credentials(self, labels, name, button):
        for label, value in zip(labels, (name, TOKEN), strict=True):
            self.page.get_by_label(label).fill(value)
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=button).click()


def _under(prefix):
    names = {"overview": "", "runs": "runs", "run": "run", "providers": "providers"}
    return {name: f"{prefix}/{path}" for name, path in {**names, "letters": "dead-letters"}.items()}


class Console(Desk):
    name, paths = "console", _under("/ops/sagas")

    def give_credentials(self, name):
        self._submit_credentials(("Your name", "Token"), name, "Sign in")

    def sign_out(self):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name="Sign out").click()

    def with_values(self):
        self.paths = _under("/ops/values")
        return self.sign_in()


class Admin(Desk):
    name = "admin"
    paths = {  # noqa: RUF012
        "overview": "/admin/sagaflow/run/overview/",
        "runs": "/admin/sagaflow/run/",
        "run": "/admin/sagaflow/run/show/",
        "letters": "/admin/sagaflow/deadletter/",
        "providers": "/admin/sagaflow/provider/",
    }

    def give_credentials(self, name):
        self._submit_credentials(("Username", "Password"), name, "Log in")

    def sign_out(self):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name="Log out").click()

    def with_values(self):
        return self.sign_in("val")
