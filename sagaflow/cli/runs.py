"""Commands about runs: start, list, show."""

from typing import Any

import click

from sagaflow.app.saga import Saga
from sagaflow.cli import render
from sagaflow.cli.parameters import duration, name, parse_json
from sagaflow.cli.root import current_app, json_option, saga_named
from sagaflow.core.log.states import RunState
from sagaflow.core.text.printing import printable, quote
from sagaflow.operations.filters import check_filters
from sagaflow.store import queries


@click.command()
@click.argument("saga")
@click.option(
    "--input",
    "input_json",
    default="null",
    metavar="JSON",
    help="The run's input. @FILE or - reads it.",
)
@click.option("--id", help="Starting the same id again returns the same run.")
@json_option
def start(saga: str, input_json: str, id: str | None, as_json: bool) -> None:
    """Start a run of SAGA, and print its id."""
    app = current_app()
    chosen: Saga[Any] = Saga(lambda: app._engines, saga_named(saga))
    run = chosen.start(parse_json(input_json, "--input"), id=id and id.strip())
    if as_json:
        render.print_json(render.run_document(run))
    else:
        click.echo(printable(run.id))


@click.command("list")
@click.option("--saga", type=name, metavar="NAME", help="Only runs of this saga.")
@click.option("--state", type=click.Choice(RunState, case_sensitive=False))
@click.option("--older-than", type=duration, help="Started more than this long ago: 45m, 2h, 7d.")
@click.option("--newer-than", type=duration, help="Started less than this long ago.")
@click.option("--correlation", type=name, metavar="ID", help="Only runs of this chain of events.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, show_default=True)
@click.option("--after", type=name, metavar="RUN", help="The last run of the page before.")
@json_option
def list_runs(as_json: bool, limit: int, **filters: Any) -> None:
    """List runs, newest first."""
    engine = current_app()._engine
    check_filters(engine, filters["saga"])
    found = queries.list_runs(engine.database, limit=limit + 1, **filters)
    page = found[:limit]
    if as_json:
        render.print_json(page)
    elif not page:
        click.echo("No runs match." if any(filters.values()) else "No runs.")
    else:
        rows = ((r.id, r.saga, render.text(r.state, r.state), r.created_at) for r in page)
        render.console().print(render.table(("Run", "Saga", "State", "Started (UTC)"), rows))
    if len(found) > limit:
        click.echo(f"There are more: add --after={quote(page[-1].id)}", err=True)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--all", "whole", is_flag=True, help="Every item and entry of a long run.")
@json_option
def show(run_id: str, whole: bool, as_json: bool) -> None:
    """Show a run's steps, keys and timeline."""
    run = current_app().get(run_id)
    if as_json:
        render.print_json(render.run_document(run))
    else:
        render.print_run(render.console(), run, whole=whole)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("name", type=str.strip)
@click.option(
    "--payload", default="null", metavar="JSON", help="The wait's result. @FILE or - reads it."
)
def signal(run_id: str, name: str, payload: str) -> None:
    """Answer a run's wait_for(NAME)."""
    run = current_app().get(run_id).signal(name, parse_json(payload, "--payload"))
    click.echo(printable(f"Signalled. {run.id} is {run.state}."))


COMMANDS = (start, list_runs, show, signal)
