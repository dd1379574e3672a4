"""`manage.py sagaflow ...` is the ordinary command, on the project's sagas."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import click
from django.core.management import BaseCommand, CommandError, CommandParser

from sagaflow.cli import main
from sagaflow.cli.root import Target
from sagaflow.contrib.django import sagas

_DJANGO_OPTIONS = ("--settings", "--pythonpath")


class Command(BaseCommand):
    """The command, which leaves its arguments for click to parse."""

    help = "Start, inspect and recover sagas."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        name = f"{os.path.basename(argv[0])} {argv[1]}"
        main(list(_without_django_options(argv[2:])), name, obj=Target(app=sagas))

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.run_from_argv([prog_name, subcommand, "--help"])

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`, which expects an exception and not an exit."""
        with (
            redirect_stdout(options.get("stdout") or sys.stdout),
            redirect_stderr(options.get("stderr") or sys.stderr),
        ):
            try:
                status = main(args, "sagaflow", obj=Target(app=sagas), standalone_mode=False)
            except click.ClickException as error:
                raise CommandError(error.format_message(), returncode=error.exit_code) from error
            except SystemExit as stop:
                status = stop.code
        if status:
            raise CommandError(f"sagaflow ended with status {status}.", returncode=status)


def _without_django_options(arguments: Sequence[str]) -> Iterator[str]:
    """manage.py has acted on them already."""
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            yield from (argument, *rest)
        elif argument in _DJANGO_OPTIONS:
            next(rest, None)
        elif argument.partition("=")[0] not in _DJANGO_OPTIONS:
            yield argument
