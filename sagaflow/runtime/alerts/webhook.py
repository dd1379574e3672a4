"""A webhook, signed as Standard Webhooks specifies."""

import base64
import hmac
import json

from pydantic import SecretStr

from sagaflow.runtime.alerts.http import post
from sagaflow.runtime.alerts.notice import Notice
from sagaflow.settings import signing_key


def send(url: SecretStr, secret: SecretStr, timeout: float, notice: Notice) -> None:
    body, id = json.dumps(notice.body).encode(), f"msg_{notice.id}"
    now = int(notice.sent_at.timestamp())
    signature = hmac.digest(signing_key(secret), f"{id}.{now}.".encode() + body, "sha256")
    headers = {
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    post(url, body, timeout, headers)
