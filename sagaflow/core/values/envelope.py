"""An event as it travels: CloudEvents 1.0, in structured JSON.

Digests and run ids are stored, and recognise a replay years later. Never change them.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.ids import check_id
from sagaflow.core.values import tagged
from sagaflow.core.values.json_input import read_json

CONTENT_TYPE = "application/cloudevents+json"
MAX_BYTES = 960 << 10  # Under Kafka's default limit, so what is published can be relayed.
NAME = re.compile(r"(?=.{1,100}$)[\w-]+(\.[\w-]+)*", re.ASCII)
NAME_RULE = "up to 100 letters, digits, _ and -, in words joined by dots"

# Says that `data` holds the codec's tags. Without it, a "$" key is only a key.
_TAGGED = "sagaflowtypes"
_TRACE_HEADERS = ("traceparent", "tracestate")
_MAX_TRACE_HEADER = 512  # What W3C Trace Context asks everyone to pass on.


class Subscription(NamedTuple):
    """A saga, and the name of the event that starts it."""

    saga: str
    event: str


@dataclass(frozen=True)
class Envelope:
    """One event: its CloudEvents attributes and its payload."""

    source: str
    id: str
    type: str
    payload: str  # In its stored form.
    correlation: str
    trace: Mapping[str, object]
    # Of one that was received: the payload, with its numbers as they were written.
    data: object = field(default=None, compare=False)

    @cached_property
    def digest(self) -> str:
        """Equal for two sendings of one event, whatever their time, trace or key order."""
        return self.seal(tagged.digest(tagged.without_clocks(self.payload)))

    def seal(self, digest_of_payload: str) -> str:
        return _hash(self.type, digest_of_payload)

    @property
    def trace_headers(self) -> dict[str, str]:
        """Not one that is oversized, which would push every later event over the limit."""
        return {
            name: value
            for name in _TRACE_HEADERS
            if isinstance(value := self.trace.get(name), str) and len(value) <= _MAX_TRACE_HEADER
        }

    def dump(self, time: datetime) -> str:
        attributes = {
            "specversion": "1.0",
            "id": self.id,
            "source": self.source,
            "type": self.type,
            "time": time.isoformat(),
            "datacontenttype": "application/json",
            "correlationid": self.correlation,
            **self.trace_headers,
            **({_TAGGED: True} if '{"$":' in self.payload else {}),
        }
        text = f'{json.dumps(attributes, separators=(",", ":"))[:-1]},"data":{self.payload}}}'
        if len(text.encode()) > MAX_BYTES:
            raise InvalidValue(
                "The event is over the limit of 960 KiB. Keep the data elsewhere and pass its id."
            )
        return text


def check_event_name(name: object) -> str:
    if isinstance(name, str) and NAME.fullmatch(name):
        return str.__str__(name)
    raise InvalidValue(
        f"{name!r} cannot name an event. Use {NAME_RULE}, as in 'payment.processed'. "
        "There are no wildcards."
    )


def parse(body: bytes) -> Envelope:
    """Raises `InvalidValue`, whose text never quotes the body."""
    if len(body) > MAX_BYTES:
        raise InvalidValue("it is over the limit of 960 KiB")
    try:
        text = body.decode()
        fields = read_json(text)
    except ValueError:
        raise InvalidValue("it is not JSON in UTF-8") from None
    if not isinstance(fields, dict) or fields.get("specversion") != "1.0":
        raise InvalidValue('it is not a CloudEvent: a JSON object with "specversion": "1.0"')
    source, id, type = (_attribute(fields, name) for name in ("source", "id", "type"))
    correlation = id if fields.get("correlationid") is None else _attribute(fields, "correlationid")
    try:
        payload = tagged.dump(data := _data(fields, text), "data")
    except Exception:  # Each tag's reader has errors of its own, which quote the value.
        raise InvalidValue("its data is nested too deep, too large or wrongly encoded") from None
    trace = {name: fields.get(name) for name in _TRACE_HEADERS}
    return Envelope(source, id, type, payload, correlation, trace, data)


def run_id(saga: str, source: str, event_id: str) -> str:
    return f"{saga}:{_hash(source, event_id)}"


def dead_letter_id(saga: str, event: Envelope | bytes) -> str:
    """The run that holds an unusable event: one for each content, however often it comes."""
    if isinstance(event, bytes):
        return f"{saga}:bad:{_hash(hashlib.sha256(event).hexdigest())}"
    return f"{saga}:bad:{_hash(event.source, event.id, event.digest)}"


def _attribute(fields: dict[str, Any], name: str) -> str:
    try:
        return check_id(fields.get(name))
    except InvalidValue:
        raise InvalidValue(
            f"its {name} is not a string of 1 to 255 characters with no NUL or outer space"
        ) from None


def _data(fields: dict[str, Any], text: str) -> object:
    if fields.get("data_base64") is not None:
        return base64.b64decode(fields["data_base64"], validate=True)
    return tagged.load(text).get("data") if fields.get(_TAGGED) else fields.get("data")


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
