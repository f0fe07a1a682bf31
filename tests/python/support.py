"""Small helpers for every test."""

import os
import time

import pytest

from tools.cluster import Cluster, pg_config


def rows(conn, query, *parameters):
    return conn.execute(query, parameters or None).fetchall()


def value(conn, query, *parameters):
    """The first column of the first row, or None."""
    found = rows(conn, query, *parameters)
    return found[0][0] if found else None


def wait_for(observe, timeout=60):
    """Poll until observe() gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (seen := observe()):
        assert time.monotonic() < deadline, f"still {seen!r} after {timeout} s"
        time.sleep(0.02)
    return seen


def need_extension(name):
    """Skip where `make test-matrix` runs a server that lacks a compiled extension. Anywhere else, that is a failure."""
    if not (pg_config("sharedir") / "extension" / f"{name}.control").exists():
        assert "TEST_MATRIX" in os.environ, f"{name} is not installed; make test installs it"
        pytest.skip(f"this build of PostgreSQL has no {name}")


def cluster_with_pg_cron(database="postgres"):
    """A server, not yet started, that has loaded pg_cron for that database."""
    need_extension("pg_cron")
    server = Cluster({"shared_preload_libraries": "pg_cron", "cron.database_name": database, "fsync": "off"})
    # A job that falls due must reach this server, not one on localhost.
    server.settings["cron.host"] = server.host
    return server
