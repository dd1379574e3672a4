"""The command that lists and searches runs."""

from typing import Any

import click

from sagaflow.cli import render
from sagaflow.cli.parameters import duration, json_option, name
from sagaflow.cli.root import main, operator
from sagaflow.core.log.states import RunState
from sagaflow.core.text.printing import quote


@main.command("list")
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
    page, more = operator().runs(limit, **filters)
    if as_json:
        render.print_json(page)
    elif not page:
        click.echo("No runs match." if any(filters.values()) else "No runs.")
    else:
        rows = ((r.id, r.saga, render.text(r.state, r.state), r.created_at) for r in page)
        render.console().print(render.table(("Run", "Saga", "State", "Started (UTC)"), rows))
    if more:
        click.echo(f"There are more: add --after={quote(page[-1].id)}", err=True)
