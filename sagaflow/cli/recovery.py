"""Commands that make a move on one run."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from sagaflow.app.run_view import RunView, still_open
from sagaflow.cli import render
from sagaflow.cli.parameters import name, run_argument, value_option
from sagaflow.cli.root import main, operator
from sagaflow.core.changes.moves import AlreadyCancelled, Request, UnfitResult
from sagaflow.core.move import Move
from sagaflow.core.text.printing import printable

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
    try:
        _make(Move.CANCEL, "Cancelled.", **given)
    except AlreadyCancelled as repeat:
        if given["seen"] is not None:
            raise
        click.echo(printable(repeat.reason))  # A script may repeat its cancel.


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
@value_option("--result", "With --applied: the step's result.", read_later=True)
@click.option("--not-applied", is_flag=True, help="The provider has nothing for the key.")
@click.option("--new-key", is_flag=True, help="With --not-applied: try again under a new key.")
@_seen_option
@_action_option
def resolve(applied: bool, not_applied: bool, **given: Any) -> None:
    """State what happened to a parked action. The run then goes on."""
    if applied == not_applied:
        raise click.UsageError("Say what you found: either --applied or --not-applied.")
    try:
        _make(Move.APPLIED if applied else Move.NOT_APPLIED, "Resolved.", **given)
    except UnfitResult as error:
        raise click.ClickException(f"{printable(str(error))}\nGive it with --result.") from None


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
