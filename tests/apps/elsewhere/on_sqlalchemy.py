from functools import partial

from sqlalchemy import create_engine, text

from sagaflow import Sagaflow
from tests.apps.elsewhere.cases import OTHER, SAME, SQLITE, declare, in_session, uri
from tests.support.host import make_celery

celery = make_celery("elsewhere")
sagas = Sagaflow(celery)
reaching = declare(
    sagas,
    lambda ctx, sql: ctx.db.execute(text(sql)),
    {
        "same database": partial(in_session, create_engine(uri(SAME))),
        "other database": partial(in_session, create_engine(uri(OTHER))),
        "sqlite": partial(in_session, create_engine(f"sqlite:///{SQLITE}")),
    },
)
