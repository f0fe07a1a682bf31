"""A private server for each test process, and a fresh database for each test, owned by the ordinary role "app"."""

import itertools
import os
import signal

import psycopg
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from pytest_postgresql.janitor import DatabaseJanitor

from tools.cluster import SUPERUSER, Cluster

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of whichever modules are loaded, so its inputs would depend on earlier tests.
providers._get_local_constants = providers.Constants

database_numbers = itertools.count()


def pytest_configure():
    """Whatever a test leaves to libpq's defaults must not find a server of the machine's."""
    for name in [name for name in os.environ if name.startswith("PG") and name != "PG_CONFIG"]:
        del os.environ[name]
    os.environ["PGHOST"] = "/nonexistent"
    # Started in the background, pytest ignores Ctrl-C, and so would the programs that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cluster():
    with Cluster({"fsync": "off", "max_connections": "200"}) as cluster:
        with psycopg.connect(cluster.dsn(), autocommit=True) as conn:
            conn.execute("CREATE ROLE app LOGIN")
            conn.execute("CREATE DATABASE installed OWNER app")
        with psycopg.connect(cluster.dsn("installed", "app"), autocommit=True) as conn:
            conn.execute("CREATE EXTENSION pg_recurring")
        yield cluster


@pytest.fixture
def dbname(cluster):
    """The name of a database of app's, with the extension installed by app."""
    name = f"test_{next(database_numbers)}"
    with DatabaseJanitor(
        user=SUPERUSER, host=cluster.host, port=cluster.port, dbname=name, template_dbname="installed"
    ):
        with psycopg.connect(cluster.dsn(), autocommit=True) as conn:
            conn.execute(f"ALTER DATABASE {name} OWNER TO app")
        yield name


@pytest.fixture
def dsn(cluster, dbname):
    return cluster.dsn(dbname, "app")


@pytest.fixture
def db(dsn):
    """An autocommit connection as app."""
    with psycopg.connect(dsn, autocommit=True) as conn:
        yield conn


@pytest.fixture
def admin(cluster, dbname):
    """An autocommit connection to the same database as a superuser."""
    with psycopg.connect(cluster.dsn(dbname), autocommit=True) as conn:
        yield conn
