"""Sagas whose providers have limits, or go down."""

import os
import signal
from datetime import timedelta

from sagaflow import Sagaflow, each
from tests.support.host import ProviderClient, make_celery, write_journal

celery = make_celery("gateways")
sagas = Sagaflow(celery)
provider = ProviderClient()

QUICKLY = {"backoff": 0.05, "backoff_max": 0.2}
KEYED = {"idempotent": timedelta(days=1), **QUICKLY}


def declare(name, **options):
    @sagas.step(name=name, provider=sagas.provider(f"{name}s", **options), irreversible=True)
    def call(ctx) -> str:
        return provider.call(ctx, name)

    return call


@sagas.step(atomic=True, harmless=True, **QUICKLY)
def book(ctx) -> None:
    write_journal(ctx, "booked")
    provider.call(ctx, "book")


@sagas.step(harmless=True, attempts=2, **KEYED)
def crash(ctx) -> None:
    provider.call(ctx, "crash")
    os.kill(os.getpid(), signal.SIGKILL)


charge = declare("charge", **KEYED)
label = declare("label", concurrency=2, **KEYED)
text = declare("text", rate="20/s", **KEYED)

charging = sagas.saga("charging", charge)
booking = sagas.saga("booking", book | charge)
labelling = sagas.saga("labelling", label)
booking_labels = sagas.saga("booking_labels", book | label)
texting = sagas.saga("texting", text)
texting_all = sagas.saga("texting_all", each(text, over=lambda ctx: range(10), concurrency=4))
printing = sagas.saga("printing", declare("print", concurrency=1, timeout=1, settle=0, **KEYED))
quoting = sagas.saga("quoting", declare("quote", timeout=1, settle=0, **KEYED))
crashing = sagas.saga("crashing", crash)
