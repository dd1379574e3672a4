"""The guarded moves on one run."""

from collections.abc import Callable
from contextlib import suppress

import click

from sagaflow.app.run import Run
from sagaflow.cli import render
from sagaflow.cli.parameters import parse_json
from sagaflow.cli.root import current_app
from sagaflow.core.changes.moves import Request
from sagaflow.core.move import Move
from sagaflow.core.text.printing import printable

_seen_option = click.option(
    "--seen",
    type=click.IntRange(0),
    metavar="N",
    help="From a suggested command: refuse if the run's dead letters have changed since.",
)


def _move(function: Callable[..., None]) -> click.Command:
    function = click.option("--note", help="Why, for the run's history.")(function)
    return click.command()(click.argument("run_id", metavar="RUN")(function))


def _say(done: str, run: Run) -> None:
    click.echo(printable(f"{done} {run.id} is {run.state}. Standing now: {run.standing}."))


@_move
def cancel(run_id: str, note: str | None) -> None:
    """Roll a run back."""
    _say("Cancelled.", current_app().get(run_id).cancel(note=note))


@_move
def retry(run_id: str, note: str | None) -> None:
    """Give a parked action fresh attempts, with the same key."""
    _say("Retrying.", current_app().get(run_id).retry(note=note))


@_move
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=5,
    show_default=True,
    help="Seconds to wait for the outcome.",
)
def verify(run_id: str, note: str | None, wait: float) -> None:
    """Have a worker ask the provider what happened."""
    app = current_app()
    with suppress(TimeoutError):
        app.get(run_id).verify(note=note).wait(wait)
    render.print_run(render.console(), app.get(run_id))


@_move
@click.option("--applied", is_flag=True, help="The provider shows the effect.")
@click.option(
    "--result", metavar="JSON", help="With --applied: the step's result. @FILE or - reads it."
)
@click.option("--not-applied", is_flag=True, help="The provider has nothing for the key.")
@click.option("--new-key", is_flag=True, help="With --not-applied: try again under a new key.")
@_seen_option
def resolve(
    run_id: str,
    note: str | None,
    seen: int | None,
    applied: bool,
    result: str | None,
    not_applied: bool,
    new_key: bool,
) -> None:
    """State what happened to a parked action. The run then goes on."""
    if applied == not_applied:
        raise click.UsageError("Say what you found: either --applied or --not-applied.")
    value = None if result is None else parse_json(result, "--result")
    move = Move.APPLIED if applied else Move.NOT_APPLIED
    request = Request(move, note=note, result=value, new_key=new_key, seen=seen)
    _say("Resolved.", current_app().get(run_id)._move(request))


@_move
@_seen_option
def skip(run_id: str, note: str | None, seen: int | None) -> None:
    """Go on without a parked action."""
    _say("Skipped.", current_app().get(run_id)._move(Request(Move.SKIP, note=note, seen=seen)))


@_move
@_seen_option
def compensate(run_id: str, note: str | None, seen: int | None) -> None:
    """Roll back what can be, past the point of no return too."""
    run = current_app().get(run_id)
    outlook = next(advice.reason for advice in run.moves if advice.move == "compensate")
    run = run._move(Request(Move.COMPENSATE, note=note, seen=seen))
    click.echo(printable(f"{run.id} is {run.state}. {outlook}"))


@_move
@_seen_option
def close(run_id: str, note: str | None, seen: int | None) -> None:
    """End a parked run that was settled by hand, or resolve a late dead letter."""
    _say("Done.", current_app().get(run_id)._move(Request(Move.CLOSE, note=note, seen=seen)))


COMMANDS = (cancel, retry, verify, resolve, skip, compensate, close)
