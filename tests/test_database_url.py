"""However the host says where its database is and how to reach it, sagaflow goes the same way."""

import json
import secrets
import shutil
import subprocess
import sys
from contextlib import closing
from urllib.parse import quote

import psycopg
import pytest
import sqlalchemy
from celery import Celery
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from psycopg.conninfo import conninfo_to_dict

from sagaflow import ConfigurationError, DatabaseUnavailable
from sagaflow.contrib.flask import Sagaflow
from sagaflow.settings import load_settings
from sagaflow.store.db.database import Database
from sagaflow.testing.servers import reserved_port
from tests.support.database import migrate, query
from tests.support.environment import without_settings
from tests.support.provider import PATIENCE
from tests.support.tls import TlsPostgres
from tests.support.worker import Worker

PASSWORD = f"hunter2 +/%zz?#:é{secrets.token_hex()}"
SESSION = """
SELECT ARRAY[
    session_user, current_database(), current_setting('search_path'), current_setting('work_mem'),
    ssl::text
] FROM pg_stat_ssl WHERE pid = pg_backend_pid()
"""


@pytest.fixture(scope="module")
def server():
    with TlsPostgres() as server:
        for role in ("shop", "shop@azure"):
            query(server.url(), f"""CREATE ROLE "{role}" SUPERUSER LOGIN PASSWORD '{PASSWORD}'""")
        migrate(server.create_database("shop"))
        server.create_database("a b+c")
        yield server


@pytest.fixture
def parts(server, tmp_path, monkeypatch):
    monkeypatch.delenv("SAGAFLOW_DATABASE_URL", raising=False)
    shutil.copy(server.certificate, tmp_path / "our ca.pem")
    with reserved_port() as closed:
        yield {
            "login": f"shop:{quote(PASSWORD, safe='')}",
            "password": PASSWORD,
            "at": f"127.0.0.1:{server.port}",
            "port": server.port,
            "closed": closed,
            "ca": f"{tmp_path}/our+ca.pem",
        }


def session_of(url):
    with closing(Database(load_settings(database_url=url).database_url.get_secret_value())) as ours:
        return ours.scalar(SESSION)


@pytest.mark.parametrize(
    "rest",
    [
        "shop:{password}@{at}/shop",
        "shop@azure:{password}@{at}/shop",
        "{login}@{at}/a b+c",
        "{login}@/shop?host={at}",
        "{login}@/shop?host={at}&host=127.0.0.1:{closed}",
        "{login}@/shop?host=127.0.0.1:{closed}&sslmode=disable&host={at}",
        "{login}@/shop?host=127.0.0.1,127.0.0.1&port={closed},{port}",
        "{login}@/shop?host=127.0.0.1,127.0.0.1&port={port}&port={closed}",
        "{login}@{at}/shop?options=-c+search_path%3Dacme+-c+work_mem%3D5MB",
        "{login}@{at}/shop?options=-c search_path=acme",
        "{login}@{at}/shop?options=-csearch_path=acme&sslmode=&",
        "{login}@{at}/shop?sslmode=verify-full&sslrootcert={ca}",
    ],
)
def test_a_url_leads_where_it_leads_sqlalchemy(parts, rest):
    rest = rest.format(**parts)
    url = sqlalchemy.make_url(f"postgresql+psycopg://{rest}")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        theirs = connection.exec_driver_sql(SESSION).scalar()

    rendered = url.set(drivername="postgresql").render_as_string(hide_password=False)
    for given in (url, rendered, f"postgresql+psycopg://{rest}", f"postgresql://{rest}"):
        assert session_of(given) == theirs


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgresql://shop:a+b?c@one:5432,two:5433/shop?target_session_attrs=primary",
        "postgresql://%2Fvar%2Frun/shop",
        "postgresql://[::1]:5433/sh%40p",
        "postgresql://host:5432/shop?user=me@example.com&password=a+b",
        "postgresql:///shop?host=::1&ssl=true",
        "postgresql:///shop?host=/run/a+b&options=-c%20timezone%3DEtc/GMT+3",
        "postgresql://?service=shop",
    ],
)
def test_a_libpq_url_means_what_it_means_to_libpq(url):
    ours = load_settings(database_url=url).database_url

    assert conninfo_to_dict(ours.get_secret_value()) == conninfo_to_dict(url)
    assert load_settings(database_url=ours).database_url == ours


def test_a_parameter_that_is_refused_is_named():
    with pytest.raises(ConfigurationError, match="no parameter 'sslmod'"):
        load_settings(database_url="postgresql://shop:hunter2@127.0.0.1/shop?sslmod=require")


def test_each_host_that_fails_is_named_and_the_password_is_not(parts):
    url = "postgresql://shop:hunter2@/shop?host={at}&host=127.0.0.1:{closed}".format(**parts)

    with pytest.raises(DatabaseUnavailable, match=r"authentication failed.*refused") as caught:
        session_of(url)

    assert "hunter2" not in str(caught.value)


