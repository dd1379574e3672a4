"""Sagas that put a marker in every kind of value that sagaflow stores."""

from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from sagaflow import Pending, Rejected, Sagaflow, each, optional, wait_for
from sagaflow.guard import guarded
from sagaflow.services import command, serve
from tests.support.host import ProviderClient, make_celery

celery = make_celery("clinic")
sagas = Sagaflow(celery)
provider = ProviderClient()
ward = ContextVar("ward", default=None)
DAY = timedelta(days=1)


def marker(kind, patient):
    return f"secret-{patient}-{kind}"


def mark(kind, ctx):
    return marker(kind, ctx.input["patient"])


@contextmanager
def in_ward(value):
    token = ward.set(value)
    try:
        yield
    finally:
        ward.reset(token)


sagas.carry("ward", capture=ward.get, restore=in_ward, identifies=True)


@guarded("prescribe")
def prescribe(db, patient: str) -> str:
    return marker("outcome", patient)


@sagas.step(atomic=True, harmless=True)
def admit(ctx) -> str:
    prescribe(ctx.db, ctx.input["patient"], key=ctx.key, caller="clinic")
    ctx.publish("admitted", {"patient": ctx.input["patient"], "says": mark("event", ctx)})
    return mark("result", ctx)


@sagas.step(idempotent=DAY, harmless=True)
def examine(ctx) -> None:
    sagas.publish("examined", mark("published", ctx), id=ctx.key)


@sagas.step(idempotent=DAY, harmless=True)
def insure(ctx) -> str:
    raise Pending(DAY, match=f"claim-{ctx.run_id}")


@command(sagas, "scan", within=DAY)
def ask_for_scan(ctx):
    return {"patient": ctx.input["patient"], "says": mark("command", ctx)}


@sagas.step(idempotent=DAY, harmless=True)
def scan(ctx) -> str:
    return mark("reply", ctx)


@sagas.step(idempotent=False, irreversible=True, settle=0)
def operate(ctx) -> str:
    raise ConnectionError(mark("error", ctx))


@sagas.step(idempotent=DAY, harmless=True)
def bill(ctx) -> None:
    raise Rejected(mark("rejection", ctx))


def by_patient(input):
    return {"patient": input["patient"]}


consent = wait_for("consent", timeout=DAY, match=lambda ctx: f"form-{ctx.run_id}")
visit = sagas.saga(
    "visit",
    admit
    | each(examine, over=lambda ctx: [mark("item", ctx)])
    | consent
    | insure
    | ask_for_scan
    | operate
    | optional(bill),
    tags=by_patient,
    lock=lambda input: marker("lock", input["patient"]).replace("secret", "open"),
)
serve(sagas, "scan", sagas.saga("scanning", scan, tags=by_patient), result=scan)
noting = sagas.saga(
    "noting",
    sagas.step(name="note", atomic=True, harmless=True)(lambda ctx: None),
    on="admitted",
    tags=by_patient,
)


def paying(name, **options):
    def pay(ctx):
        return provider.call(ctx, name, ctx.input)

    return sagas.step(name=name, idempotent=False, irreversible=True, **options)(pay)


pay, post = paying("pay"), paying("post")
payment = sagas.saga("payment", pay | post)


def form_of(ctx):
    provider.call(ctx, "form")
    return ctx.run_id


signed = wait_for("signed", timeout=DAY, match=form_of)
signing = sagas.saga("signing", signed | post)
