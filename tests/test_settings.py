from datetime import timedelta

import pytest
import sqlalchemy

from sagaflow import ConfigurationError
from sagaflow.settings import load_settings

URL = "postgresql://shop:hunter2@127.0.0.1:1/shop"


@pytest.mark.parametrize(
    "given",
    [
        URL,
        f"  {URL}\r\n",
        URL.replace("postgresql", "postgres"),
        URL.replace("postgresql", "PostgreSQL"),
        URL.replace("postgresql", "postgresql+psycopg"),
        URL.replace("postgresql", "postgresql+psycopg2"),
        sqlalchemy.make_url(URL),
    ],
)
def test_every_spelling_of_the_url_is_the_same(given):
    settings = load_settings(database_url=given)
    assert settings.database_url.get_secret_value() == URL
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    "given",
    [
        "mysql://shop:hunter2@127.0.0.1/shop",
        "postgresql://shop:a@hunter2@127.0.0.1/shop",
        "postgresql://shop:a@b/hunter2@127.0.0.1/shop",
        "postgresql://shop:a@b?hunter2=c@127.0.0.1/shop",
        "postgresql://shop:hunter2/shop",
        "postgresql://shop:hunter2@/shop?host=a:1&host=b:hunter2",
        "postgresql://shop:hunter2@127.0.0.1/shop?nonsense=1",
    ],
)
def test_a_bad_url_is_explained_without_its_password(given):
    with pytest.raises(ConfigurationError, match="SAGAFLOW_DATABASE_URL") as caught:
        load_settings(database_url=given)
    assert "hunter2" not in str(caught.value)


def test_arguments_win_over_variables(monkeypatch):
    monkeypatch.setenv("SAGAFLOW_DATABASE_URL", URL)
    monkeypatch.setenv("SAGAFLOW_INLINE", " False\r")
    monkeypatch.setenv("SAGAFLOW_LEASE", "3")
    monkeypatch.setenv("SAGAFLOW_POOL_SIZE", "")
    assert (load_settings().inline, load_settings().lease, load_settings().pool_size) == (
        False,
        3,
        10,
    )
    assert load_settings(lease=timedelta(seconds=5)).lease == 5


def test_missing_and_unknown_settings_are_named(monkeypatch):
    monkeypatch.delenv("SAGAFLOW_DATABASE_URL", raising=False)
    with pytest.raises(ConfigurationError, match="Pass database_url= or set SAGAFLOW_DATABASE_URL"):
        load_settings()
    with pytest.raises(ConfigurationError, match="no setting leese"):
        load_settings(database_url=URL, leese=3)


@pytest.mark.parametrize("saved", ['"{}"', "'{}'", " {}\r", '"{}"\r'])
def test_variables_as_an_env_file_leaves_them(monkeypatch, saved):
    given = {"DATABASE_URL": URL, "ALERT_QUEUE": "alerts", "SWEEPER": "false", "LEASE": "9s"}
    blank = ("STUCK_AFTER", "INLINE", "ALERT_PAGERDUTY_URL", "EVENT_KAFKA", "RETENTION")
    for name, value in (given | dict.fromkeys(blank, "")).items():
        monkeypatch.setenv(f"SAGAFLOW_{name}", saved.format(value))

    settings = load_settings()

    assert settings.database_url.get_secret_value() == URL
    assert (settings.alert_queue, settings.sweeper, settings.lease) == ("alerts", False, 9)
    assert (settings.stuck_after, settings.inline, settings.event_kafka) == (2700, True, {})


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"async_concurrency": 0}, "greater than or equal to 1"),
        ({"async_concurrency": 10_001}, "less than or equal to 10000"),
        ({"async_concurrency": 2, "inline": False}, "Leave one of the two out"),
    ],
)
def test_an_async_concurrency_that_cannot_work_is_refused(given, fix):
    with pytest.raises(ConfigurationError, match=f"async_concurrency.*{fix}"):
        load_settings(database_url=URL, **given)
