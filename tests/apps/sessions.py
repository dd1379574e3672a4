"""Atomic steps on plain SQLAlchemy that change their session."""

from sqlalchemy import event

from sagaflow import Sagaflow
from tests.support import sessions
from tests.support.database import query
from tests.support.host import ProviderClient, make_celery, write_journal

celery = make_celery("sessions")
sagas = Sagaflow(celery)


@sagas.step(atomic=True, harmless=True, attempts=1)
def atomic_sql(ctx):
    def sql(statement):
        result = ctx.db.connection().exec_driver_sql(statement)
        return result.scalar() if result.returns_rows else None

    return sessions.follow(ctx, sql, child)


@sagas.step(idempotent=True, harmless=True)
def rest(ctx) -> None:
    pass


@sagas.step(atomic=True, harmless=True, attempts=2, backoff=0.01)
def write_news(ctx) -> None:
    @event.listens_for(ctx.db, "after_commit")
    def announce(session):
        url = sagas._engine.settings.database_url.get_secret_value()
        ProviderClient().call(ctx, "announce", detail=query(url, "SELECT entry FROM journal"))

    write_journal(ctx, f"attempt {ctx.attempt}")
    ctx.db.commit()
    assert ctx.attempt == 2


child = sagas.saga("child", rest)
news = sagas.saga("news", write_news | rest)
SQL = {"atomic_sql": sagas.saga("atomic_sql", atomic_sql)}
