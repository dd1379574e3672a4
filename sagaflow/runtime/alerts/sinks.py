"""Which sinks the settings ask for."""

from functools import partial

from celery import Celery

from sagaflow.runtime.alerts import pagerduty, queue, slack, webhook
from sagaflow.runtime.alerts.notice import Sink
from sagaflow.settings import Settings

# As in the table sagaflow.sink.
SINK_NAMES = ("webhook", "slack", "pagerduty", "queue")


def configured_sinks(celery: Celery, settings: Settings) -> dict[str, Sink]:
    sinks: dict[str, Sink] = {}
    timeout = settings.alert_timeout
    if (url := settings.alert_webhook_url) and (secret := settings.alert_webhook_secret):
        sinks["webhook"] = partial(webhook.send, url, secret, timeout)
    if url := settings.alert_slack_url:
        sinks["slack"] = partial(slack.send, url, timeout)
    if key := settings.alert_pagerduty_key:
        sinks["pagerduty"] = partial(pagerduty.send, settings.alert_pagerduty_url, key, timeout)
    if name := settings.alert_queue:
        sinks["queue"] = partial(queue.send, celery, name)
    return sinks
