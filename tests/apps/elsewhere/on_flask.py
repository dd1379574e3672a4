from functools import partial

from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text

from sagaflow.contrib.flask import Sagaflow
from tests.apps.elsewhere.cases import OTHER, SAME, SQLITE, declare, in_session, uri
from tests.support.host import make_celery

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = uri(SAME)
app.config["SQLALCHEMY_BINDS"] = {"other": uri(OTHER), "sqlite": f"sqlite:///{SQLITE}"}
celery = make_celery("elsewhere")
db = SQLAlchemy(app)
sagas = Sagaflow(app, celery=celery)
with app.app_context():
    declare(
        sagas,
        lambda ctx, sql: db.session.execute(text(sql)),
        {
            "same database": partial(in_session, db.engine),
            "other database": partial(in_session, db.engines["other"]),
            "sqlite": partial(in_session, db.engines["sqlite"]),
        },
    )
