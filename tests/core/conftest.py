import pytest

from tests.core.play import Play
from tests.core.stage import Stage


@pytest.fixture
def play():
    return Play()


@pytest.fixture
def stage():
    return Stage()
