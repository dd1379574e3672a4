import pytest

from tests.data.support import CLINIC
from tests.operations.upkeep import EAGER


@pytest.fixture
def clinic(deploy):
    """Makes a process with these keys, in which runs move at once. They share one database."""

    def clinic(*keys, **settings):
        return deploy(CLINIC, celery=EAGER, encryption_keys=",".join(keys), **settings)

    return clinic
