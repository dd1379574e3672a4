"""A host with its own tracing and logging, and steps that handle private values badly."""

import json
import logging
import os
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated

from celery import signals
from opentelemetry import baggage
from opentelemetry import trace as otel
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import AfterValidator
from sqlalchemy import text

from tests.apps.shop import celery, orders, sagas
from tests.apps.shop.app import QUICKLY, provider

__all__ = ["celery", "sagas"]

logger = logging.getLogger("host")
tracer = otel.get_tracer("host")


def export_spans(path):
    exporter = ConsoleSpanExporter(
        out=open(path, "a"),  # noqa: SIM115
        formatter=lambda span: span.to_json(indent=None) + "\n",
    )
    tracing = TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    otel.set_tracer_provider(tracing)


class JsonLines(logging.Formatter):
    def format(self, record):
        labels = {name: vars(record).get(name, "absent") for name in ("run_id", "step")}
        return json.dumps({"message": record.getMessage(), **labels})


@signals.worker_process_init.connect
def observe(**_):
    export_spans(os.environ["TEST_SPANS"])
    handler = logging.FileHandler(os.environ["TEST_RECORDS"])
    handler.setFormatter(JsonLines())
    logging.getLogger().addHandler(handler)


@celery.task(name="host.chat", shared=False)
def chat():
    logger.info("in a task of the host's")


@sagas.step(idempotent=False, settle=0, timeout=5, **QUICKLY)
def bill(ctx) -> str:
    logger.info("billing")
    logger.info("with the host's label", extra={"run_id": "the host's"})
    with tracer.start_as_current_span("gateway", attributes=baggage.get_all()):
        return provider.call(ctx, "bill")


@bill.verify
def find_bill(ctx):
    return provider.verify(ctx, "bill")


@bill.compensation(idempotent=True, **QUICKLY)
async def credit(ctx) -> None:
    logger.info("crediting")
    with tracer.start_as_current_span("gateway"):
        provider.call(ctx, "credit")


@sagas.step(idempotent=True, harmless=True, **QUICKLY)
def notify(ctx) -> None:
    provider.call(ctx, "notify")


billing = sagas.saga("billing", bill | notify | orders.ship)


def known_to_workers(card):
    if "TEST_WORKER" in os.environ:
        raise ValueError(f"unknown card {card}")
    return card


@dataclass
class Payment:
    card: Annotated[str, AfterValidator(known_to_workers)]


@sagas.step(idempotent=True, irreversible=True)
def tokenize(ctx) -> str:
    return ctx.input["card"][::-1]


@sagas.step(idempotent=False, irreversible=True, settle=0)
def quote_values(ctx) -> None:
    error = LookupError(f"no {ctx.input} or {ctx.result(tokenize)} at {ctx.input['url'][::-1]}")
    error.args = (f"{error} for /pay?api_key={os.environ['TEST_API_KEY']}",)
    error.response = SimpleNamespace(status_code=503)
    raise error


@sagas.step(atomic=True, irreversible=True, attempts=2, if_fails="park", **QUICKLY)
def store_card(ctx) -> None:
    statement = {
        1: "INSERT INTO journal (id) VALUES (CAST(:card AS text)::int)",
        2: "INSERT INTO journal (id, entry) VALUES (NULL, upper(:card))",
    }[ctx.attempt]
    ctx.db.execute(text(statement), ctx.input)


@sagas.step(idempotent=True, irreversible=True)
def return_object(ctx):
    return {"error": ValueError(ctx.input["card"][::-1])}


@sagas.step(idempotent=True, irreversible=True)
def return_invalid(ctx) -> Payment:
    return Payment(ctx.input["card"][::-1])


quoting = sagas.saga("quoting", tokenize | quote_values)
failing_sql = sagas.saga("failing_sql", store_card)
unstorable = sagas.saga("unstorable", return_object)
invalid_result = sagas.saga("invalid_result", return_invalid)
outdated = sagas.saga("outdated", orders.pack, input=Payment)
