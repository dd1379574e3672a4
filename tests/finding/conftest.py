from contextlib import closing

import pytest

from tests.finding.shop import Shop


@pytest.fixture
def shop(database_url):
    with closing(Shop(database_url)) as shop:
        yield shop
