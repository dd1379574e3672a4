"""Tries the sinks out."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

from sagaflow.core.errors import ConfigurationError
from sagaflow.runtime.alerts.notice import TEST, Notice, Sink, Undelivered
from sagaflow.runtime.alerts.sinks import configured_sinks
from sagaflow.runtime.engine.engine import Engine


def send_test(engine: Engine) -> dict[str, str | None]:
    """Sends from this process, once. Returns each sink's error, or None where it arrived."""
    sinks = configured_sinks(engine.celery, engine.settings)
    if not sinks:
        raise ConfigurationError(
            "No alert sink is configured. Set SAGAFLOW_ALERT_WEBHOOK_URL and its _SECRET, "
            "SAGAFLOW_ALERT_SLACK_URL, SAGAFLOW_ALERT_PAGERDUTY_KEY or SAGAFLOW_ALERT_QUEUE."
        )
    id = str(uuid4())
    data = {
        "run_id": "test",
        "saga": "test",
        "action": None,
        "reason": "test",
        "detail": "sent by `sagaflow alerts test`; nothing is wrong",
        "commands": ["sagaflow check"],
        "dead_letter": None,
    }
    now = datetime.now(UTC)
    notice = Notice(id, id, TEST, now, data, now)

    def attempt(sink: Sink) -> str | None:
        try:
            sink(notice)
        except Undelivered as failure:
            return str(failure)
        return None

    with ThreadPoolExecutor(len(sinks)) as pool:
        return dict(zip(sinks, pool.map(attempt, sinks.values()), strict=True))
