"""The ORM's transaction, for the guard."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from django.db import connections, transaction

from sagaflow.contrib.django import conf
from sagaflow.contrib.django.joining import JoinedConnection
from sagaflow.guard.transactions import Transaction


class Orm(Transaction):
    """Joins the open `atomic()` block. With none open, each guarded call is one of its own."""

    @property
    def database(self) -> object:
        conf.require_usable_database()
        return conf.alias(), connections[conf.alias()].settings_dict["NAME"]

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        return JoinedConnection(conf.alias(), in_process=False).scalar(sql, parameters)

    def savepoint(self) -> AbstractContextManager[object]:
        return transaction.atomic(conf.alias())


orm = Orm()
