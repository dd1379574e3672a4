"""Commands that set up or keep running: migrate, sweeper, demo."""

import logging
import os
import signal
import sys
import threading

import click

from sagaflow.cli.root import current_app
from sagaflow.runtime.events.subscriptions import queues_of
from sagaflow.runtime.sweeper.sweeper import Sweeper


@click.command()
def migrate() -> None:
    """Create or upgrade the sagaflow schema."""
    changed = current_app().migrate()
    click.echo("The schema is now up to date." if changed else "The schema was already up to date.")


@click.command()
def sweeper() -> None:
    """Run a sweeper. Each worker already runs one."""
    engine = current_app()._engine
    logging.basicConfig(level=logging.INFO, format="[%(asctime)s: %(levelname)s] %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Sweeper(engine.celery, engine.settings, queues_of(engine)).run(threading.Event())
    except KeyboardInterrupt:
        click.echo("Stopped.", err=True)


@click.command()
def demo() -> None:
    """Watch a shop survive crashes, on throwaway servers."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", "sagaflow.demo"])


COMMANDS = (migrate, sweeper, demo)
