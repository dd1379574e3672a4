"""The program whose runs are frozen in tests/upgrade. It must run on every release, unchanged."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

from pydantic import BaseModel

from sagaflow import Context, Sagaflow, each, parallel, sleep, wait_for
from sagaflow.guard import guarded
from tests.support.host import ProviderClient, make_celery, write_journal

celery = make_celery("released")
sagas = Sagaflow(celery)
provider = ProviderClient()

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
KEYED = {"idempotent": 30 * DAY, "backoff": HOUR}


class Speed(Enum):
    FAST = 1


@dataclass
class Line:
    sku: str
    price: Decimal


class Order(BaseModel):
    customer: UUID
    placed: datetime
    speed: Speed
    lines: list[Line]
    marks: set[str]
    note: bytes
    gift: bool = False


class Approval(BaseModel):
    by: str


def calling(name):
    def call(ctx) -> str:
        return provider.call(ctx, name)

    call.__name__ = name
    return call


def step(name, undo=None, undo_options=KEYED, **options):
    declared = sagas.step(**options)(calling(name))
    if undo:
        declared.compensation(**undo_options)(calling(undo))
    return declared


@sagas.step(atomic=True)
def record(ctx: Context[Order]) -> Line:
    write_journal(ctx, "record")
    return ctx.input.lines[0]


@record.compensation(atomic=True)
def erase(ctx) -> None:
    write_journal(ctx, f"erase {ctx.result(record).price}")


@sagas.step(idempotent=False, irreversible=True, attempts=1)
def print_receipt(ctx):
    provider.call(ctx, "print_receipt")
    return object()


@sagas.step(atomic=True, harmless=True)
def announce(ctx) -> None:
    ctx.publish("order.placed", Approval(by="shop"), id=ctx.run_id)


charge = step("charge", "refund", **KEYED)
ship = step("ship", idempotent=False, irreversible=True)
ship.verify(lambda ctx: provider.verify(ctx, "ship"))
pay = step("pay", idempotent=False, irreversible=True, attempts=1, settle=0)
pay_soon = step("pay_soon", idempotent=False, irreversible=True, attempts=1, settle=2)
pay_slowly = step("pay_slowly", idempotent=False, irreversible=True, attempts=1, settle=3 * DAY)
pack = step("pack", harmless=True, **KEYED)
book = step("book", "unbook", {"idempotent": False, "attempts": 1}, idempotent=False)
invoice = step("invoice", "withdraw", if_fails="park", **KEYED)
hold = step(
    "hold", "free", {**KEYED, "safe_if_absent": True}, idempotent=False, attempts=1, settle=HOUR
)
suspend = step("suspend", "resume", idempotent=True, backoff=HOUR)
reserve = step("reserve", "release", **KEYED)
label = step("label", "void", **KEYED)
wrap = step("wrap", harmless=True, when=lambda ctx: ctx.input.gift, **KEYED)
mail = step("mail", idempotent=False, harmless=True, attempts=1, if_fails="continue")
apologise = step("apologise", harmless=True, **KEYED)
archive = step("archive", harmless=True, **KEYED)
welcome = step("welcome", harmless=True, **KEYED)
approval = wait_for("approval", timeout=30 * DAY, payload=Approval)
lines = each(reserve | each(label, over=lambda ctx: [1, 2]), over=lambda ctx: ctx.input.lines)


def saga(name, flow, **options):
    return sagas.saga(name, flow, input=Order, **options)


checkout = saga("checkout", record | charge | ship)
payout = saga("payout", charge | pay | pack)
quick_payout = saga("quick_payout", pay_soon | approval)
slow_payout = saga("slow_payout", pay_slowly)
booking = saga("booking", book | pack)
invoicing = saga("invoicing", charge | invoice)
holding = saga("holding", charge | hold)
suspension = saga("suspension", suspend | pack)
receipt = saga("receipt", print_receipt | pack)
basket = saga("basket", lines | pack)
branches = saga("branches", parallel(charge, wrap | mail | sleep(HOUR) | pack))
approved = saga("approved", charge | approval | pack)
locked = saga("locked", charge | approval, lock=lambda order: order.customer)
hurried = saga("hurried", charge | approval, deadline=HOUR)
hooked = saga("hooked", charge | pack, on_rollback=apologise, on_compensated=archive)
announcing = saga("announcing", announce)
greeting = sagas.saga("greeting", welcome, input=Approval, on="order.placed")


@guarded("book-room")
def book_room(db, line: Line) -> Line:
    db.exec_driver_sql("INSERT INTO journal (run_id, entry) VALUES ('guard', 'booked')")
    return line


@book_room.compensation("free-room")
def free_room(db, line: Line) -> None:
    db.exec_driver_sql("INSERT INTO journal (run_id, entry) VALUES ('guard', 'freed')")
