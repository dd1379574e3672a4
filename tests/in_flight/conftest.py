import pytest

from tests.conftest import share
from tests.in_flight.support import MANY
from tests.support.database import unique_name
from tests.support.deployment import Deployment


@pytest.fixture(scope="package")
def shared_site(postgres, redis, migrated_template, tmp_path_factory):
    with Deployment(
        MANY,
        database_url=postgres.create_database(unique_name("many"), migrated_template),
        broker_url=redis.url(12),
        logs=tmp_path_factory.mktemp("many"),
        async_concurrency=40,
        pool_size=4,
    ) as deployment:
        deployment.worker(concurrency=1).wait_for_sweeper()
        yield deployment


@pytest.fixture
def site(request, shared_site):
    """One prefork child with 40 places, which later tests will use too."""
    yield share(request, shared_site)
    shared_site.provider.hang_up()
