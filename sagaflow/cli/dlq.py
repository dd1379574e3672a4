"""Commands about dead letters."""

import click

from sagaflow.cli import render
from sagaflow.cli.root import current_app, json_option
from sagaflow.store import queries


@click.group()
def dlq() -> None:
    """Dead letters: what needs a person."""


@dlq.command("list")
@json_option
def list_letters(as_json: bool) -> None:
    """List the open dead letters, oldest first."""
    letters = queries.open_letters(current_app()._engine.database)
    if as_json:
        render.print_json(letters)
    elif not letters:
        click.echo("No open dead letters.")
    else:
        rows = ((d.run_id, d.action, d.reason, d.opened_at, d.detail) for d in letters)
        headers = ("Run", "Action", "Reason", "Opened (UTC)", "Detail")
        render.console().print(render.table(headers, rows))
