import pytest

from web.scenes import TOKEN, Scene, http_client


@pytest.fixture
def scene(db, dsn):
    return Scene(db, dsn)


@pytest.fixture
def reader(scene):
    """A visitor without the token, on a server that has one and lets anyone read."""
    return http_client(scene.dsn, TOKEN, open_reading=True)


@pytest.fixture
def actor(scene):
    return http_client(scene.dsn, TOKEN, signed_in=True)
