import pytest

from tests.core.play import Play


@pytest.fixture
def play():
    return Play()
