"""The command group, and how its commands find the application."""

import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any

import click

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.errors import SagaflowError
from sagaflow.core.text.printing import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@dataclass
class Target:
    """Loaded on first use, so that `--help` and `demo` need no application."""

    path: str | None = None
    app: Sagaflow | None = None


class _Group(click.Group):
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


def current_app() -> Sagaflow:
    target = click.get_current_context().find_object(Target)
    assert target is not None
    if target.app is None:
        target.app = _load((target.path or "").strip())
    return target.app


def saga_named(name: str) -> SagaDefinition:
    sagas = current_app()._catalog.sagas
    if name.strip() not in sagas:
        known = ", ".join(sorted(sagas)) or "none"
        raise click.ClickException(f"There is no saga {name!r}. This application has: {known}.")
    return sagas[name.strip()]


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
        app = apps[attribute]
    elif not attribute and len(set(apps.values())) == 1:
        app = next(iter(apps.values()))
    else:
        hint = " or ".join(f"-A {name}:{key}" for key in apps)
        raise click.UsageError(
            f"{path!r} does not name a Sagaflow object. "
            + (f"Use {hint}." if apps else f"Module {name!r} has none.")
        )
    # The sagas may be declared in modules that only a worker imports.
    app._engine.celery.loader.import_default_modules()
    return app
