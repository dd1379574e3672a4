"""Commands about providers: providers, pause, resume."""

from collections.abc import Sequence

import click

from sagaflow.app.provider_view import now_paused, now_resumed, remarks_on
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
    if remarks := [remark for each in found for remark in remarks_on(each)]:
        out.print()
        out.print(*map(render.text, remarks), sep="\n")


def _row(each: ProviderStatus) -> Sequence[object]:
    state = "paused, down" if each.state == "paused" and each.down else each.state
    calls = each.concurrency and f"{each.calls} of {each.concurrency}"
    return each.name, render.text(state, each.state), each.since, each.rate, calls, f"{each.held:,}"


@main.command()
@_name_argument
@_note_option
def pause(name: str, note: str | None) -> None:
    """Hold every call of a provider, or of an action that names none."""
    changed, now = operator().move_provider(name, "pause", note)
    click.echo(printable(now_paused(changed, now)))
    click.echo(f"To end the pause: {command('resume', now.name)}")


@main.command()
@_name_argument
@_note_option
def resume(name: str, note: str | None) -> None:
    """End a provider's pause, or have one that is down tried now."""
    changed, now = operator().move_provider(name, "resume", note)
    click.echo(printable(now_resumed(changed, now)))
