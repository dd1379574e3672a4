"""Commands that set up or keep running: migrate, sweeper, console, demo, guard."""

import ipaddress
import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import click

from sagaflow.cli import render
from sagaflow.cli.parameters import duration, json_option, name
from sagaflow.cli.root import main, operator
from sagaflow.console import create_app, require_extra
from sagaflow.guard import key_table

_TOKEN = "SAGAFLOW_CONSOLE_TOKEN"
_LOG_FORMAT = "[%(asctime)s: %(levelname)s] %(message)s"
_MIGRATED = {True: "The schema is now up to date.", False: "The schema was already up to date."}

database_url_option = click.option(
    "--database-url",
    envvar="SAGAFLOW_DATABASE_URL",
    show_envvar=True,
    required=True,
    metavar="URL",
    help="The receiver's PostgreSQL database.",
)


@contextmanager
def listening_on(host: str, port: int) -> Iterator[None]:
    """Blames --host and --port if the socket cannot be bound."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "that is no host name")
        raise click.ClickException(
            f"Cannot listen on {host!r}, port {port}: {reason}. Choose another --host or --port."
        ) from None


@contextmanager
def until_stopped() -> Iterator[None]:
    """SIGTERM ends the block as Ctrl-C does, so that it can clean up."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        click.echo("Stopped.", err=True)


@main.command()
def migrate() -> None:
    """Create or upgrade the sagaflow schema."""
    click.echo(_MIGRATED[operator().sagas.migrate()])


@main.command()
def sweeper() -> None:
    """Run a sweeper. Each worker already runs one."""
    sweep = operator().sweep  # The application is loaded first, and may set up logging itself.
    logging.basicConfig(level=logging.INFO, format=_LOG_FORMAT)
    with until_stopped():
        sweep()


@main.command()
@click.option("--host", type=name, metavar="ADDRESS", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=5580, show_default=True)
@click.option("--prefix", default="", metavar="PATH", help="Serve under this path, as in /sagas.")
@click.option("--behind-https", is_flag=True, help="A proxy adds TLS: make the cookies Secure.")
@click.option("--values", is_flag=True, help="Show runs' inputs, items and results.")
def console(host: str, port: int, prefix: str, behind_https: bool, values: bool) -> None:
    """Serve the web console.

    People sign in with SAGAFLOW_CONSOLE_TOKEN. If that is not set, a token is made up.
    """
    require_extra("waitress")
    import waitress

    given = os.environ.get(_TOKEN)
    token = given or secrets.token_urlsafe(24)
    application = create_app(operator().sagas, token=token, values=values)
    prefix = f"/{prefix.strip().strip('/')}".rstrip("/")
    logging.basicConfig(format=_LOG_FORMAT)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with listening_on(host, port):
        listener = socket.create_server((host, port), family=family)
    with until_stopped(), listener, ExitStack() as stack:
        address, port = listener.getsockname()[:2]
        if given:
            click.echo(f"Sign in with the token in {_TOKEN}.")
        else:
            # Not printed, since output often ends up in a log. Only this user can read the file.
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="sagaflow-token-"))
            print(token, file=file, flush=True)
            click.echo(f"Sign in with the token in {file.name}")
        if not (behind_https or ipaddress.ip_address(address).is_loopback):
            click.echo("Warning: without a proxy that adds TLS, the token travels bare.", err=True)
        shown = f"[{address}]" if ":" in address else address
        click.echo(f"The console is at http://{shown}:{port}{prefix}/")
        scheme = "https" if behind_https else "http"
        waitress.serve(application, sockets=[listener], url_prefix=prefix, url_scheme=scheme)


@main.command()
def demo() -> None:
    """Watch a shop survive crashes, on throwaway servers."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", "sagaflow.demo"])


@main.group()
def guard() -> None:
    """Look after the receiver's guard. Needs no -A."""


@guard.command("migrate")
@database_url_option
def migrate_guard(database_url: str) -> None:
    """Create or upgrade the sagaflow schema."""
    click.echo(_MIGRATED[key_table.migrate(database_url)])


@guard.command()
@database_url_option
@click.option("--older-than", type=duration, required=True, help="Used longer ago than this: 90d.")
@click.option("--forget", is_flag=True, help="Free the keys too, so that a repeat would run again.")
@json_option
def prune(database_url: str, older_than: timedelta, forget: bool, as_json: bool) -> None:
    """Delete the stored outcomes of old keys. The keys stay taken."""
    count = key_table.prune(database_url, older_than=older_than, forget=forget)
    render.report(f"Pruned {count} key(s).", as_json, pruned=count)
