from pathlib import Path

import pytest

from agents import PgBouncer, agents, enqueue, run_row  # noqa: F401

FOLDER = Path(__file__).parent


@pytest.fixture
def python():
    """A handler for a function of functions.py."""
    return lambda function, **settings: {"python": f"functions:{function}", "cwd": str(FOLDER), **settings}


@pytest.fixture
def in_turn(agents, db, python):  # noqa: F811
    """Runs functions of functions.py one after another in one slot, and returns their rows of recurring.runs.

    A step is a function's name, or that and the arguments of enqueue.
    """

    def run(*steps, handlers=None, **settings):
        steps = [(step, {}) if isinstance(step, str) else step for step in steps]
        runs = [enqueue(db, handler=name, priority=n, **arguments) for n, (name, arguments) in enumerate(steps)]
        known = {name: python(name) for name, _ in steps} | (handlers or {})
        agents.once("--concurrency=1", "--lease=8s", handlers=known, **settings)
        return [run_row(db, run_id) for run_id in runs]

    return run


@pytest.fixture(params=["direct", "pgbouncer"])
def route(request, cluster, dsn, dbname):
    if request.param == "direct":
        yield dsn
    else:
        with PgBouncer(cluster, pool_size=3) as pgbouncer:
            yield pgbouncer.dsn(dbname)


@pytest.fixture
def effects(db):
    db.execute("CREATE TABLE effects (id serial, what text)")
    return lambda: [what for (what,) in db.execute("SELECT what FROM effects ORDER BY id")]
