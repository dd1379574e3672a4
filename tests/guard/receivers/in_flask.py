import asyncio
import uuid
from functools import wraps

from flask import Flask, abort, make_response, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import NullPool, text
from sqlalchemy.exc import IntegrityError

from sagaflow import Rejected
from sagaflow.contrib.flask.guard import Guard


def create_app(database_url, *, is_async=False):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = database_url.replace("://", "+psycopg://", 1)
    app.config["SAGAFLOW_ENCRYPTION_KEYS"] = ["A" * 43]
    db = SQLAlchemy(app, engine_options={"poolclass": NullPool})
    guard = Guard(db.session, caller=lambda: request.headers.get("X-Caller"))

    class Effect(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        what = db.Column(db.Text)

    def as_asked(view):
        @wraps(view)
        async def async_view(**arguments):
            await asyncio.sleep(0)
            return view(**arguments)

        return async_view if is_async else view

    @app.before_request
    def read_early():
        if "X-Drain" in request.headers:
            request.stream.read()
        request.form  # noqa: B018 (as a CSRF check does)

    @app.route("/shipments", methods=["POST", "PUT"])
    @app.post("/parcels")
    @guard.step("book")
    @as_asked
    def book():
        asked = request.get_json(silent=True) or {}
        upload = request.files["label"].read().decode() if request.files else ""
        db.session.add(Effect(what=f"book{upload}"))
        db.session.commit()
        db.session.execute(text("SELECT pg_advisory_xact_lock_shared(7)"))
        match request.headers.get("X-Fault"):
            case "crash":
                raise RuntimeError
            case "reject":
                raise Rejected("too heavy")
            case "not found":
                abort(404)
            case "stream":
                return iter([b"a"])
            case "huge":
                return b"x" * (2 << 20)
            case "second session":
                with app.app_context():
                    db.session.add(Effect(what="escaped"))
                    db.session.commit()
            case "second session reads":
                with app.app_context():
                    db.session.scalar(db.select(Effect))
            case "sql":
                db.session.execute(text(request.headers["X-Sql"]))
            case "swallow" | "recover" as fault:
                db.session.add(Effect(what=None))
                try:
                    db.session.commit()
                except IntegrityError:
                    if fault == "recover":
                        db.session.rollback()
                        db.session.add(Effect(what="recovered"))
        status = int(request.headers.get("X-Status", 201))
        response = make_response({"id": str(uuid.uuid4()), "fee": asked.get("fee")}, status)
        response.headers.update({"Location": "/shipments/1", "X-Token": "secret"})
        response.set_cookie("session", "secret")
        return response

    @app.post("/cancellations")
    @guard.compensation("cancel", of="book")
    @as_asked
    def cancel(step):
        if db.session.scalar(db.select(Effect).filter_by(what="email")):
            return {"error": "already cancelled"}, 400
        db.session.add_all([Effect(what=f"refund {step.json()['fee']}"), Effect(what="email")])
        return {"cancelled": step.json()["id"]}

    app.get("/shipments/verify")(guard.verify_view("book"))
    app.get("/cancellations/verify")(guard.verify_view("cancel"))
    return app
