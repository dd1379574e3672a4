"""A run's input, results and items as plain data, which can be read whatever code is deployed."""

import json
from collections.abc import Iterable, Iterator, Mapping

from pydantic_core import to_json

from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import Role
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.values import classes, tagged


def input_of(log: Log) -> object:
    return as_json(tagged.load(log.input))


def results_of(log: Log, steps: Iterable[str]) -> Iterator[tuple[str, object]]:
    """Of those steps and waits that have one."""
    for step in steps:
        success = Evidence(log, Address.parse(step), None, 0).success()
        if success and success.result is not None:
            yield step, as_json(tagged.load(success.result))


def items_of(log: Log) -> Iterator[tuple[str, list[object]]]:
    """Those of each `each`, under the address of its first step."""
    for address in log.attempts.addresses():
        if address.role is Role.ITEMS and (rows := log.attempts.items(address)) is not None:
            first = log.plan.steps_below(log.plan.nodes[address.name].id)[0]
            yield address.label(first), [as_json(tagged.load(json.dumps(row))) for row in rows]


def as_json(value: object) -> object:
    """An amount becomes a string, so that it keeps its digits."""
    if isinstance(value, str):  # Half an emoji is stored, though pydantic would refuse it.
        return value
    if isinstance(value, Mapping):
        shown = {_key(key): as_json(item) for key, item in value.items()}
        return shown if len(shown) == len(value) else list(map(as_json, value.items()))
    if isinstance(value, (set, frozenset, *classes.SEQUENCES)):
        return list(map(as_json, value))
    return json.loads(to_json(value, fallback=ascii, bytes_mode="base64", inf_nan_mode="strings"))


def _key(key: object) -> str:
    return plain if isinstance(plain := as_json(key), str) else json.dumps(plain)
