from uuid import uuid4

from flask import Blueprint, request, url_for
from sqlalchemy.exc import IntegrityError

from sagaflow import RunNotFound

from .extensions import db, sagas
from .models import Account
from .onboarding import SignUp, onboard

views = Blueprint("signups", __name__)


@views.post("/signups")
def sign_up():
    email, card = (request.form.get(name, "").strip() for name in ("email", "card"))
    if "@" not in email or not card or len(email) > 254 or not (email + card).isprintable():
        return {"error": "Send a form with an email and a card."}, 400
    account = Account(id=str(uuid4()), email=email)
    db.session.add(account)
    run = onboard.start(SignUp(account.id, email, card), id=account.id)
    try:
        db.session.commit()  # The account and its run: both or neither.
    except IntegrityError:
        db.session.rollback()
        return {"error": "That address has already signed up."}, 409
    return {"id": run.id}, 202, {"Location": url_for(".progress", id=run.id)}


@views.get("/signups/<id>")
def progress(id):
    try:
        run = sagas.get(id)
    except RunNotFound:
        return {"error": "There is no such sign-up."}, 404
    return {"state": run.state, "steps": {name: step.state for name, step in run.steps.items()}}
