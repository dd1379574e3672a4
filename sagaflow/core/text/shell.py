"""Shell commands that are safe to suggest, whatever a run's id holds."""

import shlex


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
