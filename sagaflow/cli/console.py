"""The command that serves the web console."""

import ipaddress
import logging
import os
import secrets
import signal
import socket
import tempfile
from contextlib import ExitStack

import click

from sagaflow.cli.parameters import listening_on, name
from sagaflow.cli.root import current_app
from sagaflow.console import create_app, require_extra

_TOKEN = "SAGAFLOW_CONSOLE_TOKEN"


@click.command()
@click.option("--host", type=name, metavar="ADDRESS", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=5580, show_default=True)
@click.option("--prefix", default="", metavar="PATH", help="Serve under this path, as in /sagas.")
@click.option("--behind-https", is_flag=True, help="A proxy adds TLS: make the cookies Secure.")
def console(host: str, port: int, prefix: str, behind_https: bool) -> None:
    """Serve the web console.

    People sign in with SAGAFLOW_CONSOLE_TOKEN. If that is not set, a token is made up.
    """
    require_extra("waitress")
    import waitress

    given = os.environ.get(_TOKEN)
    token = given or secrets.token_urlsafe(24)
    application = create_app(current_app(), token=token)
    prefix = f"/{prefix.strip().strip('/')}".rstrip("/")
    logging.basicConfig(format="[%(asctime)s: %(levelname)s] %(message)s")
    # So that the token's file is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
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


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with listening_on(host, port):
        return socket.create_server((host, port), family=family)
