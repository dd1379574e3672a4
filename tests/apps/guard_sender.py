"""A saga that books a shipment with a guarded service, and then has to cancel it."""

import json

import requests

from sagaflow import Applied, NotApplied, Rejected, Sagaflow
from sagaflow.contrib.http import check_response
from tests.support.host import make_celery

celery = make_celery("sender")
sagas = Sagaflow(celery)
QUICKLY = {"backoff": 0.05, "backoff_max": 0.2, "settle": 0.1}


def send(ctx, method, path, headers=None, **options):
    headers = {"Idempotency-Key": ctx.key, "X-Caller": "shop", **(headers or {})}
    return check_response(
        requests.request(
            method, ctx.input + path, headers=headers, timeout=ctx.time_left, **options
        )
    )


@sagas.step(idempotent=True, attempts=1, **QUICKLY)
def book(ctx) -> str:
    return send(ctx, "POST", "/shipments", json={"fee": "4.90"}).json()["id"]


@book.verify
def find_booking(ctx):
    found = send(ctx, "GET", "/shipments/verify").json()
    return Applied(json.loads(found["body"])["id"]) if found["applied"] else NotApplied()


@book.compensation(idempotent=True, safe_if_absent=True, **QUICKLY)
def cancel(ctx) -> None:
    send(ctx, "POST", "/cancellations", {"Compensates-Key": ctx.step_key})


@sagas.step(idempotent=True, harmless=True)
def charge(ctx) -> None:
    raise Rejected("card declined")


checkout = sagas.saga("checkout", book | charge)
