"""Values as people type them on a command line."""

import json
import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any, TypeVar

import click

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.ids import check_id
from sagaflow.core.text.times import read_duration
from sagaflow.core.values.json_input import PLACEHOLDER, Typed, read_typed_json

T = TypeVar("T")
_MAX_JSON_BYTES = 16 << 20  # Room for a value of 1 MiB, however it is indented and escaped.

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
run_argument = click.argument("run_id", metavar="RUN")


def is_attended() -> bool:
    """Whether there is a person to ask."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def value_option(
    flag: str, help: str, *, read_later: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """It takes JSON or text, `@` and the name of a file of JSON, or `-` for standard input.

    With `read_later` it gives a `Typed`, for code that knows the value's type.
    """

    def parse(context: object, option: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        is_source = text == "-" or text.startswith("@")
        try:
            if is_source:
                return read_typed_json(_read(text.removeprefix("@")))
            value = Typed(text).read()
        except InvalidValue as error:
            example = json.dumps({"sku": "A1"})
            hint = "" if is_source else f" Quote JSON like '{example}', or give @FILE."
            raise click.BadParameter(f"{error}{hint}", param_hint=flag) from None
        return Typed(text) if read_later else value

    help += " JSON or plain text. @FILE or - reads JSON."
    return click.option(flag, metavar=PLACEHOLDER, help=help, callback=parse)


def _read(path: str) -> str:
    name = "Standard input" if path == "-" else f"File {path!r}"
    try:
        with click.open_file(os.path.expanduser(path), "rb") as file:
            data: bytes = file.read(_MAX_JSON_BYTES + 1)
        if len(data) > _MAX_JSON_BYTES:
            raise InvalidValue(
                f"{name} is too large: a value has at most 1 MiB. Pass the data's id instead."
            )
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InvalidValue(f"{name} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidValue(f"{name} is not text in UTF-8. Save it with that encoding.") from None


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


@click_type
def moment(text: str) -> datetime:
    """UTC unless it says otherwise, as the commands print times."""
    try:
        read = datetime.fromisoformat(text.strip().removesuffix("UTC").strip())
        return read.astimezone(UTC) if read.tzinfo else read.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time such as '2026-03-01 14:30:00'.") from None
