"""The sinks, which are where alerts go: a webhook, Slack, PagerDuty and a queue."""

import base64
import hmac
import html
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

import kombu
from celery import Celery
from pydantic import SecretStr

from sagaflow.core.changes.draft import alert_data
from sagaflow.core.errors import ConfigurationError
from sagaflow.core.text.printing import brief
from sagaflow.runtime.alerts.http import post
from sagaflow.runtime.alerts.notice import PROVIDER_UP, RESOLVED, TEST, Notice, Sink, Undelivered
from sagaflow.runtime.broker.brokers import Brokers
from sagaflow.runtime.broker.connection_errors import explain
from sagaflow.settings import Settings, signing_key

# As in the table sagaflow.sink.
SINK_NAMES = ("webhook", "slack", "pagerduty", "queue")

_MAX_SUMMARY_BYTES = 1024  # PagerDuty's limit.
_SEVERITIES = {"dead_letter.opened": "critical", TEST: "info"}


def configured_sinks(celery: Celery, settings: Settings) -> dict[str, Sink]:
    sinks: dict[str, Sink] = {}
    timeout = settings.alert_timeout
    if (url := settings.alert_webhook_url) and (secret := settings.alert_webhook_secret):
        sinks["webhook"] = partial(to_webhook, url, secret, timeout)
    if url := settings.alert_slack_url:
        sinks["slack"] = partial(to_slack, url, timeout)
    if key := settings.alert_pagerduty_key:
        sinks["pagerduty"] = partial(to_pagerduty, settings.alert_pagerduty_url, key, timeout)
    if name := settings.alert_queue:
        sinks["queue"] = partial(to_queue, celery, name)
    return sinks


def send_test(celery: Celery, settings: Settings) -> dict[str, str | None]:
    """Sends from this process, once. Returns each sink's error, or None where it arrived."""
    sinks = configured_sinks(celery, settings)
    if not sinks:
        raise ConfigurationError(
            "No alert sink is configured. Set SAGAFLOW_ALERT_WEBHOOK_URL and its _SECRET, "
            "SAGAFLOW_ALERT_SLACK_URL, SAGAFLOW_ALERT_PAGERDUTY_KEY or SAGAFLOW_ALERT_QUEUE."
        )
    id, now = str(uuid4()), datetime.now(UTC)
    detail = "sent by `sagaflow alerts test`; nothing is wrong"
    data = alert_data("test", "test", None, "test", detail)
    data |= {"commands": ["sagaflow check"], "dead_letter": None}
    notice = Notice(id, id, TEST, now, data, now)

    def attempt(sink: Sink) -> str | None:
        try:
            sink(notice)
        except Undelivered as failure:
            return str(failure)
        return None

    with ThreadPoolExecutor(len(sinks)) as pool:
        return dict(zip(sinks, pool.map(attempt, sinks.values()), strict=True))


def to_webhook(url: SecretStr, secret: SecretStr, timeout: float, notice: Notice) -> None:
    """Signed as Standard Webhooks specifies."""
    body, id = json.dumps(notice.body).encode(), f"msg_{notice.id}"
    now = int(notice.sent_at.timestamp())
    signature = hmac.digest(signing_key(secret), f"{id}.{now}.".encode() + body, "sha256")
    headers = {
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    post(url, body, timeout, headers)


def to_slack(url: SecretStr, timeout: float, notice: Notice) -> None:
    facts = notice.facts
    runs = [f"first runs: {', '.join(map(brief, facts['runs']))}"] if notice.storm else []
    lines = [notice.headline, brief(facts["detail"]), *runs, *facts["commands"]]
    message = {
        "text": html.escape("\n".join(lines), quote=False),
        # Ids and errors are other people's text: no formatting, mentions, links or previews.
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }
    post(url, json.dumps(message).encode(), timeout)


def to_pagerduty(url: SecretStr, key: SecretStr, timeout: float, notice: Notice) -> None:
    """Through its Events API v2, where a trigger with an open incident's key joins that one."""

    def enqueue(action: str, **more: object) -> None:
        event = {
            "routing_key": key.get_secret_value(),
            "event_action": action,
            "dedup_key": f"sagaflow-{notice.incident}",
            **more,
        }
        post(url, json.dumps(event).encode(), timeout)

    if notice.type not in (RESOLVED, PROVIDER_UP):
        enqueue("trigger", payload=_incident(notice))
    if notice.type in (RESOLVED, PROVIDER_UP, TEST):
        enqueue("resolve")


def _incident(notice: Notice) -> dict[str, object]:
    summary = f"{notice.headline}: {brief(notice.facts['detail'])}"
    return {
        "summary": summary.encode()[:_MAX_SUMMARY_BYTES].decode(errors="ignore"),
        "source": "sagaflow",
        "severity": _SEVERITIES.get(notice.type, "error"),
        "timestamp": notice.body["timestamp"],
        "group": notice.data["saga"],
        "class": notice.type,
        "custom_details": notice.facts,
    }


def to_queue(celery: Celery, name: str, notice: Notice) -> None:
    """On the application's broker."""
    if name in celery.amqp.queues:
        raise Undelivered("workers take tasks from that queue and would drop it; name another")
    # Declared as kombu's SimpleQueue does, so that one can read it.
    queue = kombu.Queue(name, kombu.Exchange(name, "direct"), routing_key=name)

    def publish(connection: kombu.Connection) -> None:
        kombu.Producer(connection, queue.exchange, name, auto_declare=False).publish(
            json.dumps(notice.body),
            content_type="application/json",
            content_encoding="utf-8",
            headers={"alert_id": notice.id},
            declare=[queue],
            delivery_mode="persistent",
            retry=False,
            confirm_timeout=5,
        )

    try:
        with closing(Brokers.of(celery, confirm_publish=True)) as brokers:
            brokers.on_any(publish)
    except Exception as error:
        raise Undelivered(explain(error)) from None
