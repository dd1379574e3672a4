"""Values as people type them on a command line."""

import json
from datetime import timedelta
from typing import Any

import click

from sagaflow.core.errors import InvalidValue
from sagaflow.core.ids import check_id
from sagaflow.core.typed import read_duration, read_json


def parse_json(text: str, option: str) -> Any:
    try:
        return read_json(text)
    except InvalidValue as error:
        example = json.dumps({"sku": "A1"})
        raise click.BadParameter(f"{error} Quote it like '{example}'.", param_hint=option) from None


def name(text: str) -> str:
    """A click type for filters. An unset shell variable must not read as "everything"."""
    return check_id(text.strip(), "It")


def duration(text: str) -> timedelta:
    """A click type."""
    return read_duration(text)
