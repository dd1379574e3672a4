"""Sagas whose input has a line for each item. They are named for their lines: dicts_1000."""

from dataclasses import dataclass, make_dataclass
from decimal import Decimal
from typing import Any

from celery import Celery
from pydantic import BaseModel

from benchmarks.apps.workload import BROKER_URL, DATABASE_URL, enqueue
from sagaflow import Context, Sagaflow, each

celery = Celery("bench", broker=BROKER_URL)
sagas = Sagaflow(celery, DATABASE_URL)


@dataclass
class Line:
    account: str
    amount: Decimal


class Model(BaseModel):
    account: str
    amount: Decimal


class Frozen(Model, frozen=True):
    pass


LINES: dict[str, Any] = {
    "ids": str,
    "frozen": Frozen,
    "dicts": dict,
    "dataclasses": Line,
    "models": Model,
}


@sagas.step(idempotent=True, harmless=True)
def read(ctx: Context[Any]) -> bool:
    return f"account-{ctx.item}" in repr(ctx.input.lines[ctx.item])


def start(saga: str, _: int) -> None:
    lines, size = saga.split("_")
    accounts: list[Any] = [f"account-{number}" for number in range(int(size))]
    if lines != "ids":
        accounts = [{"account": account, "amount": Decimal("12.50")} for account in accounts]
    declared[saga].start({"currency": "EUR", "lines": accounts})


declared = {
    f"{lines}_{size}": sagas.saga(
        f"{lines}_{size}",
        each(read, over=lambda ctx: range(len(ctx.input.lines))),
        input=make_dataclass("Batch", [("currency", str), ("lines", list[line])]),
    )
    for lines, line in LINES.items()
    for size in (100, 1000, 10_000)
}

if __name__ == "__main__":
    enqueue(start)
