import pytest
from flask import abort
from sqlalchemy import make_url, text
from sqlalchemy.exc import IntegrityError

from sagaflow import SagaflowError, SignalRefused
from sagaflow.contrib.flask import NotCommitted
from sagaflow.testing.processes import wait_until
from tests.apps.flask_shop import Audit, Entry, approval, db, hurried, noting, sagas
from tests.support.database import query


@pytest.fixture
def stored(database_url):
    return lambda: [id for (id,) in query(database_url, "SELECT id FROM sagaflow.run ORDER BY id")]


def respond(app, view):
    app.get("/")(lambda: view() or "ok")
    return app.test_client().get("/")


def read_and_start():
    Entry.query.count()
    noting.start(id="a")


def test_with_no_transaction_open_a_start_commits_by_itself(make_app, stored):
    with make_app().app_context():
        noting.start(id="a")
        assert stored() == ["a"]


@pytest.mark.parametrize(("end", "runs"), [("commit", ["a", "b"]), ("rollback", [])])
def test_a_start_ends_as_the_open_transaction_does(make_app, stored, end, runs):
    with make_app().app_context():
        db.session.add(Entry())
        run = noting.start(id="a")
        noting.start_many({"b": None})
        assert stored() == []
        with pytest.raises(SagaflowError, match="still open"):
            run.wait(1)
        getattr(db.session, end)()
    assert stored() == runs


@pytest.mark.parametrize(("end", "state"), [("commit", "closed"), ("rollback", "parked")])
def test_a_recovery_move_ends_as_the_open_transaction_does(make_app, end, state):
    with make_app(eager=True).app_context():
        parked = approval.start(id="a").wait(1)
        db.session.add(Entry())

        parked.close()

        assert sagas.get("a").state == "parked"
        getattr(db.session, end)()
        assert sagas.get("a").state == state


def test_the_same_database_under_another_url_is_joined(make_app, database_url, stored):
    other_spelling = make_url(database_url).update_query_dict({"connect_timeout": "9"})
    with make_app(SAGAFLOW_DATABASE_URL=other_spelling).app_context():
        read_and_start()
        db.session.rollback()
    assert stored() == []


@pytest.mark.parametrize("host", ["postgresql", "sqlite"])
def test_a_transaction_on_another_database_is_not_joined(
    make_app, database_url, other_database_url, stored, host
):
    url = other_database_url if host == "postgresql" else "sqlite://"
    with make_app(url, SAGAFLOW_DATABASE_URL=database_url).app_context():
        read_and_start()
        assert stored() == ["a"]


def test_a_view_that_never_commits_does_not_report_success(make_app, stored, caplog):
    assert respond(make_app(), read_and_start).status_code == 500
    assert "Call db.session.commit()" in caplog.text
    assert stored() == []


def test_a_view_that_fails_keeps_its_own_status(make_app, stored):
    assert respond(make_app(), lambda: read_and_start() or abort(409)).status_code == 409
    assert stored() == []


def test_the_apps_own_hook_may_commit(make_app, stored):
    app = make_app()
    app.after_request(lambda response: db.session.commit() or response)
    assert respond(app, read_and_start).status_code == 200
    assert stored() == ["a"]


def start_in_savepoint():
    with db.session.begin_nested():
        noting.start(id="a")


def close_and_commit_something_else():
    read_and_start()
    db.session.close()
    db.session.add(Entry())
    db.session.commit()


def cancel_after_a_read():
    run = noting.start()
    Entry.query.count()
    run.cancel()


@pytest.mark.parametrize(
    "work",
    [
        read_and_start,
        start_in_savepoint,
        close_and_commit_something_else,
        cancel_after_a_read,
        lambda: noting.start(session=db.session),
        lambda: noting.start_many([None], session=db.session()),
        lambda: sagas.publish("order.placed", session=db.session),
    ],
)
def test_outside_a_request_the_end_of_the_context_raises(make_app, work):
    with pytest.raises(NotCommitted), make_app().app_context():
        work()


def test_what_lost_nothing_is_not_reported(make_app, stored):
    with make_app().app_context():
        noting.start(id="a")
        sagas.publish("order.placed", id="e")
        read_and_start()
        sagas.publish("order.placed", id="e")
        noting.start_many({"a": None})
        savepoint = db.session.begin_nested()
        noting.start(id="b")
        savepoint.rollback()
    assert stored() == ["a"]


def test_in_eager_mode_the_commit_runs_the_saga(make_app):
    with make_app(eager=True).app_context():
        read_and_start()
        db.session.commit()
        assert sagas.get("a").state == "completed"
        assert Entry.query.one().entry == "corner"


@pytest.mark.parametrize(("also_starts", "status"), [(False, 200), (True, 500)])
def test_a_view_may_handle_a_late_signal(make_app, database_url, also_starts, status):
    def view():
        Entry.query.count()
        if also_starts:
            noting.start()
        with pytest.raises(SignalRefused, match="too late"):
            run.signal("paid")

    app = make_app(eager=True)
    with app.app_context():
        run = hurried.start(id="a")
    late = "SELECT FROM sagaflow.run WHERE updated_at < now() - interval '0.2 s'"
    wait_until(lambda: query(database_url, late), 10, "the timeout to pass")
    assert respond(app, view).status_code == status


WRITES = {
    "pending": lambda: db.session.add(Entry()),
    "flushed": lambda: db.session.add(Entry()) or db.session.flush(),
    "by sql": lambda: db.session.execute(text("INSERT INTO journal (entry) VALUES ('x')")),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("host", ["postgresql", "sqlite"])
def test_no_run_is_started_ahead_of_writes_to_another_database(
    make_app, database_url, other_database_url, stored, host, write
):
    url = other_database_url if host == "postgresql" else "sqlite://"
    with make_app(url, SAGAFLOW_DATABASE_URL=database_url).app_context():
        WRITES[write]()
        for call in (noting.start, lambda: sagas.publish("order.placed")):
            with pytest.raises(SagaflowError, match="Commit those first"):
                call()
        db.session.commit()
        noting.start(id="a")
    assert stored() == ["a"]


def test_no_run_is_started_ahead_of_a_binds_own_transaction(make_app, stored):
    with make_app().app_context(), db.engines["audit"].begin() as connection:
        connection.execute(db.insert(Audit))
        with pytest.raises(SagaflowError, match="session="):
            noting.start(id="a")
        noting.start(id="b", session=connection)
    assert stored() == ["b"]


def test_a_run_is_committed_only_after_the_sessions_other_binds(make_app, database_url, stored):
    with make_app().app_context():
        query(database_url, "ALTER TABLE audit ADD one int DEFAULT 1 UNIQUE INITIALLY DEFERRED")
        for _ in range(20):  # SQLAlchemy's order is that of a set.
            db.session.add_all([Audit(), Audit()])
            noting.start()
            with pytest.raises(IntegrityError):
                db.session.commit()
            db.session.rollback()
        db.session.add(Audit())
        noting.start(id="a")
        db.session.commit()
    assert (stored(), query(database_url, "SELECT one FROM audit")) == (["a"], [(1,)])
