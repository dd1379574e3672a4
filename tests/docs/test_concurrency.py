"""The page on many calls at once."""

from datetime import timedelta
from functools import partial

import httpx
from celery import Celery
from flask import Flask, request

from sagaflow import Context, Sagaflow
from sagaflow.contrib.http import check_response
from tests.docs.manual import execute, from_page
from tests.support.browser import serving


@from_page("docs/concurrency.md", program="async def charge")
def test_the_async_step_charges_under_its_key(kit, program):
    psp, charges = Flask("psp"), {}

    @psp.post("/charges")
    def charge():
        charges[request.headers["Idempotency-Key"]] = request.json["amount"]
        return {"id": "ch_1"}

    with serving(psp) as url:
        names = {"httpx": httpx, "timedelta": timedelta, "check_response": check_response}
        names |= {"Sagaflow": partial(Sagaflow, database_url=kit.database_url), "Context": Context}
        shop = execute(program, celery=Celery(set_as_current=False), PSP_URL=url, **names)
        run = shop["sagas"].saga("checkout", shop["charge"]).start(30).wait()

    assert run.result(shop["charge"]) == "ch_1"
    assert charges == {run.steps["charge"].key: 30}
