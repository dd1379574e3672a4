"""The command that lists and searches runs."""

from typing import Any

import click

from sagaflow.cli import render
from sagaflow.cli.parameters import click_type, duration, json_option, name
from sagaflow.cli.root import main, operator
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.states import RunState
from sagaflow.core.text.printing import quote
from sagaflow.core.text.search import read_search
from sagaflow.core.text.tags import read_tags


@click_type
def _search(text: str) -> str:
    """An unset shell variable must not read as "everything"."""
    if read_search(text) is None:
        raise InvalidValue("It is blank. Give the text to look for, or leave it out.")
    return text


def _tags(context: object, option: object, typed: tuple[str, ...]) -> dict[str, str]:
    try:
        return read_tags(typed)
    except InvalidValue as error:
        raise click.BadParameter(str(error)) from None


@main.command("list")
@click.argument("search", metavar="[TEXT]", type=_search, required=False)
@click.option(
    "--tag",
    "tags",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_tags,
    help="Only runs with this tag. Repeat it for runs with several.",
)
@click.option("--saga", type=name, metavar="NAME", help="Only runs of this saga.")
@click.option("--state", type=click.Choice(RunState, case_sensitive=False))
@click.option("--older-than", type=duration, help="Started more than this long ago: 45m, 2h, 7d.")
@click.option("--newer-than", type=duration, help="Started less than this long ago.")
@click.option("--correlation", type=name, metavar="ID", help="Only runs of this chain of events.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, show_default=True)
@click.option("--after", type=name, metavar="RUN", help="The last run of the page before.")
@json_option
def list_runs(as_json: bool, limit: int, **filters: Any) -> None:
    """List runs, newest first.

    TEXT is a part of an id in any case, an idempotency key, or a tag as NAME=VALUE. It also finds
    pruned runs, by their ids.
    """
    page, more = operator().runs(limit, **filters)
    if as_json:
        render.print_json(page)
    elif not page:
        click.echo("No runs match." if any(filters.values()) else "No runs.")
    else:
        rows = ((r.id, r.saga, _state(r.state, r.pruned), r.created_at) for r in page)
        render.console().print(render.table(("Run", "Saga", "State", "Started (UTC)"), rows))
    if not page:
        for hint in operator().tag_hints(filters["search"], filters["tags"]):
            click.echo(hint, err=True)
    if more:
        click.echo(f"There are more: add --after={quote(page[-1].id)}", err=True)


def _state(state: RunState, pruned: bool) -> object:
    return render.text(f"{state} (pruned)" if pruned else state, state)
