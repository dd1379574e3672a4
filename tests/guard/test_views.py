from contextlib import ExitStack
from datetime import timedelta
from functools import cache

import psycopg
import pytest
from flask import Flask, request
from sqlalchemy import event, text
from sqlalchemy.orm import scoped_session, sessionmaker

from sagaflow import DefinitionError, SagaflowError
from sagaflow.contrib.flask.guard import Guard, _body
from sagaflow.guard import prune
from tests.guard.receivers.in_flask import create_app
from tests.guard.receivers.service import IN_THIS_PROCESS, running
from tests.guard.test_races import wait_until_blocked
from tests.support.database import query, unique_name

DJANGO = ["django", "django with ATOMIC_REQUESTS"]
REST = "rest framework with ATOMIC_REQUESTS"
FRAMEWORKS = [*IN_THIS_PROCESS, *DJANGO, "django async", REST]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def services(postgres, migrated_template, tmp_path_factory):
    """Starts each once. Django's migrate their own databases."""

    @cache
    def start(framework):
        template = migrated_template if framework in IN_THIS_PROCESS else None
        url = postgres.create_database(unique_name("receiver"), template)
        return stack.enter_context(running(framework, url, tmp_path_factory.mktemp("receiver")))

    with ExitStack() as stack:
        yield start


@pytest.fixture(params=FRAMEWORKS)
def service(request, services):
    service = services(request.param)
    query(service.database_url, "DELETE FROM effect; DELETE FROM sagaflow.guard_key")
    return service


def only(*frameworks):
    return pytest.mark.parametrize("service", frameworks, indirect=True)


