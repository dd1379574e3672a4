"""OpenTelemetry spans for a run's start and its attempts, in processes that have loaded it.

Spans never record an exception whole: its text may quote an input or a result.
"""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from sagaflow.core.log.log import Attempt, Log, Report
from sagaflow.core.log.states import Kind

if TYPE_CHECKING:
    from opentelemetry.trace import Span, SpanKind, Tracer


@contextmanager
def start_span(saga: str, run_id: str | None = None) -> Iterator[str | None]:
    """Yields the headers to store with the run, from which its attempts continue the trace."""
    if not _in_use():
        yield None
        return
    from opentelemetry import trace

    about = {"saga": saga, **({"run_id": run_id} if run_id else {})}
    with _span(f"start {saga}", trace.SpanKind.PRODUCER, about) as span:
        headers = current_headers()
        try:
            yield json.dumps(headers) if headers else None
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise


def current_headers() -> dict[str, str]:
    """The trace context that an event published here should carry."""
    headers: dict[str, str] = {}
    if _in_use():
        from opentelemetry import propagate

        propagate.inject(headers)
    return headers


def in_attempt_span(
    log: Log, attempt: Attempt, run: Callable[[], tuple[Report, str]]
) -> tuple[Report, str]:
    """`run` gives the report, and what may be said of its error."""
    if not _in_use():
        return run()
    from opentelemetry import context, propagate, trace

    verb = "verify" if attempt.kind is Kind.VERIFY else attempt.address.role
    # Attached, and not only given as the parent, so that the action sees the request's baggage.
    token = context.attach(
        propagate.extract(json.loads(log.trace)) if log.trace else context.get_current()
    )
    try:
        about = {"run_id": log.id, "saga": log.saga, "step": str(attempt.address)}
        which = {"action": attempt.action, "kind": attempt.kind.value, "attempt": attempt.number}
        with _span(f"{verb} {attempt.action}", trace.SpanKind.CONSUMER, about | which) as span:
            report, words = run()
            span.set_attribute("sagaflow.outcome", report.outcome.value)
            if report.error:
                span.set_attribute("error.type", report.error.type)
                span.set_status(trace.StatusCode.ERROR, words)
            return report, words
    finally:
        context.detach(token)


def _in_use() -> bool:
    """Whether a tracer provider is set. Loading the API is not enough: redis-py does that."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    )


def _span(name: str, kind: "SpanKind", about: Mapping[str, Any]) -> "AbstractContextManager[Span]":
    attributes = {f"sagaflow.{key}": value for key, value in about.items()}
    return _tracer().start_as_current_span(
        name, None, kind, attributes, record_exception=False, set_status_on_exception=False
    )


@cache
def _tracer() -> "Tracer":
    from opentelemetry import trace

    return trace.get_tracer("sagaflow")  # It follows a provider that is set later.
