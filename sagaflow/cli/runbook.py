"""The command that writes a saga's runbook."""

import click

from sagaflow.cli import render
from sagaflow.cli.root import current_app, json_option, saga_named
from sagaflow.operations.runbook import runbook_of
from sagaflow.operations.runbook_markdown import markdown


@click.command()
@click.argument("saga")
@json_option
def runbook(saga: str, as_json: bool) -> None:
    """Print what can go wrong in SAGA, and the safe moves, as Markdown."""
    book = runbook_of(current_app()._catalog, saga_named(saga))
    if as_json:
        render.print_json(book)
    else:
        click.echo(markdown(book), nl=False)
