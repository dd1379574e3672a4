"""What a project's own tests would do. `manage.py test` runs these, on a test database."""

import html
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings

from sagaflow import (
    DefinitionError,
    NotAtomic,
    Pending,
    Rejected,
    RunNotFound,
    SagaflowError,
    each,
    optional,
    wait_for,
)
from sagaflow.contrib.django import sagas
from tests.django.project.models import Entry
from tests.django.project.sagas import SAGAS, sql
from tests.support import sessions

eager = override_settings(CELERY_TASK_ALWAYS_EAGER=True)
local = SAGAS["local"]


def journal():
    return list(Entry.objects.order_by("id").values_list("text", flat=True))


def command(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


class WithoutWorkers(TestCase):
    def test_the_run_is_visible_and_goes_with_its_savepoint(self):
        with transaction.atomic():
            local.start("nothing", id="same")
            assert sagas.get("same").state == "running"
            transaction.set_rollback(True)
        with pytest.raises(RunNotFound):
            sagas.get("same")

    def test_wait_names_eager_mode(self):
        with pytest.raises(SagaflowError, match="task_always_eager"):
            local.start("nothing", id="same").wait(30)

    def test_call_command(self):
        local.start_many({"a": "nothing", "b": "nothing"})
        assert {run["id"] for run in json.loads(command("sagaflow", "list", "--json"))} == {
            "a",
            "b",
        }
        with pytest.raises(CommandError, match="no run 'c'"):
            command("sagaflow", "show", "c")

    def test_commands_that_visit_every_model(self):
        local.start("nothing")
        assert json.loads(command("dumpdata", "sagaflow", "--all")) == []
        assert "No changes" in command("makemigrations", "sagaflow", "--check")


@eager
class Eager(TestCase):
    def test_start_runs_the_saga(self):
        run = local.start("nothing", id="same")
        assert journal() == ["reserved", "written"]
        assert run.wait(30).state == "completed"

    def test_rollback(self):
        assert local.start("reject", id="same").wait(30).state == "compensated"
        assert journal() == ["reserved", "released"]

    def test_a_steps_role_and_settings_do_not_stay_for_the_test(self):
        sql("SET LOCAL app.user_id = 7; SET LOCAL lock_timeout = '7s'")
        before = sql(sessions.LOOK)
        orders = ["SET LOCAL ROLE pg_monitor; SET LOCAL lock_timeout = 1; SET search_path = acme"]
        for saga in ("atomic_sql", "ordinary_sql"):
            assert SAGAS[saga].start(orders).wait(30).state == "completed"
            assert (sql(sessions.LOOK), sql("SHOW app.user_id")) == (before, "7")

    def test_a_view_starts_it_on_commit(self):
        with self.captureOnCommitCallbacks(execute=True):
            self.client.get("/start", {"saga": "approval", "id": "same"})
            assert journal() == []
        assert journal() == ["reserved"]
        assert sagas.get("same").signal("approved").wait(30).state == "completed"

    async def test_async(self):
        await sync_to_async(local.start)("nothing", id="same")
        assert await Entry.objects.acount() == 2
        run = await local.astart("nothing", id="another")
        assert (await run.async_wait(30)).state == "completed"
        assert await Entry.objects.acount() == 4


@eager
class TwoAliases(TestCase):
    databases = frozenset({"default", "other", "archive"})

    def test_another_alias_is_read_only_while_an_atomic_action_runs(self):
        for alias, what in (
            ("other", "write postgresql elsewhere"),
            ("archive", "write elsewhere"),
        ):
            run = local.start(what).wait(30)
            assert f"a write to {alias!r}" in run.steps["misbehave"].error.text
            assert local.start("read elsewhere").wait(30).state == "completed"
            Entry.objects.using(alias).create()
            assert Entry.objects.using(alias).filter(text__in=["", "archived"]).count() == 1


@eager
class Committing(TransactionTestCase):
    def test_one(self):
        assert local.start("nothing", id="same").wait(30).state == "completed"
        assert journal() == ["reserved", "written"]

    def test_another_with_the_same_id(self):
        assert local.start("reject", id="same").wait(30).state == "compensated"

    async def test_straight_from_a_coroutine(self):
        local.start("nothing", id="same")
        assert await Entry.objects.acount() == 2

    def test_a_transaction_committed_by_hand(self):
        transaction.set_autocommit(False)
        try:
            run = local.start("nothing", id="same")
            with pytest.raises(SagaflowError, match="still open"):
                run.wait(30)
            transaction.rollback()
        finally:
            transaction.set_autocommit(True)
        with pytest.raises(RunNotFound):
            sagas.get("same")

    def test_an_atomic_action_refuses_a_transaction_around_it(self):
        with transaction.atomic(), pytest.raises(NotAtomic, match="already open"):
            sagas._engine.host.atomic(1).__enter__()

    def test_an_atomic_action_cannot_write_from_another_thread(self):
        run = local.start("write from another thread").wait(30)
        error = run.steps["misbehave"].error
        assert (error.type, "another thread" in error.text) == ("NotAtomic", True)
        assert sorted(journal()) == ["released", "reserved"]

    def test_threads_outside_a_request_do_not_drain_the_pool(self):
        def read():
            sagas.get("same")
            held = connection.connection is not None
            connection.close()
            return held

        local.start("nothing", id="same")
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(read).result() == (connection.pool is None)

    def test_a_dropped_connection_is_replaced(self):
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            terminate = "SELECT pg_terminate_backend(%s, 30000)"
            sagas._engine.database.scalar(terminate, cursor.fetchone())
        assert local.start("nothing", id="same").wait(30).state == "completed"


class WithoutDatabase(SimpleTestCase):
    def test_no_run_can_start(self):
        with pytest.raises(AssertionError, match="not allowed"):
            local.start("nothing")

    def test_an_async_atomic_step_is_refused(self):
        async def later(ctx): ...

        with pytest.raises(DefinitionError, match="plain def"):
            sagas.step(atomic=True, harmless=True)(later)


class Admin(TestCase):
    def sign_in(self, *permissions):
        user = User.objects.create(username="-".join(("ann", *permissions)), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        self.client.force_login(user)

    def ids(self, query=""):
        return self.listed(f"/admin/sagaflow/run/{query}")

    def listed(self, url):
        """The runs that the page names, and the query of the next page."""
        page = self.client.get(url, follow=True).text
        more = re.search(r'rel="next" href="[^?]*([^"]*)"', page)
        ids = re.findall(r'class="id"[^>]*>([^<]*)', page)
        return list(map(html.unescape, ids)), more and html.unescape(more[1])

    @eager
    def test_permissions(self):
        SAGAS["approval"].start(id="a")
        page, cancel = "/admin/sagaflow/run/show/?id=a", {"move": "cancel", "seen": 0, "stated": 1}
        assert "/login/" in self.client.get(page).url
        self.sign_in()
        for url in (page, "/admin/sagaflow/run/", "/admin/sagaflow/deadletter/"):
            assert self.client.get(url).status_code == 403
        self.sign_in("view_run", "recover_run")
        self.assertContains(self.client.get(page), "You lack the permission")
        assert self.client.post(page, cancel).status_code == 403
        assert self.client.post(page, {"move": "retry", "seen": 0}).status_code == 409
        self.sign_in("view_run", "cancel_run")
        assert self.client.post(page, {"move": "retry", "seen": 0}).status_code == 403
        assert self.client.post(page, {**cancel, "stated": ""}).status_code == 400
        assert sagas.get("a").state == "running"
        assert self.client.post(page, cancel).status_code == 302
        run = sagas.get("a").wait(30)
        assert run.state == "compensated"
        assert any("by ann-view_run-cancel_run (admin)" in entry.text for entry in run.history)

    @eager
    def test_a_held_run_says_why(self):
        self.sign_in("view_run")
        assert "Paused charge" in command("sagaflow", "pause", "charge", "--note", "<new keys>")
        with self.captureOnCommitCallbacks(execute=True):
            run = SAGAS["checkout"].start()
        page = self.client.get(f"/admin/sagaflow/run/show/?id={run.id}")
        self.assertContains(page, "<dt>Held</dt><dd><b>charge was paused by")
        self.assertContains(page, "(&lt;new keys&gt;)")
        assert "charge was paused by" in command("sagaflow", "providers")

    @eager
    def test_a_pending_action_has_its_match_and_key(self):
        @sagas.step(idempotent=True, irreversible=True)
        def debit(ctx):
            raise Pending(600, match="<pi_1>")

        with self.captureOnCommitCallbacks(execute=True):
            run = sagas.saga("debiting", debit).start()
        self.sign_in("view_run")
        url, key = f"/admin/sagaflow/run/show/?id={run.id}", sagas.get(run.id).steps["debit"].key
        self.assertContains(self.client.get(url), "accepted with match &#39;&lt;pi_1&gt;&#39;")
        self.assertContains(self.client.get(url), f"<code>sagaflow answer --key {key} --applied<")
        assert "Taken" in command("sagaflow", "answer", "--key", key, "--applied")
        self.assertNotContains(self.client.get(url), "<dt>Pending</dt>")

    def seen_at(self, url):
        return re.search(r'name="seen" value="(\d+)"', self.client.get(url).text)[1]

    def open_to_cancel(self, run):
        """Reads the run's page, and returns what presses its Cancel button later."""
        url = f"/admin/sagaflow/run/show/?id={run.id}"
        form = {"move": "cancel", "stated": "on", "seen": self.seen_at(url)}
        return lambda **more: self.client.post(url, {**form, **more})

    @eager
    def test_a_cancel_is_refused_if_the_run_has_parked_since_the_page_was_read(self):
        self.sign_in("view_run", "cancel_run")
        run = SAGAS["reviewed"].start()
        cancel = self.open_to_cancel(run)
        run = run.signal("approved").wait(30)
        self.assertContains(cancel(), "moved on since you read it", status_code=409)
        assert (run.state, sagas.get(run.id).history) == ("parked", run.history)

    @eager
    def test_cancel_is_disabled_and_refused_after_an_irreversible_step(self):
        send = sagas.step(idempotent=True, irreversible=True, name="send")(lambda ctx: None)
        with self.captureOnCommitCallbacks(execute=True):
            run = sagas.saga("sending", send | wait_for("arrived", timeout=600)).start()
        self.sign_in("view_run", "cancel_run")
        why = "step &#39;send&#39; is irreversible"
        page = self.client.get(f"/admin/sagaflow/run/show/?id={run.id}")
        assert re.search("<button disabled[^>]*>Cancel the run", page.text)
        self.assertContains(page, why)
        forced = self.client.post(
            page.wsgi_request.get_full_path(), {"move": "cancel", "seen": 0, "stated": 1}
        )
        self.assertContains(forced, why, status_code=409)
        assert sagas.get(run.id).state == "running"

    def test_a_second_cancel_is_told_that_the_run_is_rolling_back(self):
        with eager, self.captureOnCommitCallbacks(execute=True):
            run = SAGAS["approval"].start()
        self.sign_in("view_run", "cancel_run")
        cancel = self.open_to_cancel(run)
        self.assertContains(self.client.get(cancel(note="first").url), "Recorded")
        again = cancel(note="second")
        self.assertContains(again, "is already rolling back")
        self.assertNotContains(again, "Recorded")
        [told] = [line.text for line in sagas.get(run.id).history if line.event == "rollback"]
        assert told.endswith("(admin): first")

    @eager
    def test_dead_letters_are_found_by_their_run(self):
        for id in ("a", "ab"):
            SAGAS["reviewed"].start(id=id).signal("approved").wait(30)
        self.sign_in("view_deadletter")
        for query, ids in (("q=+a", ["a"]), ("q=a&reason=indeterminate", []), ("q=gone", [])):
            assert self.listed(f"/admin/sagaflow/deadletter/?{query}")[0] == ids

    @eager
    def test_one_of_several_dead_letters_is_answered_from_the_list(self):
        @sagas.step(idempotent=False, irreversible=True, attempts=1, settle=0, name="<b>pay & co")
        def pay(ctx) -> int:
            raise Rejected("<i>no</i>") if ctx.item == "secret-0" else ConnectionError

        paying = sagas.saga("paying", each(optional(pay), over=lambda ctx: ctx.input))
        run = paying.start([f"secret-{number}" for number in range(13)]).wait(30)
        self.sign_in("view_run", "view_deadletter", "recover_run")
        whole = self.client.get(f"/admin/sagaflow/run/show/?id={run.id}")
        self.assertContains(whole, "its moves", count=10)
        self.assertContains(whole, ">2 more<")
        self.assertContains(whole, "&lt;b&gt;pay &amp; co[0] rejected: &lt;i&gt;no&lt;/i&gt;")
        for text in ("secret", "<b>pay", "<i>no"):
            self.assertNotContains(whole, text)

        listing = self.client.get("/admin/sagaflow/deadletter/").content.decode()
        url = html.unescape(re.findall(r'href="([^"]*action=[^"]*)"', listing)[-1])
        actions = re.findall(r'name="action" value="([^"]*)"', self.client.get(url).text)
        [action] = set(map(html.unescape, actions))
        form = {
            "move": "resolve --applied",
            "seen": self.seen_at(url),
            "action": action,
            "stated": 1,
        }
        mistyped = self.client.post(url, {**form, "result": "seven"})
        self.assertContains(mistyped, 'value="seven"', count=1, status_code=400)
        self.assertContains(self.client.post(url, {**form, "result": "7"}, follow=True), "Recorded")
        assert [d.action for d in sagas.get(run.id).dead_letters if d.resolved_at] == [
            "<b>pay & co[12]"
        ]
        self.assertContains(self.client.post(url, {**form, "result": "7"}), "Already resolved")
        assert self.client.post(url, {**form, "result": "8"}).status_code == 409

    def test_pages_filters_and_search(self):
        self.sign_in("view_run")
        started = local.start_many({f"r{number}": "nothing" for number in range(60)})
        SAGAS["approval"].start(id="r%")
        for query in ("?saga=local", "?saga=local&q=r", "?saga=local&started=past+hour"):
            first, link = self.ids(query)
            second, end = self.ids(link)
            assert sorted(first + second) == sorted(run.id for run in started)
            assert not end
        assert self.ids("?q=r%25")[0] == ["r%"]
        assert self.ids("?state=parked")[0] == []

    @eager
    def test_an_unknown_key_in_a_result_is_named(self):
        @dataclass
        class Label:
            number: int

        @sagas.step(idempotent=False, irreversible=True, attempts=1, settle=0)
        def print_label(ctx) -> Label:
            raise ConnectionError

        run = sagas.saga("labelling", print_label).start().wait(30)
        self.sign_in("view_run", "recover_run")
        url = f"/admin/sagaflow/run/show/?id={run.id}"
        form = {"move": "resolve --applied", "stated": "on", "result": '{"number": 7, "x": 1}'}
        page = self.client.post(url, {**form, "seen": self.seen_at(url)})
        self.assertContains(page, "has no field &#39;x&#39;", status_code=400)
        assert sagas.get(run.id).state == "parked"

    def test_bad_addresses(self):
        self.sign_in("view_run", "view_deadletter")
        for url in ("run/?state=x", "run/?q=%00", "deadletter/?after=-1", "deadletter/?reason=x"):
            page = self.client.get(f"/admin/sagaflow/{url}")
            self.assertContains(page, 'role="alert"', status_code=400)
        for url in ("run/?saga=gone", "deadletter/?saga=gone"):
            page = self.client.get(f"/admin/sagaflow/{url}")
            self.assertContains(page, "There is no saga", status_code=400)
        assert self.ids("?after=gone")[0] == []
        for id in ("", "gone", "%00"):
            assert self.client.get(f"/admin/sagaflow/run/show/?id={id}").status_code == 404
