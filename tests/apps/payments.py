"""Sagas whose inputs and payloads are models with defaults, some of them made afresh."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID, uuid4

from pydantic import Base64Bytes, BaseModel, Field

from sagaflow import Context, Sagaflow, wait_for
from tests.support.host import make_celery

celery = make_celery("payments")
sagas = Sagaflow(celery)


@dataclass
class Line:
    sku: str
    gift_wrap: bool = False
    id: UUID = field(default_factory=uuid4)


class Payment(BaseModel):
    total: Decimal
    dry_run: bool = False
    due: datetime | None = None
    lines: list[Line] = Field(default_factory=list)
    received_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Receipt(BaseModel):
    pdf: Base64Bytes


@sagas.step(idempotent=True, harmless=True)
def print_receipt(ctx: Context[Payment]) -> Receipt:
    return Receipt(pdf=b"/wA=")


@sagas.step(idempotent=True, harmless=True)
def mail_receipt(ctx: Context[Payment]) -> bytes:
    return ctx.result(print_receipt).pdf


@sagas.step(idempotent=False, irreversible=True, attempts=1, settle=0)
def wire(ctx: Context[Payment]) -> Line:
    raise ConnectionError


paid = wait_for("paid", timeout=3600, payload=Payment)

receipt = sagas.saga("receipt", print_receipt | mail_receipt, on="payment.made")
invoice = sagas.saga("invoice", paid | print_receipt)
transfer = sagas.saga("transfer", wire)
