"""PagerDuty's Events API v2."""

import json

from pydantic import SecretStr

from sagaflow.core.text.printing import brief
from sagaflow.runtime.alerts.http import post
from sagaflow.runtime.alerts.notice import RESOLVED, TEST, Notice

_MAX_SUMMARY_BYTES = 1024
_SEVERITIES = {"dead_letter.opened": "critical", TEST: "info"}


def send(url: SecretStr, key: SecretStr, timeout: float, notice: Notice) -> None:
    def enqueue(action: str, **more: object) -> None:
        event = {
            "routing_key": key.get_secret_value(),
            "event_action": action,
            "dedup_key": f"sagaflow-{notice.incident}",
            **more,
        }
        post(url, json.dumps(event).encode(), timeout)

    if notice.type != RESOLVED:
        enqueue("trigger", payload=_payload(notice))
    if notice.type in (RESOLVED, TEST):
        enqueue("resolve")


def _payload(notice: Notice) -> dict[str, object]:
    summary = f"{notice.headline}: {brief(notice.data['detail'])}"
    return {
        "summary": summary.encode()[:_MAX_SUMMARY_BYTES].decode(errors="ignore"),
        "source": "sagaflow",
        "severity": _SEVERITIES.get(notice.type, "error"),
        "timestamp": notice.body["timestamp"],
        "group": notice.data["saga"],
        "class": notice.type,
        "custom_details": notice.data,
    }
