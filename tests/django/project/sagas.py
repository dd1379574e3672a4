import asyncio
import os
from contextlib import suppress
from functools import partial

from asgiref.sync import async_to_sync, sync_to_async
from django.db import DatabaseError, IntegrityError, connection, connections, transaction
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from sagaflow import Applied, Rejected, each, wait_for
from sagaflow.contrib.django import sagas
from tests.django.project.models import Entry
from tests.support import sessions
from tests.support.host import ProviderClient

provider = ProviderClient()
QUICK = {"backoff": 0.01, "attempts": 2}


def write(ctx, text, using="default"):
    Entry.objects.using(using).create(run_id=ctx.run_id, text=text)


def entries(ctx):
    return list(Entry.objects.filter(run_id=ctx.run_id).values_list("text", flat=True))


def sql(statement, using="default"):
    with connections[using].cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@sagas.step(atomic=True, **QUICK)
def reserve(ctx):
    write(ctx, "reserved")


@reserve.compensation(atomic=True)
def release(ctx):
    write(ctx, "released")


@sagas.step(idempotent=False, irreversible=True, settle=0)
def charge(ctx) -> str:
    return provider.call(ctx, "charge")


@sagas.step(atomic=True, harmless=True, **QUICK)
def misbehave(ctx):
    """Writes, then does what its input names."""
    write(ctx, "written")
    MISBEHAVIOURS[ctx.input](ctx)


def reject(ctx):
    raise Rejected("no")


def catch_integrity_error(ctx):
    with suppress(IntegrityError):
        write(ctx, "written")


def catch_in_savepoint(ctx):
    with suppress(IntegrityError), transaction.atomic():
        write(ctx, "written")


def catch_raw_error(ctx):
    with suppress(Exception):
        sql("SELECT 1 / 0")


def hide_other_write(ctx):
    with suppress(Exception):
        write(ctx, "archived", using="archive")


def hide_writing_function(ctx):
    with suppress(Exception):
        sql("SELECT write_elsewhere()", "other")


def copy_elsewhere(ctx):
    with connections["other"].cursor() as cursor, cursor.copy("COPY elsewhere FROM STDIN") as copy:
        copy.write_row(["copied"])


def write_from_another_thread(ctx):
    def create():
        try:
            write(ctx, "threaded")
        finally:
            connection.close()

    async_to_sync(sync_to_async(create, thread_sensitive=False))()


def read_postgresql_elsewhere(ctx):
    with suppress(DatabaseError):
        sql("SELECT 1 / 0", "other")
    with transaction.atomic("other"):
        assert sql("VALUES ('UPDATE; INTO')", "other") == "UPDATE; INTO"
    assert entries(ctx) == ["written"]
    assert list(Entry.objects.using("other").filter(run_id=ctx.run_id).iterator()) == []


def callbacks(ctx):
    transaction.on_commit(partial(divmod, 1, 0))
    transaction.on_commit(lambda: provider.call(ctx, "notify", detail=entries(ctx)))


def callbacks_then_reject(ctx):
    callbacks(ctx)
    reject(ctx)


MISBEHAVIOURS = {
    "nothing": lambda ctx: None,
    "reject": reject,
    "pause": lambda ctx: provider.call(ctx, "pause"),
    "catch integrity error": catch_integrity_error,
    "catch in savepoint": catch_in_savepoint,
    "catch raw error": catch_raw_error,
    "set rollback": lambda ctx: transaction.set_rollback(True),
    "commit": lambda ctx: sql("COMMIT"),
    "leave a block open": lambda ctx: transaction.atomic().__enter__(),
    "write elsewhere": lambda ctx: write(ctx, "archived", using="archive"),
    "write postgresql elsewhere": lambda ctx: write(ctx, "archived", using="other"),
    "write from another thread": write_from_another_thread,
    "hide other write": hide_other_write,
    "read elsewhere": lambda ctx: Entry.objects.using("archive").count(),
    "read postgresql elsewhere": read_postgresql_elsewhere,
    "call a writing function": lambda ctx: sql("SELECT write_elsewhere()", "other"),
    "hide a writing function": hide_writing_function,
    "copy elsewhere": copy_elsewhere,
    "use ctx.db": lambda ctx: ctx.db,
    "callbacks": callbacks,
    "callbacks then reject": callbacks_then_reject,
}


