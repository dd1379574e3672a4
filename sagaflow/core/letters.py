"""Opens and resolves dead letters, each with its alert in the same save (rule 8)."""

from typing import Any

from sagaflow.core.catalog import Catalog
from sagaflow.core.commands import command
from sagaflow.core.decision import Block
from sagaflow.core.log import Alert, Letter, Log
from sagaflow.core.moves import safe_commands
from sagaflow.core.redaction import public_text


def open_letter(log: Log, catalog: Catalog, block: Block, now: float, *, parks: bool) -> None:
    letter = Letter(log.next_seq(), block.ref, block.action, block.reason, block.detail, parks, now)
    log.letters.append(letter)
    _announce(log, letter, "dead_letter.opened", safe_commands(log, catalog, now))


def resolve_letter(log: Log, letter: Letter, now: float) -> None:
    letter.resolved_at = now
    log.next_seq()
    _announce(log, letter, "dead_letter.resolved", None)


def add_alert(
    log: Log,
    type: str,
    action: str | None,
    reason: str,
    detail: str,
    letter: int | None = None,
    commands: list[str] | None = None,
) -> None:
    data: dict[str, Any] = {
        "run_id": log.id,
        "saga": log.saga,
        "action": action,
        "reason": reason,
        "detail": public_text(detail, log),
        "commands": commands or [command("show", log.id)],
    }
    log.changes.alerts.append(Alert(type, letter, data))


def _announce(log: Log, letter: Letter, type: str, commands: list[str] | None) -> None:
    log.changes.letters[letter.seq] = letter
    add_alert(log, type, letter.action, letter.reason, letter.detail, letter.seq, commands)
