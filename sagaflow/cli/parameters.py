"""Values as people type them on a command line."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import wraps
from typing import Any, TypeVar

import click

from sagaflow.core.errors import InvalidValue
from sagaflow.core.ids import check_id
from sagaflow.core.typed import read_duration, read_json

T = TypeVar("T")


def parse_json(text: str, option: str) -> Any:
    try:
        return read_json(text)
    except InvalidValue as error:
        example = json.dumps({"sku": "A1"})
        raise click.BadParameter(f"{error} Quote it like '{example}'.", param_hint=option) from None


@contextmanager
def listening_on(host: str, port: int) -> Iterator[None]:
    """Blames --host and --port if the socket cannot be bound."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "that is no host name")
        raise click.ClickException(
            f"Cannot listen on {host!r}, port {port}: {reason}. Choose another --host or --port."
        ) from None


def click_type(read: Callable[[str], T]) -> Callable[[str], T]:
    """Some versions of click would show the value in place of what is wrong with it."""

    @wraps(read)
    def convert(text: str) -> T:
        try:
            return read(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return convert


@click_type
def name(text: str) -> str:
    """For filters. An unset shell variable must not read as "everything"."""
    return check_id(text.strip(), "It")


@click_type
def duration(text: str) -> timedelta:
    return read_duration(text)