@sagas.step(atomic=True, harmless=True, timeout=3, backoff=0.01)
def slow_atomic(ctx):
    write(ctx, "atomic")
    if ctx.attempt == 1:
        with transaction.atomic():
            sql("SELECT pg_sleep(600)")


@sagas.step(idempotent=True, harmless=True, timeout=3, settle=0, backoff=0.01)
def slow_ordinary(ctx):
    if ctx.attempt == 1:
        sql("SELECT pg_sleep(600)")
    write(ctx, "ordinary")


@sagas.step(atomic=True, harmless=True, when=lambda ctx: "reserved" in entries(ctx))
def note_backend(ctx) -> int:
    return sql("SELECT pg_backend_pid()")


@sagas.step(idempotent=False, harmless=True, attempts=1)
def lose_connection(ctx) -> int:
    """Has the provider's reply wait, so that the test can end this connection meanwhile."""
    backend = sql("SELECT pg_backend_pid()")
    provider.call(ctx, "pause", detail=backend)
    return backend


@sagas.step(idempotent=False, irreversible=True, settle=0, attempts=1)
def ship(ctx):
    write(ctx, "shipped")
    provider.call(ctx, "ship")


@ship.verify
def find_shipment(ctx):
    return Applied(None) if "shipped" in entries(ctx) else None


@sagas.step(atomic=True, harmless=True)
def first_backend(ctx) -> int:
    return sql("SELECT pg_backend_pid()")


@sagas.step(idempotent=True, harmless=True)
def second_backend(ctx) -> int:
    return sql("SELECT pg_backend_pid()")


@sagas.step(idempotent=False, irreversible=True)
async def write_async(ctx):
    await Entry.objects.acreate(run_id=ctx.run_id, text="async")


@sagas.step(idempotent=True, harmless=True)
def hear(ctx):
    pass


@sagas.step(idempotent=True, harmless=True)
def write_everywhere(ctx):
    write(ctx, "other", using="other")
    with transaction.atomic("archive"):
        write(ctx, "archived", using="archive")
        transaction.set_rollback(True, "archive")


@sagas.step(idempotent=True, harmless=True, if_fails="park")
def review(ctx):
    raise Rejected("ask a person")


@receiver(connection_created)
def set_up(connection, **_):
    if connection.vendor == "postgresql" and "TEST_SET_UP" in os.environ:
        with connection.cursor() as cursor:
            cursor.execute(sessions.SET_UP)


def follow_orders(ctx):
    return sessions.follow(ctx, sql, SAGAS["backends"])


@sagas.step(atomic=True, harmless=True, attempts=1)
def atomic_sql(ctx):
    return follow_orders(ctx)


@sagas.step(idempotent=True, harmless=True, attempts=1)
def ordinary_sql(ctx):
    return follow_orders(ctx)


@sagas.step(idempotent=True, harmless=True, attempts=1)
async def async_sql(ctx):
    return await sync_to_async(follow_orders)(ctx)


@sagas.step(idempotent=True, harmless=True, attempts=1)
def closing_sql(ctx):
    try:
        return follow_orders(ctx)
    finally:
        connection.close()


@sagas.step(idempotent=True, harmless=True)
async def side_by_side(ctx):
    await sync_to_async(sql)(f"SET app.run = '{ctx.run_id}'")
    await asyncio.to_thread(write, ctx, "from a thread")
    await provider.acall(ctx, "pause", await sync_to_async(sql)("SELECT pg_backend_pid()"))
    await Entry.objects.acreate(run_id=ctx.run_id, text=await sync_to_async(sql)("SHOW app.run"))


sagas.saga("hearing", hear, on="order.placed")
SAGAS = {
    name: sagas.saga(name, steps)
    for name, steps in {
        "checkout": reserve | charge,
        "local": reserve | misbehave,
        "atomic": misbehave,
        "sale": misbehave | charge,
        "async": write_async,
        "side by side": side_by_side,
        "approval": reserve | wait_for("approved", timeout=600),
        "reviewed": reserve
        | wait_for("approved", timeout=600)
        | review
        | wait_for("sent", timeout=600),
        "slow": slow_atomic | slow_ordinary,
        "queries": reserve | each(note_backend, over=entries),
        "backends": first_backend | second_backend,
        "writing again": misbehave | write_everywhere,
        "atomic_sql": atomic_sql,
        "ordinary_sql": ordinary_sql,
        "async_sql": async_sql,
        "closing_sql": closing_sql,
        "dropped": lose_connection | ship,
    }.items()
}
