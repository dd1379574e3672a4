"""Runs as a terminal or a script reads them. Users' text is never markup or an escape."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import click
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from sagaflow.app.run import Run
from sagaflow.core.log.address import Address
from sagaflow.core.rules.moves import target
from sagaflow.core.text.printing import ErrorInfo, printable
from sagaflow.core.views.outline import outline, recent

_COLOURS = {
    "green": "applied completed signal",
    "cyan": "compensated compensating compensation_complete compensation_in_progress rollback",
    "yellow": "indeterminate compensation_indeterminate cannot_tell not_yet try_again",
    "red": "rejected timed_out hook_failed failed compensation_failed",
    "bold red": "parked dead_letter",
    "dim": "attempt verify pending skipped started",
}
_UUID_LENGTH = 36
_STYLES = {word: style for style, words in _COLOURS.items() for word in words.split()}


def console() -> Console:
    terminal = Console()
    # Piped, a line is never folded, so that ids and commands survive grep and copying.
    return terminal if terminal.is_terminal else Console(width=10_000)


def text(value: object, meaning: str = "") -> Text:
    if isinstance(value, datetime):
        value = f"{value:%Y-%m-%d %H:%M:%S}"
    return Text(printable("" if value is None else str(value)), style=_STYLES.get(meaning, ""))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    columns = (Column(header, overflow="fold") for header in headers)
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    for column in grid.columns:
        if column.header in ("Run", "Key"):  # Unfolded, so that a UUID can be copied.
            longest = max((len(str(cell)) for cell in column.cells), default=0)
            column.no_wrap = longest <= _UUID_LENGTH
    return grid


def print_json(value: object) -> None:
    click.echo(json.dumps(_jsonable(value), indent=2))


def _jsonable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, ErrorInfo):
        return value._asdict()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return value


def run_document(run: Run) -> dict[str, object]:
    fields = (
        "id saga state created_at updated_at failure steps history dead_letters standing moves "
        "lock waits_for holds_up pruned_at"
    )
    document = {name: getattr(run, name) for name in fields.split()}
    # What a pruned run left standing is unknown, which is not the same as nothing.
    return {**document, "standing": None} if run.pruned_at else document


def print_timeline(console: Console, run: Run, *, whole: bool = False) -> None:
    entries = recent(run.history, whole=whole)
    if hidden := len(run.history) - len(entries):
        console.print(Text(f"{hidden:,} earlier entries are left out: add --all.", "dim"))
    rows = (
        (
            Text(f"+{(entry.at - run.created_at).total_seconds():.2f}s", "dim", justify="right"),
            entry.action,
            text(entry.text, entry.event),
        )
        for entry in entries
    )
    console.print(table(("", "", ""), rows))


def print_run(console: Console, run: Run, *, whole: bool = False) -> None:
    console.print(
        Text.assemble(text(run.id), "  ", text(run.saga), "  ", text(run.state, run.state))
    )
    console.print(text(f"Started {run.created_at:%Y-%m-%d %H:%M:%S} UTC"))
    if run.pruned_at:
        console.print(text(f"Pruned {run.pruned_at:%Y-%m-%d %H:%M:%S} UTC: its history is gone."))
        return
    if run.failure:
        console.print(text(f"Failure: {run.failure}"))
    for letter in run.dead_letters:
        if letter.resolved_at is None:
            console.print(text(f"Dead letter: {letter.detail}", "dead_letter"))
    if run.waits_for:
        console.print(text(f"Waits for run {run.waits_for}, which holds lock {run.lock}"))
    if run.holds_up:
        console.print(text(f"Holds lock {run.lock}. Next in line: {', '.join(run.holds_up)}"))
    console.print(text(f"Standing: {run.standing}"))
    console.print()
    console.print(table(("Step", "State", "Attempts", "Key"), _step_rows(run, whole)))
    console.print()
    print_timeline(console, run, whole=whole)
    if any(advice.safe for advice in run.moves):
        _print_moves(console, run)


def _step_rows(run: Run, whole: bool) -> Iterator[Sequence[object]]:
    for step, remark, is_item in outline(run._log, run.steps, whole=whole):
        indent = "  " * is_item
        key = " ".join(filter(None, (step.key, remark and f"({remark})")))
        yield indent + step.name, text(step.state, step.state), step.attempts, key
        if step.compensation and step.compensation_attempts:
            undo = Address.parse(step.name).label(step.compensation)
            yield f"{indent}  {undo}", "", step.compensation_attempts, step.compensation_key


def _print_moves(console: Console, run: Run) -> None:
    for safe, title in ((True, "Safe moves"), (False, "Refused")):
        if not safe and target(run._log) is None:
            return
        console.print()
        console.print(Text(title, "bold"))
        for advice in run.moves:
            if advice.safe is safe:
                # Unfolded, so that it can be copied; a refused move is not offered for copying.
                line = (
                    Text(f"  {advice.command}", "green")
                    if safe
                    else Text(f"  {advice.move}", "red")
                )
                console.print(line, soft_wrap=True)
                console.print(Padding.indent(text(advice.reason), 6))
