"""Opens and resolves dead letters, each with its alert in the same save (rule 8)."""

from typing import Any

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Alert, Letter, Log
from sagaflow.core.rules.decision import Block
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.shell import command
from sagaflow.core.views.advice import safe_commands, unsettled


def open_letter(log: Log, catalog: Catalog, block: Block, now: float, *, parks: bool) -> None:
    letter = Letter(log.next_seq(), block.ref, block.action, block.reason, block.detail, parks, now)
    log.letters.append(letter)
    log.changes.letters[letter.seq] = letter
    wait = unsettled(Evidence(log, block.ref, catalog.action(block.ref), now))
    advice = f". {wait}" if wait else ""
    add_alert(
        *(log, "dead_letter.opened", block.action, block.reason, block.summary + advice),
        full_detail=block.detail + advice,
        letter=letter.seq,
        commands=safe_commands(log, catalog, now),
    )


def resolve_letter(log: Log, letter: Letter, now: float) -> None:
    letter.resolved_at = now
    log.next_seq()
    log.changes.letters[letter.seq] = letter
    detail = f"the dead letter about {letter.action} is resolved"
    add_alert(log, "dead_letter.resolved", letter.action, letter.reason, detail, letter=letter.seq)


def add_alert(
    log: Log,
    type: str,
    action: str | None,
    reason: str,
    detail: str,
    *,
    full_detail: str = "",
    letter: int | None = None,
    commands: list[str] | None = None,
) -> None:
    """`detail` leaves the database, so it holds our own words alone."""
    data = alert_data(log.id, log.saga, action, reason, detail, commands)
    log.changes.alerts.append(Alert(type, letter, data, full_detail))


def alert_data(
    run_id: str,
    saga: str,
    action: str | None,
    reason: str,
    detail: str,
    commands: list[str] | None = None,
) -> dict[str, Any]:
    return {
        "run_id": run_id,
        "saga": saga,
        "action": action,
        "reason": reason,
        "detail": detail,
        "commands": commands or [command("show", run_id)],
    }
