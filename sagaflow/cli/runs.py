"""Commands about runs: start, list, show, cancel."""

import json
from decimal import Decimal
from typing import Any

import click

from sagaflow.app.saga import Saga
from sagaflow.cli import render
from sagaflow.cli.root import current_app, json_option
from sagaflow.core.states import RunState
from sagaflow.core.text import printable
from sagaflow.store import queries


def parse_json(text: str, option: str) -> Any:
    try:
        return json.loads(text, parse_float=_number)
    except RecursionError:
        raise click.BadParameter("it is nested too deep.", param_hint=option) from None
    except ValueError as error:
        raise click.BadParameter(
            f"""it is not JSON ({error}). Quote it like this: '{{"sku": "A1"}}'""",
            param_hint=option,
        ) from None


def _number(digits: str) -> float | Decimal:
    """A float, unless that would lose digits of an amount."""
    return float(digits) if Decimal(repr(float(digits))) == Decimal(digits) else Decimal(digits)


@click.command()
@click.argument("saga")
@click.option("--input", "input_json", default="null", metavar="JSON", help="The run's input.")
@click.option("--id", help="Starting the same id again returns the same run.")
@json_option
def start(saga: str, input_json: str, id: str | None, as_json: bool) -> None:
    """Start a run of SAGA, and print its id."""
    app = current_app()
    sagas = app._catalog.sagas
    if saga.strip() not in sagas:
        known = ", ".join(sorted(sagas)) or "none"
        raise click.ClickException(f"There is no saga {saga!r}. This application has: {known}.")
    chosen: Saga[Any] = Saga(app, sagas[saga.strip()])
    run = chosen.start(parse_json(input_json, "--input"), id=id and id.strip())
    if as_json:
        render.print_json(render.run_document(run))
    else:
        click.echo(printable(run.id))


@click.command("list")
@click.option("--saga", help="Only runs of this saga.")
@click.option("--state", type=click.Choice(RunState, case_sensitive=False))
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, show_default=True)
@json_option
def list_runs(saga: str | None, state: RunState | None, limit: int, as_json: bool) -> None:
    """List runs, newest first."""
    found = queries.list_runs(current_app()._engine.database, saga=saga, state=state, limit=limit)
    if as_json:
        render.print_json(found)
    elif not found:
        click.echo("No runs.")
    else:
        rows = ((r.id, r.saga, render.text(r.state, r.state), r.created_at) for r in found)
        render.console().print(render.table(("Run", "Saga", "State", "Started (UTC)"), rows))


@click.command()
@click.argument("run_id", metavar="RUN")
@json_option
def show(run_id: str, as_json: bool) -> None:
    """Show a run's steps, keys and timeline."""
    run = current_app().get(run_id)
    if as_json:
        render.print_json(render.run_document(run))
    else:
        render.print_run(render.console(), run)


@click.command()
@click.argument("run_id", metavar="RUN")
def cancel(run_id: str) -> None:
    """Roll a run back."""
    run = current_app().get(run_id).cancel()
    click.echo(f"Cancelled. {printable(run.id)} is {run.state}.")


COMMANDS = (start, list_runs, show, cancel)
