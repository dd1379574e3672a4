"""Opens and resolves dead letters, each with its alert in the same save (rule 8)."""

from typing import Any, NamedTuple

from sagaflow.core.changes.draft import Alert, Draft
from sagaflow.core.log.log import DeadLetterRow
from sagaflow.core.rules.decision import NewDeadLetter
from sagaflow.core.text.printing import command
from sagaflow.core.views.advice import safe_commands, until_settled


class Noticed(NamedTuple):
    """News of something that a person must hear of, and that does not stop the run."""

    new: NewDeadLetter

    def record(self, draft: Draft) -> None:
        known = ((each.address, each.detail) for each in draft.log.dead_letters.values())
        if (self.new.address, self.new.detail) not in known:
            open_letter(draft, self.new)


def open_letter(draft: Draft, new: NewDeadLetter, *, parks: bool = False) -> None:
    seq, action = draft.next_seq(), draft.evidence(new.address)
    draft.put_letter(
        DeadLetterRow(seq, new.address, new.action, new.reason, new.detail, parks, draft.now)
    )
    advice = f". {until_settled(action)}" if action.is_unsettled() else ""
    data = alert_data(draft.log.id, draft.log.saga, new.action, new.reason, new.summary + advice)
    data["commands"] = safe_commands(draft)
    draft.changes.alerts.append(Alert("dead_letter.opened", seq, data, new.detail + advice))


def resolve_letter(draft: Draft, letter: DeadLetterRow) -> None:
    draft.next_seq()
    draft.put_letter(letter._replace(resolved_at=draft.now))
    detail = f"the dead letter about {letter.action} is resolved"
    data = alert_data(draft.log.id, draft.log.saga, letter.action, letter.reason, detail)
    draft.changes.alerts.append(Alert("dead_letter.resolved", letter.seq, data))


def add_alert(
    draft: Draft, type: str, action: str | None, reason: str, detail: str, full_detail: str = ""
) -> None:
    data = alert_data(draft.log.id, draft.log.saga, action, reason, detail)
    draft.changes.alerts.append(Alert(type, None, data, full_detail))


def alert_data(
    run_id: str, saga: str, action: str | None, reason: str, detail: str
) -> dict[str, Any]:
    """`detail` leaves the database, so it holds our own words alone."""
    return {
        "run_id": run_id,
        "saga": saga,
        "action": action,
        "reason": reason,
        "detail": detail,
        "commands": [command("show", run_id)],
    }
