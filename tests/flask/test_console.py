import re

import pytest
from flask import g, request, session

from tests.apps.flask_shop import approval, sagas
from tests.support.database import query


@pytest.fixture
def app(make_app):
    app = make_app(eager=True, SECRET_KEY="for this test")

    @app.before_request
    def load_user():
        g.user = session.get("user")
        request.form.get("token")  # Reads the body, as a CSRF check does.

    app.register_blueprint(
        sagas.console(lambda: g.user, values=lambda: g.user == "val"), url_prefix="/ops/sagas"
    )
    with app.app_context():
        approval.start(id="order-7")
    return app


def test_the_console_refuses_whom_the_app_does_not_name(app):
    client = app.test_client()
    for page in ("", "runs", "run?id=order-7"):
        assert client.get(f"/ops/sagas/{page}").status_code == 403
    assert client.post("/ops/sagas/run?id=order-7").status_code == 403


def test_values_are_for_whom_the_app_says(app):
    client = app.test_client()
    for user, shown in (("val", True), ("ada", False)):
        with client.session_transaction() as cookie:
            cookie["user"] = user
        assert ('id="values"' in client.get("/ops/sagas/run?id=order-7").text) is shown


def test_a_move_under_the_prefix_is_recorded_with_the_apps_user(app, database_url):
    client = app.test_client()
    with client.session_transaction() as cookie:
        cookie["user"] = "ada"
    assert 'href="/ops/sagas/runs"' in client.get("/ops/sagas", follow_redirects=True).text
    page = client.get("/ops/sagas/run?id=order-7").text
    assert client.get(re.search(r'href="([^"]+\.css)', page)[1]).mimetype == "text/css"
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
    assert client.post("/ops/sagas/run?id=order-7", data={**form, "csrf": "x"}).status_code == 403
    moved = client.post("/ops/sagas/run?id=order-7", data={**form, "stated": "on"})
    assert moved.location == "/ops/sagas/run?id=order-7"
    assert "ada (console)" in str(query(database_url, "SELECT * FROM sagaflow.event"))
