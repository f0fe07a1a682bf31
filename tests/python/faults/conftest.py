import pytest

from agents import agents  # noqa: F401
from faults.sessions import Scene

pytest.register_assert_rewrite("faults.chaos", "faults.ledger", "faults.workload")


@pytest.fixture
def scene(dsn):
    with Scene(dsn) as scene:
        yield scene


@pytest.fixture
def one(scene):
    return scene.session()


@pytest.fixture
def two(scene):
    return scene.session()
