"""Commands about alerts and their sinks."""

import click

from sagaflow.cli import render
from sagaflow.cli.root import current_app, json_option
from sagaflow.operations.alerts import send_test
from sagaflow.runtime.alerts.sinks import SINK_NAMES
from sagaflow.store import deliveries


@click.group()
def alerts() -> None:
    """Alerts: how people learn that a run needs them."""


@alerts.command()
@json_option
def test(as_json: bool) -> None:
    """Send a test alert to each sink. Exits 1 if one does not take it."""
    errors = send_test(current_app()._engine)
    if as_json:
        render.print_json(
            [{"sink": sink, "ok": error is None, "error": error} for sink, error in errors.items()]
        )
    else:
        for sink, error in errors.items():
            click.echo(f"{sink}: " + (f"FAILED: {error}" if error else "delivered"))
    if any(errors.values()):
        raise click.exceptions.Exit(1)


@alerts.command()
@click.argument("sink", type=click.Choice(SINK_NAMES, case_sensitive=False))
@click.confirmation_option(prompt="Its undelivered alerts will never be sent. Go on?")
def discard(sink: str) -> None:
    """Drop a sink's undelivered alerts, as after removing it."""
    count = deliveries.discard(current_app()._engine.database, sink)
    click.echo(f"Discarded {count} alert(s) for {sink}.")
