"""The sagas that the workers run: every shape, over every contract."""

import os
import time
from pathlib import Path

from celery import Celery, signals
from sqlalchemy import text

from sagaflow import (
    Rejected,
    Sagaflow,
    each,
    first_of,
    optional,
    parallel,
    repeat,
    sleep,
    wait_for,
    when,
)
from sagaflow.store import runs
from tests.chaos import client, sabotage, traps
from tests.chaos.contracts import CONTRACTS, NEVER, PROVIDERS, UNDO, WITHIN, provider_of
from tests.chaos.orders import DEADLINE, NAP, PAYMENT_TIMEOUT, ROUND_DELAY, ROUNDS, Order

celery = Celery("chaos", broker=os.environ["CHAOS_BROKER_URL"])
sagas = Sagaflow(celery)

if flaw := os.environ.get("CHAOS_SABOTAGE"):
    sabotage.FLAWS[flaw]()

IS_ASYNC = "SAGAFLOW_ASYNC_CONCURRENCY" in os.environ
STEPS = {}
DECLARED = {name: sagas.provider(name, **limits) for name, (limits, _) in PROVIDERS.items()}
PER_ITEM = ("seat", "voucher", "pack", "label", "offer")
PER_ITEM += tuple(UNDO[name] for name in PER_ITEM)
PER_ROUND = ("collect", "repay")
# No constraint, so that the table takes a second write as readily as the first.
WRITE = text("INSERT INTO journal VALUES (:run_id, :slot, :at, :receipt, :undoes)")


@signals.task_received.connect
def at_work(**_):
    Path(os.environ["CHAOS_TRAPS"], f"at-work-{os.getpid()}").touch()


@signals.task_prerun.connect
def before_task(task, args, **_):
    name = task.name.rpartition(".")[2]
    contract = CONTRACTS.get(name)
    # A late call does its harm where the run may have repeated it, with no key to drop it by.
    if contract and contract.memory == NEVER and contract.verify:
        traps.reach(traps.BEFORE_CALL, args[0], name)
    if contract and contract.atomic:
        traps.reach(traps.BEFORE_TRANSACTION, args[0], name)
    client.note_task_start()


def save_shared(database, saves, lead, save=runs.save_shared):
    outcomes = save(database, saves, lead)
    if len(saves) > 1:
        traps.reach(traps.MID_BATCH, saves[0].id, "batch")
    return outcomes


runs.save_shared = save_shared


def slot(ctx, name):
    if name in PER_ROUND:
        return f"{name}[{ctx.round}]"
    return f"{name}[{ctx.item}]" if name in PER_ITEM else name


def act(ctx, name, undoes=None):
    if not CONTRACTS[name].atomic:
        receipt = client.call(ctx, slot(ctx, name), undoes)
        traps.reach(traps.AFTER_EFFECT, ctx.run_id, name)
        return receipt
    receipt = f"{ctx.key}/{ctx.attempt}"
    row = {"run_id": ctx.run_id, "slot": name, "receipt": receipt, "undoes": undoes}
    ctx.db.execute(WRITE, row | {"at": time.monotonic()})
    if name == "book" and ctx.input.overdrawn:
        raise Rejected("overdrawn")
    traps.reach(traps.IN_TRANSACTION, ctx.run_id, name)
    return receipt


def declare(decorator, name, undone=lambda ctx: None, **options):
    """`undone` gives the receipt or the key of what it undoes."""

    async def act_async(ctx):
        receipt = await client.acall(ctx, slot(ctx, name), undone(ctx))
        traps.reach(traps.AFTER_EFFECT, ctx.run_id, name)
        return receipt

    async def verify_async(ctx):
        return await client.averify(ctx, slot(ctx, name))

    contract = CONTRACTS[name]
    is_async = IS_ASYNC and not contract.atomic
    function = act_async if is_async else lambda ctx: act(ctx, name, undone(ctx))
    action = decorator(name=name, **contract.options, **options)(function)
    if contract.verify:
        action.verify(verify_async if is_async else lambda ctx: client.verify(ctx, slot(ctx, name)))
    return action


def step(name, **options):
    if provider := DECLARED.get(provider_of(name)):
        options["provider"] = provider
    declared = STEPS[name] = declare(sagas.step, name, **options)

    def undone(ctx):
        return ctx.step_key if CONTRACTS[UNDO[name]].safe_if_absent else ctx.result(declared)

    if name in UNDO:
        declare(declared.compensation, UNDO[name], undone)
    return declared


reserve, book, hold, seat, voucher = map(step, ("reserve", "book", "hold", "seat", "voucher"))
charge, debit, authorize, transfer = map(step, ("charge", "debit", "authorize", "transfer"))
ship, invoice = step("ship"), step("invoice")
wire = step("wire", queue="bank")
insure = step("insure", when=lambda ctx: ctx.input.insured)
email = step("email", if_fails="continue")
paid = STEPS["paid"] = wait_for("paid", timeout=PAYMENT_TIMEOUT, payload=str)
seats = each(seat | voucher, over=lambda ctx: list(range(ctx.input.travellers)), concurrency=2)
pay_a, confirm_a, pay_b = map(step, ("pay_a", "confirm_a", "pay_b"))
pack, label, collect = map(step, ("pack", "label", "collect"))
sellers = each(optional(pack | label), over=lambda ctx: range(ctx.input.sellers), concurrency=2)
settle_up = when(lambda ctx: any(ctx.succeeded(sellers)), charge, otherwise=invoice)
dun = repeat(
    optional(collect), until=lambda ctx: ctx.succeeded(collect), at_most=ROUNDS, delay=ROUND_DELAY
)
sepa, wallet, offer = map(step, ("sepa", "wallet", "offer"))
pay_later = first_of(sepa | confirm_a, wallet, pay_b)
accepted = wait_for("accepted", timeout=WITHIN, payload=str, match=lambda ctx: ctx.result(offer))
offers = each(
    optional(offer | accepted | label), over=lambda ctx: range(ctx.input.sellers), concurrency=3
)

SAGAS = {
    saga.name: saga
    for saga in (
        sagas.saga("checkout", reserve | charge | ship | invoice, input=Order),
        sagas.saga("payout", debit | transfer | wire | email, input=Order),
        sagas.saga(
            "trip",
            reserve | parallel(seats, insure, authorize) | charge,
            input=Order,
            on_rollback=step("apologize"),
            on_compensated=step("archive"),
        ),
        sagas.saga("subscription", authorize | sleep(NAP) | paid | transfer, input=Order),
        sagas.saga("account", reserve | hold | book, input=Order, lock=lambda o: o.account),
        sagas.saga(
            "rush", charge | parallel(transfer, hold) | ship, input=Order, deadline=DEADLINE
        ),
        sagas.saga("fallback", reserve | first_of(pay_a | confirm_a, pay_b) | invoice, input=Order),
        sagas.saga("market", reserve | sellers | settle_up, input=Order),
        sagas.saga("dunning", reserve | dun | invoice, input=Order),
        sagas.saga("deferred", reserve | pay_later | invoice, input=Order),
        sagas.saga("tender", reserve | offers | invoice, input=Order),
    )
}
