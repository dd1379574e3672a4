from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.database import make_engine, query


@pytest.fixture
def engine(database_url):
    query(database_url, "CREATE TABLE effect (id serial PRIMARY KEY, what text NOT NULL)")
    return make_engine(database_url)


@pytest.fixture
def effects(engine, database_url):
    """What handlers have committed, in order."""
    return lambda: [what for (what,) in query(database_url, "SELECT what FROM effect ORDER BY id")]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(20) as pool:
        yield pool
