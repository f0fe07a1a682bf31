import pytest

from faults.sessions import Scene

pytest.register_assert_rewrite("faults.ledger", "faults.workload")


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
