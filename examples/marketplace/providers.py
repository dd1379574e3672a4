"""The client for the gateways, the sellers and the carrier."""

import os

import requests

from sagaflow import Context
from sagaflow.contrib.http import check_response

URL = os.environ["PROVIDERS_URL"]


def call(ctx: Context, provider: str, operation: str, **fields: str | int) -> str:
    """Returns the effect's id. A refusal raises `Rejected`; a 500 or a lost reply leaves doubt."""
    response = requests.post(
        f"{URL}/{provider}/{operation}",
        json={"order": ctx.run_id, **fields},
        headers={"Idempotency-Key": ctx.key},
        timeout=ctx.time_left,
        allow_redirects=False,
    )
    return str(check_response(response).json()["id"])


def find(ctx: Context, provider: str) -> str | None:
    """The id of the effect that has this action's key, if there is one."""
    response = requests.get(f"{URL}/{provider}/effects/{ctx.key}", timeout=ctx.time_left)
    response.raise_for_status()  # An error means "cannot tell", never "not there".
    found: str | None = response.json()["id"]
    return found
