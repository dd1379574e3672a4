"""Commands that watch and tidy the system: check, metrics, prune."""

import math
import signal
from datetime import timedelta

import click
from rich.console import Console

from sagaflow.cli import render
from sagaflow.cli.parameters import duration, listening_on
from sagaflow.cli.root import current_app, json_option
from sagaflow.operations import check as checks
from sagaflow.operations.prune import prune as prune_runs
from sagaflow.store import pruning


@click.command()
@click.argument(
    "names", metavar="[CHECK]...", nargs=-1, type=click.Choice(checks.CHECKS, case_sensitive=False)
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

    Makes every CHECK, or those named: schema, broker, sweeper, backlog, steps, alerts, events.
    """
    findings = checks.check(current_app()._engine, names or tuple(checks.CHECKS), max_wait)
    ok = all(finding.ok for finding in findings)
    if as_json:
        render.print_json({"ok": ok, "checks": findings})
    else:
        marks = {True: render.text("ok", "completed"), False: render.text("FAULT", "failed")}
        rows = ((marks[each.ok], each.name, each.detail) for each in findings)
        render.console().print(render.table(("", "", ""), rows))
    if not ok:
        raise click.exceptions.Exit(1)


@click.command()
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
    # Ours first, for its error if the extra is missing.
    from sagaflow.operations.metrics import MetricsCollector

    # isort: split
    from prometheus_client import CollectorRegistry, generate_latest, start_http_server

    registry = CollectorRegistry()
    registry.register(MetricsCollector(current_app()._engine.database, strict=port is None))
    if port is not None:
        with listening_on(host, port):
            server, thread = start_http_server(port, host, registry)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            click.echo(f"Serving metrics on {host} port {server.server_port}.", err=True)
            thread.join()
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)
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


@click.command()
@click.option(
    "--older-than", type=duration, required=True, help="Ended more than this long ago: 90d."
)
@click.option("--dry-run", is_flag=True, help="Only count them.")
@json_option
def prune(older_than: timedelta, dry_run: bool, as_json: bool) -> None:
    """Delete the input, results and history of old runs. Their ids stay taken."""
    database = current_app()._engine.database
    if dry_run:
        count = pruning.count_prunable(database, older_than.total_seconds())
    else:
        count = 0
        with Console(stderr=True).status("Pruning") as status:
            for batch in prune_runs(database, older_than):
                count += batch
                status.update(f"Pruned {count:,}")
    if as_json:
        render.print_json({"dry_run": dry_run, "pruned": count})
    else:
        click.echo(f"{'Would prune' if dry_run else 'Pruned'} {count} run(s).")


COMMANDS = (check, metrics, prune)
