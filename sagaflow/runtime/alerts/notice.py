"""An alert as a sink sends it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sagaflow.core.text.printing import brief

RESOLVED = "dead_letter.resolved"
TEST = "alert.test"
LONGEST_PAUSE = 600


@dataclass(frozen=True)
class Notice:
    """One try at sending an alert."""

    id: str  # The same on every try.
    incident: str  # The same for a dead letter's opening and its resolution.
    type: str
    at: datetime
    data: dict[str, Any]
    sent_at: datetime  # Of this try. A receiver refuses a signature with the wrong time.

    @property
    def body(self) -> dict[str, Any]:
        timestamp = self.at.astimezone(UTC).isoformat().replace("+00:00", "Z")
        return {"type": self.type, "timestamp": timestamp, "data": self.data}

    @property
    def headline(self) -> str:
        run_id, saga = brief(self.data["run_id"]), brief(self.data["saga"])
        return f"{self.type}: run {run_id} of {saga}" if run_id else self.type


class Undelivered(Exception):
    """A sink's failure. Its text is logged and stored, so it quotes no URL, secret or reply."""

    def __init__(self, why: str, retry_after: float = 0, *, for_content: bool = False) -> None:
        """`for_content` says that the sink works, and may well take other alerts."""
        super().__init__(why)
        self.retry_after = min(retry_after, LONGEST_PAUSE)
        self.for_content = for_content


# Returns once the notice has been taken, or raises `Undelivered`.
Sink = Callable[[Notice], None]
