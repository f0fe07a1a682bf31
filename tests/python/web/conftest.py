import pytest

from web.scenes import TOKEN, Scene, http_client


@pytest.fixture
def scene(db, dsn):
    return Scene(db, dsn)


@pytest.fixture
def reader(scene):
    """A visitor without the token, on a server that has one."""
    return http_client(scene.dsn, TOKEN)


@pytest.fixture
def actor(scene):
    client = http_client(scene.dsn, TOKEN)
    client.headers["Authorization"] = f"Bearer {TOKEN}"
    return client
