import subprocess
import sys
from contextlib import ExitStack

import psycopg
import pytest

from tools.cluster import Cluster

pytest.register_assert_rewrite("tests.python.install.stories")


@pytest.fixture(scope="package")
def managed():
    """A server that lacks the extension's files."""
    with Cluster({"fsync": "off"}, extension=False) as cluster:
        cluster.psql("CREATE ROLE app LOGIN")
        yield cluster


@pytest.fixture(scope="package")
def server():
    """A server with the files and with roles of its own. "app" is to install, and "team" is a group of "carol"."""
    with Cluster({"fsync": "off"}) as cluster:
        cluster.psql("""
            CREATE ROLE app LOGIN; CREATE ROLE "Bob; --" LOGIN; CREATE ROLE bob LOGIN; CREATE ROLE restorer LOGIN;
            CREATE ROLE team; CREATE ROLE carol LOGIN IN ROLE team;
            CREATE ROLE backup LOGIN BYPASSRLS IN ROLE pg_read_all_data;
            CREATE ROLE auditor LOGIN IN ROLE pg_read_all_data""")
        yield cluster


class Database:
    def __init__(self, cluster, name, stack):
        self.cluster, self.name, self._stack = cluster, name, stack

    def dsn(self, user="app"):
        return self.cluster.dsn(self.name, user)

    def connect(self, user="app"):
        return self._stack.enter_context(psycopg.connect(self.dsn(user), autocommit=True))

    def command(self, *arguments, user="app", answer=""):
        command = [sys.executable, "-m", "pg_recurring", *arguments, "--dsn", self.dsn(user)]
        return subprocess.run(command, input=answer, capture_output=True, text=True)


@pytest.fixture
def empty(server):
    """Call it for a database without pg_recurring."""
    with ExitStack() as stack:
        yield lambda cluster=server, owner="app": Database(cluster, stack.enter_context(cluster.database(owner)), stack)


@pytest.fixture(params=["extension", "plain"])
def plain(request):
    """Runs a test on both forms of installation."""
    return request.param == "plain"
