"""Other people's text, made safe to store, to print, and to suggest as part of a command."""

import re
import shlex
from typing import NamedTuple

MAX_ERROR_LENGTH = 2000
_URL_PASSWORD = re.compile(r"(://[^\s/:]*:)[^\s/]+@")


class ErrorInfo(NamedTuple):
    """An error as a run's log holds it: the name of its class, and its text."""

    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type}: {self.text}" if self.text else self.type


def printable(text: str) -> str:
    """One line with control characters, NUL and lone surrogates spelled out as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(text: str, limit: int = MAX_ERROR_LENGTH) -> str:
    return printable(text if len(text) <= limit else text[:limit] + "…")


def describe(error: BaseException) -> ErrorInfo:
    """For the run's log. The text must not reach alerts, logs, task events or spans."""
    try:
        text = str.__str__(str(error))
    except BaseException:  # A broken __str__ must not cost us the report.
        text = "(the exception could not be turned into text)"
    return ErrorInfo(brief(type(error).__name__), brief(_URL_PASSWORD.sub(r"\1***@", text)))


def quote(text: str) -> str:
    """One harmless shell argument, on one line, whatever the text holds."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(_shell_escape(byte) for byte in text.encode()) + "'"


def command(words: str, run_id: str) -> str:
    quoted = quote(run_id)
    verb, _, options = words.partition(" ")
    parts = (verb, options, "--", quoted) if run_id.startswith("-") else (verb, quoted, options)
    return " ".join(["sagaflow", *filter(None, parts)])


def _shell_escape(byte: int) -> str:
    return chr(byte) if byte < 128 and chr(byte).isalnum() else f"\\x{byte:02x}"
