"""How those values are encrypted that are not a whole column, bound to its name and its row's key.

`reencryption.TABLES` lists them all.
"""

from collections.abc import Callable, Mapping
from typing import Any

from sagaflow.core.values.encryption import Keys

# The place of every event's body, since SQL copies those from table to table. Each holds its id.
EVENT = "event"
# Statements read these fields of a log entry, and they hold nothing of the user's.
_CLEAR_FIELDS = frozenset(("cause", "step", "role", "key"))


def entry_data(
    convert: Callable[..., str], data: Mapping[str, Any], run_id: str, seq: int
) -> dict[str, Any]:
    """With each of its texts encrypted or decrypted."""
    return {
        name: convert(value, name, run_id, seq)
        if isinstance(value, str) and name not in _CLEAR_FIELDS
        else value
        for name, value in data.items()
    }


def alert_to_store(keys: Keys, data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Its `summary` has our own words alone, and stays readable."""
    summary = {"summary": data.get("summary", data["detail"])} if keys else {}
    return {**data, **summary, "detail": keys.encrypt(data["detail"], "alert", data["run_id"])}


def alert_detail(keys: Keys, data: Mapping[str, Any]) -> str:
    return keys.decrypt(str(data["detail"]), "alert", data["run_id"])


def guard_place(operation: str, caller: str, key: str) -> tuple[str, str, str]:
    """The same for a key with quotes and without, which share a row."""
    return operation, caller, key.replace('"', "").replace("\\", "")
