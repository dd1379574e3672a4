"""Commands about dead letters."""

from collections.abc import Callable
from typing import Any

import click
from rich.console import Console
from rich.padding import Padding
from rich.progress import track

from sagaflow.cli import render
from sagaflow.cli.parameters import duration, name
from sagaflow.cli.root import current_app, json_option
from sagaflow.core.log.states import Reason
from sagaflow.core.text.printing import printable
from sagaflow.core.views.snapshot import DeadLetter
from sagaflow.operations.filters import check_filters
from sagaflow.operations.recovery import retry_all
from sagaflow.store import queries

_REFUSALS_SHOWN = 10
_WIDE_ENOUGH_FOR_A_TABLE = 150


@click.group()
def dlq() -> None:
    """Dead letters: what needs a person."""


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--newer-than", type=duration, help="Opened less than this long ago."),
        click.option("--older-than", type=duration, help="Opened more than this long ago: 2h, 7d."),
        click.option("--reason", type=click.Choice(Reason, case_sensitive=False)),
        click.option("--action", type=name, metavar="NAME", help="Only of this action."),
        click.option("--saga", type=name, metavar="NAME", help="Only of this saga."),
    ):
        command = option(command)
    return command


def _open_letters(filters: dict[str, Any]) -> list[DeadLetter]:
    engine = current_app()._engine
    check_filters(engine, filters["saga"], filters["action"])
    return queries.open_dead_letters(engine.database, **filters)


def _say_none(filters: dict[str, Any]) -> None:
    click.echo("No open dead letters" + (" match." if any(filters.values()) else "."))


@dlq.command("list")
@_filters
@json_option
def list_letters(as_json: bool, **filters: Any) -> None:
    """List the open dead letters, oldest first."""
    letters = _open_letters(filters)
    if as_json:
        render.print_json(letters)
    elif not letters:
        _say_none(filters)
    elif (console := render.console()).width < _WIDE_ENOUGH_FOR_A_TABLE:
        for d in letters:
            console.print(render.text(d.run_id), style="bold", soft_wrap=True)
            about = f"{d.action}, {d.reason}, opened {d.opened_at:%Y-%m-%d %H:%M:%S} UTC"
            for line in (about, d.detail):
                console.print(Padding.indent(render.text(line), 2))
    else:
        rows = ((d.run_id, d.action, d.reason, d.opened_at, d.detail) for d in letters)
        headers = ("Run", "Action", "Reason", "Opened (UTC)", "Detail")
        console.print(render.table(headers, rows))


@dlq.command()
@_filters
@click.option("--dry-run", is_flag=True, help="Only say what would be retried.")
@click.option("--note", help="Why, for each run's history.")
@json_option
def retry(dry_run: bool, note: str | None, as_json: bool, **filters: Any) -> None:
    """Retry every parked run where that is safe, and leave the others."""
    engine = current_app()._engine
    letters = _open_letters(filters)
    stderr = Console(stderr=True)
    outcomes = list(
        track(
            retry_all(engine, letters, dry_run=dry_run, note=note),
            "Checking" if dry_run else "Retrying",
            total=len({letter.run_id for letter in letters}),
            console=stderr,
            disable=not stderr.is_terminal,
        )
    )
    retried = [run_id for run_id, refusal in outcomes if refusal is None]
    left = [{"run_id": run_id, "reason": refusal} for run_id, refusal in outcomes if refusal]
    if as_json:
        render.print_json({"dry_run": dry_run, "retried": retried, "left": left})
        return
    if not letters:
        _say_none(filters)
        return
    verb = "Would retry" if dry_run else "Retried"
    click.echo(f"{verb} {len(retried)}. Left {len(left)}, where a retry is not safe.")
    for each in left[:_REFUSALS_SHOWN]:
        click.echo(printable(f"  {each['reason']}"))
    if len(left) > _REFUSALS_SHOWN:
        click.echo(f"  ...and {len(left) - _REFUSALS_SHOWN} more: use --json to see them all.")
