"""Commands about providers: providers, pause, resume."""

from collections.abc import Sequence

import click

from sagaflow.cli import render
from sagaflow.cli.parameters import json_option
from sagaflow.cli.root import main, operator
from sagaflow.core.text.printing import command, printable
from sagaflow.operations.providers import ProviderStatus

_HEADERS = "Provider", "State", "Since (UTC)", "Rate", "Calls", "Held runs"
_name_argument = click.argument("name")
_note_option = click.option("--note", help="Why, for whoever looks next.")


@main.command()
@json_option
def providers(as_json: bool) -> None:
    """Show each provider's state, and how many runs it holds."""
    found = operator().providers()
    if as_json:
        render.print_json(found)
        return
    if not found:
        click.echo("No provider is declared, and no action is paused, failing or held.")
        return
    out = render.console()
    out.print(render.table(_HEADERS, map(_row, found)))
    if remarks := [remark for each in found for remark in _remarks(each)]:
        out.print()
        out.print(*map(render.text, remarks), sep="\n")


def _row(each: ProviderStatus) -> Sequence[object]:
    state = "paused, down" if each.state == "paused" and each.down else each.state
    calls = each.concurrency and f"{each.calls} of {each.concurrency}"
    return each.name, render.text(state, each.state), each.since, each.rate, calls, f"{each.held:,}"


def _remarks(each: ProviderStatus) -> list[str]:
    remarks = (
        each.detail,
        each.error and f"{each.name} last failed with {each.error}",
        not each.known and f"{each.name} is not in this code",
    )
    return [f"{remark}." for remark in remarks if remark]


@main.command()
@_name_argument
@_note_option
def pause(name: str, note: str | None) -> None:
    """Hold every call of a provider, or of an action that names none."""
    changed, now = operator().move_provider(name, "pause", note)
    said = f"Paused {now.name}." if changed else f"Nothing was changed: {now.detail}."
    click.echo(printable(f"{said} No new call begins, but calls that were already claimed go on."))
    click.echo(f"To end the pause: {command('resume', now.name)}")


@main.command()
@_name_argument
@_note_option
def resume(name: str, note: str | None) -> None:
    """End a provider's pause, or have one that is down tried now."""
    changed, now = operator().move_provider(name, "resume", note)
    if not changed:
        said = f"Nothing was changed: {now.name} is neither paused nor down."
    elif now.down:
        said = f"Resumed {now.name}. It is down, so one call is tried first."
    else:
        said = f"Resumed {now.name}. The runs that it held go on."
    click.echo(printable(said))
