"""A shop whose workers each have the steps of one queue only: the one in TEST_PART."""

import os

from sagaflow import Context, Sagaflow, first_of, optional, parallel, repeat, wait_for
from tests.support.host import ProviderClient, make_celery

celery = make_celery("split")
sagas = Sagaflow(celery)
provider = ProviderClient()
part = os.environ.get("TEST_PART")
AN_HOUR = {"backoff": 3600, "backoff_max": 3600}


def calling(operation):
    def action(ctx: Context[int]) -> None:
        provider.call(ctx, operation)

    return action


def step(name, queue, **options):
    return sagas.step(name=name, queue=queue, **options)(calling(name))


def undecided(ctx):
    provider.call(ctx, "when")


if part != "mail":
    charge = step("charge", "pay", idempotent=False)
    charge.compensation(name="refund", queue="pay", idempotent=False)(calling("refund"))
    book = step("book", "pay", idempotent=True, harmless=True, **AN_HOUR)
    tip = step("tip", "pay", idempotent=True, harmless=True, when=undecided, **AN_HOUR)
    reserve = step("reserve", "pay", idempotent=False)
    reserve.compensation(name="release", queue="stock", idempotent=True, **AN_HOUR)(
        calling("release")
    )

if part != "pay":
    email = step("email", "mail", idempotent=False, harmless=True)
    ship = step("ship", "mail", idempotent=False, irreversible=True, settle=0, backoff=0)
    tell = step("tell", "mail", idempotent=True, harmless=True, backoff=1)
    ask = step("ask", "mail", idempotent=True, harmless=True, **AN_HOUR)
    thank = step("thank", "mail", idempotent=True, harmless=True, when=undecided, **AN_HOUR)
    wrap = step("wrap", "mail", idempotent=True, settle=3, backoff=0)
    wrap.compensation(name="unwrap", queue="mail", idempotent=True)(calling("unwrap"))

if part is None:
    mailing = sagas.saga("mailing", charge | email)
    shipping = sagas.saga("shipping", charge | ship)
    booking = sagas.saga("booking", charge | book, on_rollback=tell)
    both = sagas.saga("both", parallel(book, ask))
    perhaps = sagas.saga("perhaps", parallel(tip, thank))
    wrapping = sagas.saga("wrapping", charge | wrap | wait_for("never", timeout=3600))
    reserving = sagas.saga("reserving", reserve | email)

    either = sagas.saga("either", first_of(reserve | email, charge) | tell)
    unsure = sagas.saga("unsure", parallel(first_of(ship, reserve), optional(charge)))
    note = step("note", "celery", idempotent=True, harmless=True)
    trying = repeat(
        note | optional(charge | email), until=lambda ctx: ctx.succeeded(email), at_most=3
    )
    insisting = sagas.saga("insisting", trying)
