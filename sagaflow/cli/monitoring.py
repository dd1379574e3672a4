"""Commands that watch and tidy the system: check, metrics, prune, alerts."""

import math
from datetime import timedelta
from importlib import import_module

import click
from rich.console import Console

from sagaflow.app.operator import Operator
from sagaflow.cli import render
from sagaflow.cli.parameters import duration, json_option
from sagaflow.cli.root import main, operator
from sagaflow.cli.services import listening_on, until_stopped


@main.command()
@click.argument(
    "names",
    metavar="[CHECK]...",
    nargs=-1,
    type=click.Choice(Operator.CHECKS, case_sensitive=False),
)
@click.option(
    "--max-wait",
    type=duration,
    default="5m",
    show_default=True,
    help="How long a due run may wait for a worker.",
)
@json_option
def check(names: tuple[str, ...], max_wait: timedelta, as_json: bool) -> None:
    """Check the system's health. Exits 1 on a fault.

    Makes every CHECK, or those named: schema, broker, sweeper, backlog, steps, alerts, events,
    providers, kept.
    """
    findings = operator().check(names or Operator.CHECKS, max_wait)
    ok = all(finding.ok for finding in findings)
    if as_json:
        render.print_json({"ok": ok, "checks": findings})
    else:
        marks = {True: render.text("ok", "completed"), False: render.text("FAULT", "failed")}
        rows = ((marks[each.ok], each.name, each.detail) for each in findings)
        render.console().print(render.table(("", "", ""), rows))
    if not ok:
        raise click.exceptions.Exit(1)


@main.command()
@click.option("--port", type=click.IntRange(0, 65535), help="Serve them on this port.")
@click.option(
    "--host", type=str.strip, default="127.0.0.1", show_default=True, help="With --port: where."
)
@json_option
def metrics(port: int | None, host: str, as_json: bool) -> None:
    """Print Prometheus metrics, or serve them."""
    if as_json and port is not None:
        raise click.UsageError("--json prints once, so it does not go with --port.")
    if not host:
        raise click.UsageError("--host is empty. Give an address, such as 127.0.0.1.")
    import_module("sagaflow.operations.metrics")  # First, for its error if the extra is missing.
    from prometheus_client import CollectorRegistry, generate_latest, start_http_server

    collector, registry = operator().sagas.collector(), CollectorRegistry()
    collector.strict = port is None
    registry.register(collector)
    if port is not None:
        with listening_on(host, port):
            server, thread = start_http_server(port, host, registry)
        with until_stopped():
            click.echo(f"Serving metrics on {host} port {server.server_port}.", err=True)
            thread.join()
    elif as_json:
        render.print_json(
            [
                {"name": name, "labels": labels, "value": value if math.isfinite(value) else None}
                for family in registry.collect()
                for name, labels, value, *_ in family.samples
            ]
        )
    else:
        click.echo(generate_latest(registry), nl=False)


@main.command()
@click.option(
    "--older-than", type=duration, required=True, help="Ended more than this long ago: 90d."
)
@click.option("--dry-run", is_flag=True, help="Only count them.")
@json_option
def prune(older_than: timedelta, dry_run: bool, as_json: bool) -> None:
    """Delete the input, results and history of old runs. Their ids stay taken."""
    count = 0
    with Console(stderr=True, quiet=dry_run).status("Pruning") as status:
        for batch in operator().data.prune(older_than, dry_run=dry_run):
            count += batch
            status.update(f"Pruned {count:,}")
    words = f"{'Would prune' if dry_run else 'Pruned'} {count} run(s)."
    render.report(words, as_json, dry_run=dry_run, pruned=count)


@main.group()
def alerts() -> None:
    """Alerts: how people learn that a run needs them."""


@alerts.command()
@json_option
def test(as_json: bool) -> None:
    """Send a test alert to each sink. Exits 1 if one does not take it."""
    errors = operator().test_alerts()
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
@click.argument("sink", type=click.Choice(Operator.SINKS, case_sensitive=False))
@click.confirmation_option(prompt="Its undelivered alerts will never be sent. Go on?")
def discard(sink: str) -> None:
    """Drop a sink's undelivered alerts, as after removing it."""
    click.echo(f"Discarded {operator().discard_alerts(sink)} alert(s) for {sink}.")
