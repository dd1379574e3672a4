"""Runs as a terminal or a script reads them. Users' text is never markup or an escape."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import click
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from sagaflow.app.run import Run
from sagaflow.app.run_view import RunView, plain_failures, plain_values
from sagaflow.core.text.printing import ErrorInfo, printable

_COLOURS = {
    "green": "applied completed signal up",
    "cyan": "compensated compensating compensation_complete compensation_in_progress rollback "
    "part_failed part_undone",
    "yellow": "indeterminate compensation_indeterminate cannot_tell not_yet try_again unavailable "
    "held paused failing gave_way",
    "red": "rejected timed_out hook_failed failed compensation_failed down",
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
    click.echo(json.dumps(value, indent=2, default=_jsonable))


def print_json_list(values: Iterable[object]) -> None:
    """As they come, so that a long list is never in memory."""
    opening = "["
    for value in values:
        click.echo(f"{opening}\n  {json.dumps(value, default=_jsonable)}", nl=False)
        opening = ","
    click.echo("[]" if opening == "[" else "\n]")


def _jsonable(value: object) -> object:
    """Of a time or a dataclass."""
    if isinstance(value, datetime):
        return value.isoformat()
    return {k: v._asdict() if isinstance(v, ErrorInfo) else v for k, v in vars(value).items()}


def report(words: str, as_json: bool, **facts: object) -> None:
    """Tells a person in words, or a script in JSON."""
    click.echo(json.dumps(facts, indent=2) if as_json else words)


def run_document(run: Run, action: str | None = None, *, values: bool = False) -> dict[str, object]:
    fields = (
        "id saga state created_at updated_at failure steps history dead_letters standing moves "
        "lock waits_for holds_up held pruned_at erased_at erased_by event tags"
    )
    document = {name: getattr(run, name) for name in fields.split()}
    document["failures"] = [
        {**vars(failure), "item": item} for failure, item in plain_failures(run)
    ]
    if values:
        document["values"] = plain_values(run)
    if action:
        document["moves"] = RunView(run, action=action).moves
    # What a pruned run left standing is unknown, which is not the same as nothing.
    return {**document, "standing": None} if run.pruned_at else document


def print_timeline(console: Console, view: RunView) -> None:
    run, entries = view.run, view.history
    if hidden := len(run.history) - len(entries):
        console.print(Text(f"{hidden:,} other entries are left out: add --all.", "dim"))
    rows = (
        (
            Text(f"+{(entry.at - run.created_at).total_seconds():.2f}s", "dim", justify="right"),
            entry.action,
            text(entry.text, entry.event),
        )
        for entry in entries
    )
    console.print(table(("", "", ""), rows))


def print_run(
    run: Run, *, whole: bool = False, action: str | None = None, values: bool = False
) -> None:
    view, out = RunView(run, whole=whole, action=action), console()
    out.print(Text("  ").join((text(run.id), text(run.saga), text(run.state, run.state))))
    if run.waits_for:
        out.print(text(f"Waits for run {run.waits_for}, which holds lock {run.lock}", "held"))
    for wait in (*(f"Held: {why}" for why in view.held), *view.waits):
        out.print(text(wait, "held"))
    out.print(text(f"Started {run.created_at:%Y-%m-%d %H:%M:%S} UTC"))
    if run.tags:
        out.print(text("Tags: " + ", ".join(f"{name}={value}" for name, value in run.tags.items())))
    if event := run.event:
        published = f"{event.time:%Y-%m-%d %H:%M:%S} UTC"
        out.print(text(f"Event: {event.name} {event.id} from {event.source}, at {published}"))
    if run.erased_at:
        erased = f"Erased {run.erased_at:%Y-%m-%d %H:%M:%S} UTC by {run.erased_by}"
        out.print(text(f"{erased}: its values and history are gone."))
        return
    if run.pruned_at:
        out.print(text(f"Pruned {run.pruned_at:%Y-%m-%d %H:%M:%S} UTC: its history is gone."))
        return
    if view.failure:
        out.print(text(_with_item(f"Failure: {view.failure}", view.item(view.failure.step))))
    for letter in view.letters:
        line = _with_item(f"Dead letter: {letter.detail}", view.item(view.address_of(letter)))
        out.print(text(line, "dead_letter"))
    if view.more_letters:
        how = "leave out --action" if view.action else "add --all"
        out.print(text(f"Other dead letters: {view.more_letters:,}. To see them, {how}.", "parked"))
    if view.failures:
        out.print(text(f"Parts that failed: {view.failure_count:,}"))
    for failure, about in view.failures:
        out.print(Padding.indent(text(_with_item(failure, view.item(about))), 2))
    if hidden := view.failure_count - len(view.failures):
        out.print(Text(f"  and {hidden:,} more: add --all.", "dim"))
    for pending in view.pending:
        out.print(text(f"Pending: {pending.detail}. Once the provider has decided:", "held"))
        for each in pending.commands:
            out.print(Text(f"  {each}", "green"), soft_wrap=True)
    if run.holds_up:
        out.print(text(f"Holds lock {run.lock}. Next in line: {', '.join(run.holds_up)}"))
    out.print(text(f"Standing: {run.standing}"))
    out.print()
    out.print(table(("Step", "State", "Attempts", "Key"), _step_rows(view)))
    out.print()
    if values:
        out.print(Text("Values", "bold") + Text("" if whole else "  (for all, add --all)", "dim"))
        for name, value in view.values():
            out.print(text(f"  {name}: {value}"), soft_wrap=True)
        out.print()
    print_timeline(out, view)
    if safe := [each for each in (*view.moves, view.cancel()) if each and each.safe]:
        out.print(Text("\nSafe moves", "bold"))
    for advice in safe:
        out.print(Text(f"  {advice.command}", "green"), soft_wrap=True)  # To be copied.
        out.print(Padding.indent(text(advice.reason), 6))
    if view.several:
        out.print(
            Text("\nFor one dead letter's moves, safe and refused, add --action NAME.", "dim")
        )
    if refused := [each for each in view.moves if not each.safe]:
        out.print(Text("\nRefused", "bold"))
    for advice in refused:
        # No command, which might be copied.
        out.print(text(f"  {advice.move}{f' of {advice.action}' * bool(advice.action)}", "failed"))
        out.print(Padding.indent(text(advice.reason), 6))


def _with_item(words: object, item: str) -> str:
    return f"{words} (item {item})" if item else str(words)


def _step_rows(view: RunView) -> Iterator[Sequence[object]]:
    for line in view.lines:
        step, indent = line.step, "  " * line.is_item
        item = view.item(step.name) if line.is_item and line.needs_a_look else ""
        remark = "; ".join(filter(None, (item and f"item {item}", line.remark)))
        key = " ".join(filter(None, (step.key, remark and f"({remark})")))
        yield indent + step.name, text(step.state, step.state), step.attempts, key
        if undo := line.compensation:
            yield f"{indent}  {undo}", "", step.compensation_attempts, step.compensation_key
