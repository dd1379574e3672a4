"""Commands that make moves: on one run, or with `dlq` on those that have dead letters."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from rich.console import Console
from rich.padding import Padding
from rich.progress import track

from sagaflow.app.run_view import RunView, still_open
from sagaflow.cli import render
from sagaflow.cli.parameters import duration, json_option, name, run_argument, value_option
from sagaflow.cli.root import main, operator
from sagaflow.core.changes.moves import Request
from sagaflow.core.log.states import Reason
from sagaflow.core.move import Move
from sagaflow.core.text.printing import printable

_REFUSALS_SHOWN = 10
_WIDE_ENOUGH_FOR_A_TABLE = 150

_seen_option = click.option(
    "--seen",
    type=click.IntRange(0),
    metavar="N",
    help="From a suggested command: refuse if the run's dead letters have changed since.",
)


_action_option = click.option(
    "--action",
    type=name,
    metavar="NAME",
    help="Whose dead letter to answer, if the run has several.",
)


def _move(function: Callable[..., None]) -> click.Command:
    function = click.option("--note", help="Why, for the run's history.")(function)
    return main.command()(run_argument(function))


def _make(move: Move, done: str, run_id: str, **details: Any) -> None:
    run = operator().move(run_id, Request(move, **details))
    click.echo(printable(f"{done} {run.id} is {run.state}. Standing now: {run.standing}."))


@_move
@_seen_option
def cancel(**given: Any) -> None:
    """Roll a run back."""
    _make(Move.CANCEL, "Cancelled.", **given)


@_move
@_action_option
def retry(**given: Any) -> None:
    """Give a parked action fresh attempts, with the same key."""
    _make(Move.RETRY, "Retrying.", **given)


@_move
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=5,
    show_default=True,
    help="Seconds to wait for the outcome.",
)
@_action_option
def verify(run_id: str, wait: float, **given: Any) -> None:
    """Have a worker ask the provider what happened."""
    with suppress(TimeoutError):
        operator().move(run_id, Request(Move.VERIFY, **given)).wait(wait)
    run = operator().sagas.get(run_id)
    render.print_run(run, action=still_open(run, given["action"]))


@_move
@click.option("--applied", is_flag=True, help="The provider shows the effect.")
@value_option("--result", "With --applied: the step's result.")
@click.option("--not-applied", is_flag=True, help="The provider has nothing for the key.")
@click.option("--new-key", is_flag=True, help="With --not-applied: try again under a new key.")
@_seen_option
@_action_option
def resolve(applied: bool, not_applied: bool, **given: Any) -> None:
    """State what happened to a parked action. The run then goes on."""
    if applied == not_applied:
        raise click.UsageError("Say what you found: either --applied or --not-applied.")
    _make(Move.APPLIED if applied else Move.NOT_APPLIED, "Resolved.", **given)


@_move
@_seen_option
@_action_option
def skip(**given: Any) -> None:
    """Go on without a parked action."""
    _make(Move.SKIP, "Skipped.", **given)


@_move
@_seen_option
@_action_option
def compensate(run_id: str, note: str | None, seen: int | None, action: str | None) -> None:
    """Roll back what can be, of the action's part or else of the run, irreversible or not."""
    view = RunView(operator().sagas.get(run_id), action=action)
    advice = next((each for each in view.moves if each.move is Move.COMPENSATE), None)
    request = Request(Move.COMPENSATE, note=note, seen=seen, action=action)
    run, outlook = view.move(request), advice and advice.reason
    click.echo(printable(f"{run.id} is {run.state}. {outlook}"))


@_move
@_seen_option
@_action_option
def close(**given: Any) -> None:
    """End a parked run that was settled by hand, or resolve a late dead letter."""
    _make(Move.CLOSE, "Done.", **given)


@main.group()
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


def _none_found(filters: dict[str, Any]) -> str:
    return "No open dead letters" + (" match." if any(filters.values()) else ".")


@dlq.command("list")
@_filters
@json_option
def list_dead_letters(as_json: bool, **filters: Any) -> None:
    """List the open dead letters, oldest first."""
    letters = operator().dead_letters(**filters).rows
    if as_json:
        render.print_json(letters)
    elif not letters:
        click.echo(_none_found(filters))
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


@dlq.command("retry")
@_filters
@click.option("--dry-run", is_flag=True, help="Only say what would be retried.")
@click.option("--note", help="Why, for each run's history.")
@json_option
def retry_all(dry_run: bool, note: str | None, as_json: bool, **filters: Any) -> None:
    """Retry every dead letter where that is safe, and leave the others."""
    letters, stderr = operator().dead_letters(**filters).rows, Console(stderr=True)
    outcomes = list(
        track(
            operator().retry_all(letters, dry_run=dry_run, note=note),
            "Checking" if dry_run else "Retrying",
            total=len({letter.run_id for letter in letters}),
            console=stderr,
            disable=not stderr.is_terminal,
        )
    )
    retried = [id for id, refusal in outcomes if refusal is None]
    left = [{"run_id": id, "reason": refusal} for id, refusal in outcomes if refusal]
    verb = "Would retry" if dry_run else "Retried"
    lines = [f"{verb} {len(retried)}. Left {len(left)}, where a retry is not safe."]
    if len(letters) > (runs := len({letter.run_id for letter in letters})):
        lines[0] += f" That counts runs, of which {runs} had these {len(letters)} dead letters."
    lines += [printable(f"  {each['reason']}") for each in left[:_REFUSALS_SHOWN]]
    if len(left) > _REFUSALS_SHOWN:
        lines.append(f"  ...and {len(left) - _REFUSALS_SHOWN} more: use --json to see them all.")
    words = "\n".join(lines) if letters else _none_found(filters)
    render.report(words, as_json, dry_run=dry_run, retried=retried, left=left)
