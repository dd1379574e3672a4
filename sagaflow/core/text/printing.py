"""Other people's text, made safe to store, to print, and to suggest as part of a command."""

import re
import shlex
import unicodedata
from typing import NamedTuple

MAX_ERROR_LENGTH = 2000
_URL_PASSWORD = re.compile(r"(://[^\s/:]*:)[^\s/]+@")
# Python calls these unprintable, but Persian, Indic scripts and emoji are spelled with them.
_JOINERS = "\u200c\u200d"
_QUOTED = re.compile(r"""(b?)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_ESCAPE = re.compile(r"\\(?:\\|x(..)|u(....))")


class ErrorInfo(NamedTuple):
    """An error as a run's log holds it: the name of its class, and its text."""

    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type}: {self.text}" if self.text else self.type


def printable(text: str) -> str:
    """One line, with escapes for controls, direction marks, lone surrogates and what is unseen."""
    if text.isprintable():
        return text
    return "".join(char if _is_harmless(char) else ascii(char)[1:-1] for char in text)


def literal(value: object) -> str:
    """Its `repr`, but with no escape where `printable` would have none."""

    def restore(escape: re.Match[str]) -> str:
        char = chr(int(escape[1] or escape[2] or "0", 16))
        return char if _is_harmless(char) else escape[0]

    return _QUOTED.sub(
        lambda text: text[0] if text[1] else _ESCAPE.sub(restore, text[0]), repr(value)
    )


def _is_harmless(char: str) -> bool:
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"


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
    if printable(text) == text:
        return shlex.quote(text)
    return "$'" + "".join(_shell_escape(byte) for byte in text.encode()) + "'"


def command(words: str, run_id: str) -> str:
    quoted = quote(run_id)
    verb, _, options = words.partition(" ")
    parts = (verb, options, "--", quoted) if run_id.startswith("-") else (verb, quoted, options)
    return " ".join(["sagaflow", *filter(None, parts)])


def _shell_escape(byte: int) -> str:
    return chr(byte) if byte < 128 and chr(byte).isalnum() else f"\\x{byte:02x}"
