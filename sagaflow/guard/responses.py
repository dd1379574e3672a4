"""What is kept of a response, and the guard's own responses."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Self

from sagaflow.core.errors import InvalidValue
from sagaflow.core.values.tagged import MAX_BYTES

# Those that describe the result. Any other may hold a session or a credential.
_KEPT_HEADERS = frozenset(
    {
        "content-disposition",
        "content-encoding",
        "content-language",
        "content-location",
        "content-type",
        "etag",
        "last-modified",
        "link",
        "location",
    }
)


@dataclass(frozen=True)
class StoredResponse:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""

    def json(self) -> Any:
        return json.loads(self.body)

    @classmethod
    def of(cls, status: int, headers: Iterable[tuple[str, str]], body: bytes | None) -> Self:
        """`body` is None for a stream."""
        if body is None or len(body) > MAX_BYTES:
            raise InvalidValue(
                f"A guarded view's response is {'streamed' if body is None else 'over 1 MiB'} and "
                "cannot be stored, so its writes were rolled back. Return a link to the data."
            )
        kept: dict[str, str] = {}
        for name, value in headers:
            if (name := name.lower()) in _KEPT_HEADERS:
                kept[name] = f"{kept[name]}, {value}" if name in kept else value
        return cls(status, kept, body)

    def dump(self) -> str:
        return json.dumps([self.status, self.headers, base64.b64encode(self.body).decode()])

    @classmethod
    def load(cls, text: str) -> Self:
        status, headers, body = json.loads(text)
        return cls(status, headers, base64.b64decode(body))


def problem(status: int, code: str, detail: str) -> StoredResponse:
    content = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    headers = {"content-type": "application/problem+json"}
    if status == HTTPStatus.CONFLICT:
        headers["retry-after"] = "1"
    return StoredResponse(status, headers, json.dumps(content).encode())


def verdict(applied: StoredResponse | None) -> StoredResponse:
    """200 either way: were "not applied" a 404, a mistyped URL would say it too."""
    content: dict[str, object] = {"applied": applied is not None}
    if applied is not None:
        content |= {"status": applied.status, "headers": applied.headers}
        try:
            content["body"] = applied.body.decode()
        except UnicodeDecodeError:
            content["body_base64"] = base64.b64encode(applied.body).decode()
    return StoredResponse(200, {"content-type": "application/json"}, json.dumps(content).encode())