def code(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    return response.status_code, response.json()["code"]


def test_a_repeat_gets_the_response_without_its_secrets(service):
    first, again = service.call(key='"a\\\\b"'), service.call(key="a\\b")
    assert (again.status_code, again.content) == (201, first.content)
    for header in ("Content-Type", "Location"):
        assert again.headers[header] == first.headers[header]
    for header in ("Set-Cookie", "X-Token"):
        assert header in first.headers
        assert header not in again.headers
    assert again.headers["Idempotent-Replayed"] == "true"
    assert service.effects() == ["book"]


@only("flask", "django")
def test_it_is_encrypted_with_the_keys_in_the_frameworks_settings(service):
    service.call()
    [stored] = query(service.database_url, "SELECT outcome, fingerprint FROM sagaflow.guard_key")
    assert [each[:4] for each in stored] == ["enc:", "enc:"]


def test_callers_share_nothing(service):
    mine = service.call()
    assert service.verify(caller="other").json() == {"applied": False}
    assert service.call(caller="other").content != mine.content
    assert code(service.call(caller=None)) == (403, "unknown_caller")
    assert code(service.verify(caller=None)) == (403, "unknown_caller")
    assert service.effects() == ["book", "book"]


def test_a_missing_or_malformed_key_is_a_400(service):
    for key in (None, "", '""', '"open', "a, b", "a,b", "é", "k" * 256):
        assert code(service.call(key=key)) == (400, "bad_key"), key
    assert "Compensates-Key" in service.call("/cancellations").json()["detail"]
    assert service.effects() == []


def test_another_request_under_the_key_is_a_422(service):
    def call(path="/shipments?a=1&b=2", body='{"fee": 0.1, "to": {"x": 1, "y": 2}}', **options):
        return service.call(path, data=body, headers=JSON, **options)

    first = call()
    assert call("/shipments?b=2&a=1", '{"to":{"y":2,"x":1},"fee":0.1}').content == first.content
    for other in (
        call(method="PUT"),
        call("/parcels?a=1&b=2"),
        call("/shipments?a=1&b=3"),
        call(body='{"fee": 0.10000000000000000001, "to": {"x": 1, "y": 2}}'),
        call(body='{"fee": "0.1", "to": {"x": 1, "y": 2}}'),
        call(body="[" * 100_000),
    ):
        assert code(other) == (422, "key_reused")
        assert "Idempotent-Rejected" not in other.headers
    assert service.effects() == ["book"]


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_forms_are_compared_by_their_content(service, method):
    def upload(label, to="Oslo"):
        return service.call(method=method, data={"to": to}, files={"label": ("label.txt", label)})

    def plain(**fields):
        return service.call(method=method, key="plain", data=fields)

    assert upload(b" A").json() == upload(b" A").json()
    assert code(upload(b" B")) == code(upload(b" A", to="Rome")) == (422, "key_reused")
    assert plain(to="Oslo", fee=5).json() == plain(fee=5, to="Oslo").json()
    assert code(plain(to="Rome", fee=5)) == (422, "key_reused")
    assert len(service.effects()) == 2
    if method == "POST":  # Django gives no other method's view its files.
        assert service.effects() == ["book A", "book"]


@only(*DJANGO)
def test_a_put_that_is_a_form_in_name_only_is_still_told_apart(service):
    def put(key, body, content_type="application/x-www-form-urlencoded"):
        return service.call(
            method="PUT", key=key, data=body, headers={"Content-Type": content_type}
        )

    assert put("empty", "", "multipart/form-data").status_code == 201
    assert put("k", "a=%E9" + "&" * 2000).status_code == 201
    assert code(put("k", "a=%E8" + "&" * 2000)) == (422, "key_reused")


def test_all_that_touches_a_key_in_flight_is_a_409_at_once(service, threads):
    with psycopg.connect(service.database_url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(7)")
        first = threads.submit(service.call, json={"fee": 5})
        wait_until_blocked(service.database_url)
        for response in (
            service.call(json={"fee": 5}),
            service.verify(),
            service.call("/cancellations", key="c", step="k"),
        ):
            assert code(response) == (409, "in_flight")
    booked = first.result()
    assert service.verify().json()["body"] == booked.text
    assert service.call("/cancellations", key="c", step="k").status_code == 200
    assert service.effects() == ["book", "refund 5", "email"]


def test_a_rejection_is_stored_without_the_views_writes(service):
    for status, how in ((402, {"status": "402"}), (422, {"fault": "reject"})):
        first, again = service.call(key=str(status), **how), service.call(key=str(status))
        assert (first.status_code, again.status_code, again.text) == (status, status, first.text)
        other = service.call(key=str(status), json={"fee": 1})
        assert "To try again, use a new key" in other.json()["detail"]
        assert {each.headers["Idempotent-Rejected"] for each in (first, again, other)} == {"true"}
    assert service.call(fault="not found").status_code == service.call().status_code == 404
    assert service.verify().json() == {"applied": False}
    assert service.call("/cancellations", step="k").status_code == 204
    assert service.effects() == []


def test_a_failure_stores_nothing_and_rolls_back(service):
    for status in (503, 429, 401):
        assert service.call(status=str(status)).status_code == status
    for fault in ("crash", "stream", "huge", "swallow"):
        assert service.call(fault=fault).status_code == 500, fault
    assert service.call(fault="sql", sql="COMMIT").status_code == 500
    race = "DO $$ BEGIN RAISE serialization_failure; END $$"
    assert code(service.call(fault="sql", sql=race)) == (409, "in_flight")
    assert service.effects() == []
    assert service.call(fault="recover").status_code == 201
    assert service.effects() == ["book", "recovered"]


@only(*IN_THIS_PROCESS)
def test_a_view_cannot_commit_around_its_guard(service):
    assert service.call(fault="second session").status_code == 500
    assert service.call(fault="second session reads").status_code == 201
    assert service.effects() == ["book"]


@only(REST)
def test_rest_frameworks_own_errors_and_function_views(service):
    first, again = service.call("/parcels", fault="invalid"), service.call("/parcels")
    assert (again.status_code, again.json()) == (400, first.json()) == (400, {"fee": "too low"})
    assert service.call("/parcels", key="2").json() == service.call("/parcels", key="2").json()
    assert service.call("/notes", key='"k"').json() == service.call("/notes", key="k").json()
    assert service.effects() == ["book", "kind"]


@only(REST)
def test_a_body_that_a_permission_has_parsed_is_still_compared(service):
    def call(fee):
        return service.call(data=fee, drain="yes", headers={"Content-Type": "text/plain"})

    assert call("5").json() == call("5").json()
    assert code(call("6")) == (422, "key_reused")
    assert service.effects() == ["book"]


@only("django async")
def test_a_django_task_is_in_the_guards_transaction_only_while_its_view_runs(service):
    assert service.call("/tasks").status_code == 402
    assert service.call("/tasks/end").status_code == 200
    assert service.effects() == ["at once", "later"]


def test_an_async_flask_view_needs_a_session_that_follows_it(engine):
    app, session = Flask(__name__), scoped_session(sessionmaker(engine))
    app.testing = True

    @app.post("/")
    @Guard(session, caller=lambda: "shop").step("book")
    async def book():
        pytest.fail("what it wrote would be lost")

    with pytest.raises(SagaflowError, match="Scope it by app context"):
        app.test_client().post("/", headers={"Idempotency-Key": "k"})
    session.remove()


def test_a_step_after_its_compensation_is_a_410(service):
    for _ in range(2):
        assert service.call("/cancellations", key="c", step="k").status_code == 204
    assert code(service.call("/cancellations", key="c", step="other")) == (422, "key_reused")
    assert service.verify("/cancellations", key="c").json()["applied"]
    assert code(service.call()) == (410, "already_compensated")
    assert service.effects() == []


def test_a_pruned_key_is_a_410(service):
    service.call()
    prune(service.database_url, older_than=timedelta(0))
    for response in (service.call(), service.verify(), service.call("/cancellations", step="k")):
        assert code(response) == (410, "pruned")
    assert service.effects() == ["book"]


@only(*DJANGO)
def test_a_guarded_function_on_the_orm(service):
    for what, outcome in (("kind", "Applied("), ("rude", "Rejected('no')")):
        first, again = (service.call(f"/notes/{what}").text for _ in range(2))
        assert first == again
        assert first.startswith(outcome)
    assert service.effects() == ["kind"]


@only("flask")
def test_a_body_that_cannot_be_compared_whole_is_refused(service):
    assert service.call(json={"fee": 1}, drain="yes").status_code == 500
    app = create_app(service.database_url)
    app.config["MAX_CONTENT_LENGTH"] = 10
    headers = {"Idempotency-Key": "k", "X-Caller": "shop"}
    for framing in ({}, {"HTTP_TRANSFER_ENCODING": "chunked", "wsgi.input_terminated": True}):
        response = app.test_client().post(
            "/shipments", data=b"x" * 11, headers=headers, environ_overrides=framing
        )
        assert response.status_code == 413
    assert service.effects() == []


@pytest.mark.parametrize("read", [lambda: request.get_data(), lambda: request.stream.read()])
@pytest.mark.parametrize(
    ("content_type", "body", "form"),
    [
        ("text/csv", b"fee\n5\n", {}),
        ("application/x-www-form-urlencoded", b"fee=5", {"fee": "5"}),
        (
            "multipart/form-data; boundary=b",
            b'--b\r\nContent-Disposition: form-data; name="fee"\r\n\r\n5\r\n--b--\r\n',
            {"fee": "5"},
        ),
    ],
)
def test_a_flask_view_still_has_its_whole_body(content_type, body, form, read):
    with Flask(__name__).test_request_context(method="POST", data=body, content_type=content_type):
        compared = _body()
        assert (list(compared.fields) if form else compared) == ([("fee", ["5"])] if form else body)
        assert request.form.to_dict() == form
        assert read() == body


@pytest.mark.parametrize("ending", ["begin", "close"])
def test_a_flask_view_is_told_that_the_guard_owns_its_transaction(engine, effects, ending):
    app, session = Flask(__name__), scoped_session(sessionmaker(engine))
    app.testing = True

    @app.post("/")
    @Guard(session, caller=lambda: "shop").step("book")
    def book():
        with session.begin_nested():
            session.execute(text("INSERT INTO effect (what) VALUES ('book')"))
        getattr(session, ending)()

    with pytest.raises(SagaflowError, match=f"A guarded view cannot {ending}"):
        app.test_client().post("/", headers={"Idempotency-Key": "k"})
    session.remove()
    assert effects() == []


def test_mistakes_are_named_when_declared():
    async def later():
        yield

    session = scoped_session(sessionmaker())
    guard = Guard(session, caller=lambda: "shop")
    for mistake, message in (
        (lambda: Guard(session, caller="shop"), "takes a function"),
        (lambda: Guard(session(), caller=lambda: "shop"), "db.session"),
        (lambda: guard.step("book")(later), "is a generator"),
        (lambda: guard.step("book"), "already has"),
        (lambda: guard.compensation("cancel", of="boko"), "use one of: book"),
        (lambda: guard.verify_view("boko"), "use one of: book"),
    ):
        with pytest.raises(DefinitionError, match=message):
            mistake()


@pytest.mark.parametrize(("status", "heard"), [(201, [[("book",)]]), (409, [])])
def test_flasks_after_commit_listeners_hear_only_of_the_guards_commit(database_url, status, heard):
    url, seen = database_url, []
    query(url, "CREATE TABLE effect (id serial, what text)")
    app = create_app(url)
    session = app.extensions["sqlalchemy"].session
    event.listen(
        session, "after_commit", lambda _: seen.append(query(url, "SELECT what FROM effect"))
    )
    headers = {"X-Caller": "a", "Idempotency-Key": unique_name("key"), "X-Status": str(status)}

    assert app.test_client().post("/shipments", headers=headers).status_code == status

    assert [each for each in seen if each] == heard
    assert len(seen) <= 1
