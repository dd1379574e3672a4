"""The saga."""

from dataclasses import dataclass
from datetime import timedelta

import requests
from flask import current_app

from sagaflow import Context
from sagaflow.contrib.http import check_response

from .extensions import db, sagas
from .models import Account, Project

PRICE_IN_CENTS = 2900
KEY_WINDOW = timedelta(hours=24)  # How long each provider remembers an Idempotency-Key.

workspaces = sagas.provider("workspaces", idempotent=KEY_WINDOW)
billing = sagas.provider("billing", idempotent=KEY_WINDOW)


@dataclass
class SignUp:
    account_id: str
    email: str
    card: str  # The provider's token. Inputs are stored, so never a card's number.


def post(ctx: Context, path: str, **body: object) -> str:
    response = requests.post(
        f"{current_app.config['PROVIDER_URL']}/{path}",
        json=body,
        headers={"Idempotency-Key": ctx.key},
        timeout=ctx.time_left,
        allow_redirects=False,
    )
    return check_response(response).json()["id"]


@sagas.step(provider=workspaces)
def provision(ctx: Context[SignUp]) -> str:
    return post(ctx, "workspaces", owner=ctx.input.email)


@provision.compensation()
def deprovision(ctx: Context[SignUp]) -> None:
    post(ctx, "workspace-removals", workspace=ctx.result(provision))


@sagas.step(provider=billing)
def charge(ctx: Context[SignUp]) -> str:
    return post(ctx, "charges", card=ctx.input.card, amount=PRICE_IN_CENTS)


@charge.compensation()
def refund(ctx: Context[SignUp]) -> None:
    post(ctx, "refunds", charge=ctx.result(charge))


# A slow or failed email is no reason to refund anyone, or to keep them waiting: it gets one short
# try, and the run goes on whatever became of it.
@sagas.step(
    idempotent=False,
    harmless=True,
    if_fails="continue",
    timeout=3,
    settle=0,
    attempts=1,
    hold_for=0,
)
def send_welcome(ctx: Context[SignUp]) -> None:
    post(ctx, "emails", to=ctx.input.email, template="welcome")


@sagas.step(atomic=True, irreversible=True)
def create_project(ctx: Context[SignUp]) -> None:
    account = db.session.get_one(Account, ctx.input.account_id)
    account.status = "active"
    db.session.add(Project(account_id=account.id, name="Default", workspace=ctx.result(provision)))


@sagas.step(atomic=True, harmless=True)
def remove_account(ctx: Context[SignUp]) -> None:
    """So that the address can sign up again, with another card."""
    Account.query.filter_by(id=ctx.input.account_id).delete()


onboard = sagas.saga(
    "onboard",
    provision | charge | send_welcome | create_project,
    input=SignUp,
    on_compensated=remove_account,
)
