"""A Slack incoming webhook."""

import html
import json

from pydantic import SecretStr

from sagaflow.core.text.printing import brief
from sagaflow.runtime.alerts.http import post
from sagaflow.runtime.alerts.notice import Notice


def send(url: SecretStr, timeout: float, notice: Notice) -> None:
    lines = [notice.headline, brief(notice.data["detail"]), *notice.data["commands"]]
    message = {
        "text": html.escape("\n".join(lines), quote=False),
        # Ids and errors are other people's text: no formatting, mentions, links or previews.
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }
    post(url, json.dumps(message).encode(), timeout)
