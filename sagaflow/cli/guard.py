"""Commands for a service that only receives calls, and so has no saga app."""

from datetime import timedelta

import click

from sagaflow.cli import render
from sagaflow.cli.parameters import duration
from sagaflow.cli.root import json_option
from sagaflow.guard import key_table

_url_option = click.option(
    "--database-url",
    envvar="SAGAFLOW_DATABASE_URL",
    show_envvar=True,
    required=True,
    metavar="URL",
    help="The receiver's PostgreSQL database.",
)


@click.group()
def guard() -> None:
    """Look after the receiver's guard. Needs no -A."""


@guard.command()
@_url_option
def migrate(database_url: str) -> None:
    """Create or upgrade the sagaflow schema."""
    changed = key_table.migrate(database_url)
    click.echo("The schema is now up to date." if changed else "The schema was already up to date.")


@guard.command()
@_url_option
@click.option("--older-than", type=duration, required=True, help="Used longer ago than this: 90d.")
@click.option("--forget", is_flag=True, help="Free the keys too, so that a repeat would run again.")
@json_option
def prune(database_url: str, older_than: timedelta, forget: bool, as_json: bool) -> None:
    """Delete the stored outcomes of old keys. The keys stay taken."""
    count = key_table.prune(database_url, older_than=older_than, forget=forget)
    if as_json:
        render.print_json({"pruned": count})
    else:
        click.echo(f"Pruned {count} key(s).")
