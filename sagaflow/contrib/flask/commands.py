"""`flask sagaflow`: the ordinary commands, with the app already found."""

from copy import copy

import click
from flask import Flask

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.cli import main
from sagaflow.cli.root import Target


def commands_for(app: Flask, sagas: Sagaflow) -> click.Group:
    @click.pass_context
    def prepare(ctx: click.Context, /) -> None:
        ctx.obj = Target(app=sagas)
        ctx.with_resource(app.app_context())
        # The sagas may be declared in modules that only a worker imports.
        sagas._engine.celery.loader.import_default_modules()

    group = copy(main)
    group.name, group.callback = "sagaflow", prepare
    group.params = [option for option in main.params if option.name != "path"]
    return group
