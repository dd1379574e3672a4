import pytest

from tests.conftest import share
from tests.support.database import unique_name
from tests.support.deployment import Deployment

FLOWS = "tests.apps.flows"
PARTS = "tests.apps.parts"


@pytest.fixture(scope="package")
def shared_flows(postgres, redis, migrated_template, tmp_path_factory):
    with Deployment(
        FLOWS,
        database_url=postgres.create_database(unique_name("flows"), migrated_template),
        broker_url=redis.url(2),
        logs=tmp_path_factory.mktemp("flows"),
    ) as deployment:
        deployment.worker(concurrency=4, queues=["celery", "heavy"])
        yield deployment


@pytest.fixture
def flows(request, shared_flows):
    """The flows app on default settings, with a worker that later tests will use too."""
    yield share(request, shared_flows)
    shared_flows.provider.hang_up()


@pytest.fixture(scope="package")
def shared_parts(postgres, redis, migrated_template, tmp_path_factory):
    with Deployment(
        PARTS,
        database_url=postgres.create_database(unique_name("parts"), migrated_template),
        broker_url=redis.url(3),
        logs=tmp_path_factory.mktemp("parts"),
    ) as deployment:
        deployment.worker(concurrency=3)
        yield deployment


@pytest.fixture
def parts(request, shared_parts):
    """The parts app on default settings, with a worker that later tests will use too."""
    yield share(request, shared_parts)
    shared_parts.provider.hang_up()