def flask_app(config, *, db_first=True, **engine_options):
    app, db, sagas = Flask("shop"), SQLAlchemy(engine_options=engine_options), Sagaflow()
    app.config.update(config)
    app.extensions["celery"] = Celery(broker="memory://", set_as_current=False)
    for extension in (db, sagas) if db_first else (sagas, db):
        extension.init_app(app)
    return app


TLS = {"connect_args": {"sslmode": "require", "prepare_threshold": None, "connect_timeout": 9}}


@pytest.mark.parametrize("where", ["config", "constructor", "default bind", "other bind"])
def test_flasks_connect_args_are_honoured(parts, monkeypatch, where):
    monkeypatch.setenv("PGSSLMODE", "disable")
    url = "postgresql+psycopg://{login}@{at}/shop".format(**parts)
    config = {
        "config": {"SQLALCHEMY_DATABASE_URI": url, "SQLALCHEMY_ENGINE_OPTIONS": TLS},
        "constructor": {"SQLALCHEMY_DATABASE_URI": url},
        "default bind": {"SQLALCHEMY_BINDS": {None: {"url": url, **TLS}}},
        "other bind": {
            "SQLALCHEMY_BINDS": {"a": {"url": url, **TLS}},
            "SAGAFLOW_DATABASE_URL": url,
        },
    }[where]

    app = flask_app(config, **(TLS if where == "constructor" else {}))

    with closing(app.extensions["sagaflow"]._engine.database) as database:
        assert (session_of(url)[-1], database.scalar(SESSION)[-1]) == ("false", "true")


def test_what_flask_connects_with_and_sagaflow_cannot_is_named(parts):
    config = {"SQLALCHEMY_DATABASE_URI": "postgresql+psycopg://{login}@{at}/shop".format(**parts)}

    with pytest.raises(ConfigurationError, match=r"connect_args.*'ssl_context'"):
        flask_app(config, connect_args={"ssl_context": object()})
    with pytest.raises(ConfigurationError, match="through its creator"):
        flask_app(config, creator=psycopg.connect)
    flask_app(config | {"SAGAFLOW_DATABASE_URL": "postgresql:///shop"}, creator=psycopg.connect)


FLASK_APP = """
import json, os
from celery import Celery
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sagaflow.contrib.flask import Sagaflow

app, celery = Flask("shop"), Celery(broker=os.environ["BROKER"])
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ["URL"]
db = SQLAlchemy(engine_options={"connect_args": {"sslmode": "require"}})
if not os.environ["LATE"]:
    db.init_app(app)
Sagaflow(app, celery=celery)
if os.environ["LATE"]:
    db.init_app(app)
"""


@pytest.fixture
def flask_env(parts, broker_url, tmp_path):
    (tmp_path / "tls_shop.py").write_text(FLASK_APP)
    return without_settings() | {
        "PYTHONPATH": str(tmp_path),
        "PGSSLMODE": "disable",
        "BROKER": broker_url,
        "URL": "postgresql+psycopg://{login}@{at}/shop".format(**parts),
        "LATE": "",
    }


def test_a_flask_workers_sweeper_speaks_tls(server, flask_env, tmp_path):
    ours = """
    SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
    WHERE application_name = 'sagaflow' AND state IS NOT NULL
    """
    with Worker("tls_shop", "tls", env=flask_env, log=tmp_path / "log", pool="solo") as worker:
        worker.wait_for_sweeper()

        assert query(server.url(), ours) == [(True,)]


def test_options_that_come_after_init_app_are_refused(flask_env, tmp_path):
    env, refusal = flask_env | {"LATE": "1"}, "without the engine's sslmode"
    with Worker("tls_shop", "late", env=env, log=tmp_path / "log", pool="solo") as worker:
        assert worker.wait(PATIENCE) != 0
        assert refusal in worker.output()

    request = [sys.executable, "-c", "import tls_shop; tls_shop.app.app_context().push()"]
    assert refusal in subprocess.run(request, env=env, capture_output=True, text=True).stderr


DJANGO_PROJECT = """
import json, sys
from django.conf import settings
from sagaflow.contrib.django import conf
settings.configure(DATABASES={"default": json.loads(sys.argv[1])})
print(conf.database_url())
"""


@pytest.mark.parametrize(
    "options",
    [
        {"sslmode": "require", "isolation_level": 2},
        {"conninfo": "sslmode=require"},
        {"pool": {"conninfo": "sslmode=require"}},
    ],
)
def test_djangos_options_are_honoured(server, monkeypatch, options):
    monkeypatch.setenv("PGSSLMODE", "disable")
    database = {
        "NAME": "a b+c",
        "USER": "shop@azure",
        "PASSWORD": PASSWORD,
        "HOST": "127.0.0.1",
        "PORT": server.port,
        "OPTIONS": options | {"options": "-c search_path=a+b"},
    }
    command = [sys.executable, "-c", DJANGO_PROJECT, json.dumps(database)]

    url = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert session_of(url) == ["shop@azure", "a b+c", "a+b", "4MB", "true"]
