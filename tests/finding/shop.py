"""Sagas that run in the test's own process, and whose input is their tags."""

from celery import Celery

from sagaflow import Rejected, Sagaflow, wait_for
from sagaflow.store import finding, id_index
from tests.operations.upkeep import cli


class Shop:
    def __init__(self, database_url):
        celery = Celery(set_as_current=False)
        celery.conf.task_always_eager = True
        self.database_url, self.keys, self.found_in_call = database_url, {}, {}
        self.sagas = sagas = Sagaflow(celery, database_url)
        self.database = sagas._engine.database

        @sagas.step(idempotent=True)
        def charge(ctx):
            self.keys[ctx.run_id, "charge"] = ctx.key
            self.found_in_call[ctx.run_id] = self.ids(search=ctx.key)

        @charge.compensation(idempotent=True)
        def refund(ctx):
            self.keys[ctx.run_id, "refund"] = ctx.key

        @sagas.step(idempotent=True, harmless=True)
        def refuse(ctx):
            raise Rejected("no")

        @sagas.step(idempotent=False, irreversible=True, settle=0)
        def pay(ctx):
            if self.keys.setdefault((ctx.run_id, "pay"), ctx.key) == ctx.key:
                raise ConnectionError
            self.keys[ctx.run_id, "pay again"] = ctx.key

        def tags(input):
            return input or {}

        self.checkout = sagas.saga("checkout", charge, tags=tags)
        self.refused = sagas.saga("refused", charge | refuse, tags=tags)
        self.payout = sagas.saga("payout", pay)
        self.waiting = sagas.saga("waiting", wait_for("paid", timeout=3600), tags=tags)
        sagas.saga("welcome", charge, on="signed.up", tags=tags)

    def ids(self, limit=50, **filters):
        return [run.id for run in finding.list_runs(self.database, limit, **filters)]

    def pack(self):
        while id_index.pack(self.database, enough=1):
            pass

    def cli(self, *arguments):
        return cli(None, *arguments, sagas=self.sagas)

    def prune(self):
        assert self.cli("prune", "--older-than", "0s").exit_code == 0

    def close(self):
        self.sagas.close()
