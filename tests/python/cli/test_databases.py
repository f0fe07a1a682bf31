"""Several databases in one command, and options that are given twice."""

import itertools

import click
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_recurring.cli import COMMANDS
from pg_recurring.cli import cli as root
from pg_recurring.install import database
from support import value
from tests.python.install.releases import RELEASES, Released
from tools.cluster import Cluster

PAUSED = "SELECT count(*) FROM recurring.health WHERE problem = 'paused_all'"


def commands(group=root, path=()):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else [((*path, name), command)]


def test_no_command_ignores_a_value_of_a_repeated_option(offline):
    tried = set()
    for path, command in commands():
        for option in command.params:
            if isinstance(option, click.Option) and not option.multiple:
                flag = option.opts[0]
                if option.secondary_opts or not option.is_flag:
                    words = [flag, *option.secondary_opts] if option.is_flag else [flag, "1", f"{flag}=2"]
                    assert "only once" in offline(*path, *words, code=2).stderr, (path, flag)
                    tried.add(path[0])
    assert tried >= {name for section in COMMANDS.values() for name in section} - {"completion"}


@pytest.fixture(scope="module")
def server():
    """Of these, app may use "bare", "eu west", "postgres" and "shop". Two of them have pg_recurring."""
    with Cluster({"fsync": "off"}) as server:
        server.psql("CREATE ROLE app LOGIN")
        options = {
            "bare": "",
            "eu west": "",
            "shop": "",
            "closed": "ALLOW_CONNECTIONS false",
            "full": "CONNECTION LIMIT 0",
            "mould": "IS_TEMPLATE true",
            "half dropped": "",
        }
        for name, option in options.items():
            server.psql(f'CREATE DATABASE "{name}" OWNER app {option}')
        server.psql("UPDATE pg_database SET datconnlimit = -2 WHERE datname = 'half dropped'")
        server.psql("CREATE DATABASE private")
        server.psql("REVOKE CONNECT ON DATABASE private FROM PUBLIC")
        for name in ("eu west", "shop"):
            ask(server, name, "CREATE EXTENSION pg_recurring")
        yield server


def dsn_of(server, name=None):
    return make_conninfo(host=server.host, port=server.port, user="app", dbname=name)


def ask(server, name, query):
    with psycopg.connect(dsn_of(server, name), autocommit=True) as conn:
        return value(conn, query) if query.startswith("SELECT") else conn.execute(query)


def test_all_databases_are_paused_looked_at_and_resumed(offline, server):
    everywhere = ("--all-databases", "--dsn", dsn_of(server))
    assert offline("pause", "--all", *everywhere).stdout.splitlines() == [
        f'{name}: Paused everything of "app". What is running goes on.' for name in ("eu west", "shop")
    ]
    assert [ask(server, name, PAUSED) for name in ("eu west", "shop")] == [1, 1]
    offline("resume", "--all", "--dsn", dsn_of(server, "shop"))
    assert offline("status", "--strict", *everywhere, code=1).stdout.splitlines()[:3] == [
        "WARNING: of 2 databases, 1 warning, 1 ok",
        "eu west: WARNING: 1 warning; 0 live agents",
        "shop: OK: no problems; 0 live agents",
    ]
    told = offline.json("resume", "--all", *everywhere)["databases"]
    assert [(one["database"], one["ok"], one["owners"]) for one in told] == [
        ("eu west", True, ["app"]),
        ("shop", True, ["app"]),
    ]
    assert ask(server, "eu west", PAUSED) == 0


def test_a_bad_database_stops_none_of_the_others(offline, server):
    dsns = [*(dsn_of(server, name) for name in ("bare", "closed", "eu west", "shop")), "password=hunter2 oops"]
    options = list(itertools.chain.from_iterable(("--dsn", dsn) for dsn in dsns))
    said = offline("pause", "--all", *options, code=1)
    assert [line.endswith("Failed.") for line in said.stdout.splitlines()] == [True, True, False, False, True]
    assert "dbname=bare user=app: pg_recurring is not installed" in said.stderr
    assert "hunter2" not in said.output
    assert [ask(server, name, PAUSED) for name in ("eu west", "shop")] == [1, 1]
    told = offline.json("resume", "--all", *options, code=1)["databases"]
    assert [one["ok"] for one in told] == [False, False, True, True, False]
    assert "go with --all" in offline("pause", "nightly", *options, code=2).stderr


def test_a_server_that_cannot_be_asked_or_has_no_installation_is_not_ok(offline, server, tmp_path):
    assert offline("status", "--all-databases", "--dsn", f"host={tmp_path}", code=3).stdout.startswith("UNKNOWN")
    server.psql("CREATE ROLE visitor LOGIN")
    server.psql('REVOKE CONNECT ON DATABASE shop, "eu west" FROM PUBLIC')
    as_visitor = ("--all-databases", "--dsn", make_conninfo(dsn_of(server), user="visitor"))
    assert "no database that the login may use" in offline("status", *as_visitor, code=3).stderr
    offline("pause", "--all", *as_visitor, code=1)


def test_install_asks_first_and_upgrade_passes_over_the_rest(offline, server):
    server.psql("CREATE ROLE admin LOGIN")
    for name in ("new", "old"):
        server.psql(f"CREATE DATABASE {name} OWNER admin")
    server.psql('REVOKE CONNECT ON DATABASE new, old, bare, shop, "eu west" FROM PUBLIC')
    admin = make_conninfo(dsn_of(server), user="admin")
    with psycopg.connect(admin, dbname="old", autocommit=True) as conn:
        database.install(conn, Released(RELEASES[-1]), plain=True)

    everywhere = ("--all-databases", "--dsn", admin)
    assert "in new, old, postgres?" in offline("install", *everywhere, input="n", code=1).stderr
    assert [line.split(" pg_")[0] for line in offline("upgrade", *everywhere).stdout.splitlines()] == [
        "old: Upgraded to"
    ]
    said = offline("install", *everywhere, "--yes", code=1)
    assert [line.split(" pg_")[0] for line in said.stdout.splitlines()] == [
        "new: Installed",
        "old: Already installed:",
        "postgres: Failed.",
    ]
    assert "postgres: permission denied" in said.stderr
    assert "one database" in offline("upgrade", "--print", *everywhere, code=2).stderr
