import pytest

from agents import PgBouncer, Proxy, agents  # noqa: F401


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def pgbouncer(cluster):
    with PgBouncer(cluster, pool_size=3) as pgbouncer:
        yield pgbouncer


@pytest.fixture(params=["direct", "pgbouncer"])
def route(request, dsn, dbname):
    """The agent's connection string: once straight to the server, once through PgBouncer."""
    return dsn if request.param == "direct" else request.getfixturevalue("pgbouncer").dsn(dbname)


@pytest.fixture
def effects(db):
    """A table for jobs to write to, and a function that reads it back."""
    db.execute("CREATE TABLE effects (id serial, what text)")
    return lambda: [what for (what,) in db.execute("SELECT what FROM effects ORDER BY id")]
