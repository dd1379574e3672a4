"""The command group, and how its commands find the application."""

import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any

import click

from sagaflow.app.operator import Operator
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.errors import SagaflowError
from sagaflow.core.text.printing import printable


@dataclass
class Target:
    """The application, which is loaded on first use, so that `--help` and `demo` need none."""

    path: str | None = None
    app: Sagaflow | None = None


class _Group(click.Group):
    """A group that prints sagaflow's errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SagaflowError as error:
            lines = map(printable, str(error).split("\n"))
            raise click.ClickException("\n".join(lines)) from error


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-A",
    "--app",
    "path",
    envvar="SAGAFLOW_APP",
    show_envvar=True,
    metavar="MODULE:ATTRIBUTE",
    help="Where your Sagaflow object is, such as shop:sagas.",
)
@click.version_option(package_name="sagaflow")
@click.pass_context
def main(ctx: click.Context, path: str | None) -> None:
    """Start, inspect and recover sagas."""
    ctx.ensure_object(Target).path = path


def operator() -> Operator:
    target = click.get_current_context().ensure_object(Target)
    if target.app is None:
        target.app = _load((target.path or "").strip())
        Operator(target.app).import_sagas()
    return Operator(target.app)


def _load(path: str) -> Sagaflow:
    if not path:
        raise click.UsageError(
            "Say where your Sagaflow object is: sagaflow -A shop:sagas ..., or set SAGAFLOW_APP."
        )
    name, _, attribute = path.partition(":")
    name = name.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not all(name.split(".")):
        raise click.UsageError(
            f"-A takes a module and an attribute, as in shop:sagas, not {path!r}."
        )
    sys.path.insert(0, os.getcwd())  # As `celery -A` does.
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise click.UsageError(
            f"There is no module {name!r}. Run this in your project's directory, "
            "with -A module:attribute."
        ) from error
    apps = {key: value for key, value in vars(module).items() if isinstance(value, Sagaflow)}
    if attribute in apps:
        return apps[attribute]
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    hint = " or ".join(f"-A {name}:{key}" for key in apps)
    raise click.UsageError(
        f"{path!r} does not name a Sagaflow object. "
        + (f"Use {hint}." if apps else f"Module {name!r} has none.")
    )
