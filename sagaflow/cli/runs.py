"""Commands about sagas and their runs: start, show, runbook."""

import click

from sagaflow.cli import render
from sagaflow.cli.parameters import json_option, name, run_argument, value_option
from sagaflow.cli.root import main, operator
from sagaflow.core.text.printing import printable
from sagaflow.operations.runbook_markdown import markdown


@main.command()
@click.argument("saga")
@value_option("--input", "The run's input.")
@click.option("--id", help="Starting the same id again returns the same run.")
@json_option
def start(saga: str, input: object, id: str | None, as_json: bool) -> None:
    """Start a run of SAGA, and print its id."""
    run = operator().saga(saga).start(input, id=id and id.strip())
    if as_json:
        render.print_json(render.run_document(run))
    else:
        click.echo(printable(run.id))


@main.command()
@run_argument
@click.option("--all", "whole", is_flag=True, help="Every item and entry of a long run.")
@click.option("--action", type=name, metavar="NAME", help="The moves for this dead letter alone.")
@click.option("--values", is_flag=True, help="With its input, items and results.")
@json_option
def show(run_id: str, whole: bool, action: str | None, values: bool, as_json: bool) -> None:
    """Show a run's steps, keys and timeline."""
    run = operator().sagas.get(run_id)
    if as_json:
        render.print_json(render.run_document(run, action, values=values))
    else:
        render.print_run(run, whole=whole, action=action, values=values)


@main.command()
@click.argument("saga")
@json_option
def runbook(saga: str, as_json: bool) -> None:
    """Print what can go wrong in SAGA, and the safe moves, as Markdown."""
    book = operator().runbook(saga)
    if as_json:
        render.print_json(book)
    else:
        click.echo(markdown(book), nl=False)
