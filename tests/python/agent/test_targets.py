"""Finding the primary, working as another role, and databases that cannot be served."""

import json
import signal

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from agents import PgBouncer, enqueue, finished, outcomes, run_row, sleeping_backend
from pg_recurring import App
from pg_recurring.base.connection import resolve_dsn, role_of, with_role
from support import rows, value, wait_for
from tools.cluster import SUPERUSER, Cluster

WHO = """
def who(run):
    with run.connect() as conn:
        print(*conn.execute("SELECT current_user, recurring.run_id() IS NOT NULL").fetchone())
"""


def test_it_follows_a_promotion_with_pgbouncer_before_each_server(agents, tmp_path):
    (tmp_path / "jobs.py").write_text(WHO)
    with Cluster({"fsync": "off"}) as first, Cluster({"fsync": "off"}) as second:
        for server in (first, second):
            server.psql("CREATE EXTENSION pg_recurring")
        second.psql("SELECT recurring.enqueue(handler => 'who')")
        make_standby(second)
        with PgBouncer(first, users=[SUPERUSER]) as one, PgBouncer(second, users=[SUPERUSER]) as two:
            to_one, to_two = (bouncer.dsn("postgres", SUPERUSER) for bouncer in (one, two))
            assert "standby: nothing to do" in agents.once(dsn=to_two).log
            both = make_conninfo(to_one, host=f"{two.folder},{one.folder}")
            agent = agents.start("--poll=100ms", dsn=both, handlers={"who": {"python": "jobs:who"}})
            assert f"on {one.folder}" in agent.log

            make_standby(first)
            second.pg_ctl("promote")
            agent.wait_for_log(f"connected to postgres on {two.folder}")
            wait_for(lambda: second.psql("SELECT output FROM recurring.runs").startswith(f"{SUPERUSER} True"))
            assert agent.stop() == 0

            second.psql("SELECT recurring.enqueue('SELECT 1')")
            agents.once(dsn=to_two)
            assert second.psql("SELECT DISTINCT state FROM recurring.runs") == "succeeded\n"
            assert "standby: nothing to do" in agents.once(dsn=to_one).log
            primary_down = make_conninfo(to_one, host=f"{tmp_path},{one.folder}")
            assert agents.spawn("--once", dsn=primary_down).wait() == 1


def make_standby(server):
    server.stop()
    (server.data / "standby.signal").touch()
    server.start()


def test_the_hosts_of_a_service_file_are_tried_in_turn(agents, cluster, db, dbname, tmp_path):
    (tmp_path / "services").write_text(f"[shop]\nhost={tmp_path},{cluster.host}\ndbname={dbname}\nuser=app\n")
    run = enqueue(db, "SELECT 1")
    agents.once(dsn="service=shop", env={"PGSERVICEFILE": str(tmp_path / "services")})
    assert run_row(db, run).state == "succeeded"


def test_a_hosts_name_is_not_taken_for_the_cause_of_an_error(agents, tmp_path):
    agent = agents.spawn(dsn=f"host={tmp_path}/certificate")
    agent.wait_for_log("trying again")
    assert agent.stop() == 0


@pytest.fixture
def owner(admin, dbname):
    """A NOLOGIN role that was let in, and the name of a login that may become it. The connection works as it."""
    owner, login = f"the owner\\ of {dbname}", f"login_{dbname}"
    admin.execute(f'CREATE ROLE "{owner}"; CREATE ROLE {login} LOGIN NOINHERIT IN ROLE "{owner}"')
    admin.execute("SELECT recurring.grant_access(%s)", [owner])
    admin.execute(f'SET ROLE "{owner}"')
    return owner, login


@pytest.mark.parametrize("way", ["option", "alter role"])
def test_a_role_that_cannot_log_in_is_served(agents, cluster, admin, dbname, owner, proxy, tmp_path, way):
    role, login = owner
    if way == "alter role":
        cluster.psql(f'ALTER ROLE {login} SET role = "{role}"')
    (tmp_path / "jobs.py").write_text(WHO)
    psql = [str(cluster.bin / "psql"), "-XAtc", "SELECT current_user, recurring.run_id() IS NOT NULL"]
    file = {"source": "shop", "jobs": {"j": {"schedule": "@yearly", "sql": "SELECT"}}}
    file["handlers"] = {"python": {"python": "jobs:who"}, "psql": {"command": psql, "database": True}}
    (tmp_path / "shop.json").write_text(json.dumps(file))
    options = ["--config=shop.json", "--concurrency=1", *(["--role", role] if way == "option" else [])]
    agents.start(*options, dsn=proxy.dsn(cluster.dsn(dbname, login)))

    assert rows(admin, "SELECT owner FROM recurring.jobs UNION ALL SELECT owner FROM recurring.agents") == [(role,)] * 2
    assert finished(admin, enqueue(admin, handler="python")).output == f"{role} True\n"
    assert finished(admin, enqueue(admin, handler="psql")).output == f"{role}|t\n"
    for transactional in (False, True, False):
        sql = "DO $$ BEGIN RAISE NOTICE '%', current_user; END $$; SET ROLE NONE"
        run = finished(admin, enqueue(admin, sql, transactional=transactional))
        assert (run.state, role in run.output) == ("succeeded", True)

    run = enqueue(admin, "SELECT pg_sleep(600)")
    with psycopg.connect(cluster.dsn(dbname), autocommit=True) as watcher:
        backend = sleeping_backend(watcher)
        proxy.cut()
        wait_for(lambda: run_row(admin, run).attempt == 2, timeout=20)
        assert value(watcher, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", backend) == 0
    assert outcomes(admin, run)[0] == "lost"


def test_so_is_it_from_inside_an_application(cluster, admin, dbname, owner):
    role, login = owner
    app = App("shop")
    app.start(cluster.dsn(dbname, login), role=role)
    try:
        assert finished(admin, enqueue(admin, "SELECT 1")).state == "succeeded"
    finally:
        app.stop()


def test_a_role_that_cannot_be_taken_is_refused(agents, cluster, dbname, owner):
    role, login = owner
    with PgBouncer(cluster, users=[login]) as strict, PgBouncer(cluster, users=[login], ignored="options") as lax:
        refused = {
            agents.spawn("--role", role): "permission denied to set role",
            agents.spawn("--role=nobody_at_all"): "does not exist",
            agents.spawn("--role="): "not the name of a role",
            agents.spawn("--role", role, dsn=strict.dsn(dbname, login)): "ALTER ROLE",
            agents.spawn("--role", role, dsn=lax.dsn(dbname, login)): "ALTER ROLE",
        }
        for agent, reason in refused.items():
            assert (agent.wait(), reason in agent.log) == (1, True), agent.log


@pytest.mark.parametrize(
    ("change", "gain", "can_be_trusted"),
    [
        ("ALTER ROLE {login} SUPERUSER", 'become the superuser "{login}"', False),
        ("CREATE ROLE {login}_root SUPERUSER ROLE {login}", 'become the superuser "{login}_root"', False),
        ("CREATE ROLE {login}_search ROLE {login}", 'switch to the role "{login}_search"', True),
        ("GRANT pg_read_all_data TO {login}", 'switch to the role "pg_read_all_data"', True),
        ("ALTER ROLE {login} CREATEROLE", "own rights or attributes", True),
        ("ALTER ROLE {login} BYPASSRLS", "own rights or attributes", True),
        ("CREATE TABLE secrets (); GRANT SELECT ON secrets TO {login}", "own rights or attributes", True),
        ("GRANT ALTER SYSTEM ON PARAMETER archive_command TO {login}", "own rights or attributes", True),
        ("GRANT CREATE ON DATABASE {dbname} TO {login}", "own rights or attributes", True),
        ('GRANT "{role}" TO {login} WITH ADMIN OPTION', "own rights or attributes", True),
    ],
)
def test_a_login_through_which_a_job_could_gain_something_is_refused(
    agents, cluster, admin, dbname, owner, change, gain, can_be_trusted
):
    role, login = owner
    cluster.psql(change.format(login=login, role=role, dbname=dbname), dbname)
    run, dsn = enqueue(admin, "SELECT 1"), cluster.dsn(dbname, login)
    refused = agents.spawn("--once", "--role", role, dsn=dsn)
    assert (refused.wait(), gain.format(login=login) in refused.log) == (1, True), refused.log
    assert run_row(admin, run).state == "queued"
    cluster.psql(f'ALTER ROLE {login} SET role = "{role}"')
    assert agents.spawn("--once", "--trust-roles", dsn=dsn).wait() == (0 if can_be_trusted else 1)
    assert run_row(admin, run).state == ("succeeded" if can_be_trusted else "queued")


def test_a_role_that_only_the_login_may_switch_to_is_a_gain(agents, cluster, admin, dbname, owner):
    if admin.info.server_version < 160000:
        pytest.skip("before PostgreSQL 16, every member may switch to its role")
    role, login = owner
    cluster.psql(f'GRANT pg_monitor TO "{role}" WITH SET false, INHERIT false; GRANT pg_monitor TO {login}')
    refused = agents.spawn("--once", "--role", role, dsn=cluster.dsn(dbname, login))
    assert (refused.wait(), 'switch to the role "pg_monitor"' in refused.log) == (1, True), refused.log


def test_a_login_may_have_what_its_role_has_and_the_right_to_connect(agents, cluster, admin, dbname, owner):
    role, login = owner
    cluster.psql(f'GRANT CONNECT ON DATABASE {dbname} TO {login}; GRANT pg_monitor TO "{role}", {login}')
    run = enqueue(admin, "SELECT 1")
    agents.once("--role", role, dsn=cluster.dsn(dbname, login))
    assert run_row(admin, run).state == "succeeded"


def test_a_role_keeps_the_options_that_libpq_would_send(monkeypatch, tmp_path):
    monkeypatch.setenv("PGOPTIONS", "-c work_mem=1MB")
    assert conninfo_to_dict(with_role("dbname=x", "app"))["options"] == "-c work_mem=1MB -c role=app"
    (tmp_path / "services").write_text("[shop]\noptions=-c work_mem=2MB\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    assert conninfo_to_dict(with_role("service=shop", "app"))["options"] == "-c work_mem=2MB -c role=app"
    assert role_of(with_role("", "a \\'b")) == "a \\'b"


def test_sqlalchemys_urls_are_understood():
    url = "postgresql+asyncpg://app:p%40ss@/db?host=%2Ftmp%2Fa+b&ssl=require&prepared_statement_cache_size=0"
    expected = {"user": "app", "password": "p@ss", "dbname": "db", "host": "/tmp/a b", "sslmode": "require"}
    assert conninfo_to_dict(resolve_dsn(url)) == expected


def test_one_bad_database_does_not_stop_the_others(agents, cluster, db, dbname):
    late = f"{dbname}_late"
    bad = ["--dsn", cluster.dsn(late, "app"), "--dsn", "password=sesame oops"]
    run = enqueue(db, "SELECT pg_sleep(0.2)")
    once = agents.spawn("--once", *bad)
    assert (once.wait(), run_row(db, run).state) == (1, "succeeded")
    assert "2 of the 3 databases" in once.log
    assert agents.spawn(*bad, dsn=cluster.dsn("postgres", "app")).wait() == 1

    agent = agents.start(*bad)
    agent.wait_for_log(f'database "{late}" does not exist')
    assert finished(db, enqueue(db, "SELECT 1")).state == "succeeded"
    cluster.psql(f"CREATE DATABASE {late} OWNER app TEMPLATE installed")
    agent.signal(signal.SIGHUP)
    agent.wait_for_log(f"connected to {late}")
    assert "sesame" not in agent.log
    assert agent.stop() == 0


def set_version(db, version):
    db.execute(f"CREATE OR REPLACE FUNCTION recurring.version() RETURNS text LANGUAGE sql RETURN '{version}'")


def test_it_works_with_a_newer_database_and_refuses_an_older_one(agents, db):
    run = enqueue(db, "SELECT 1")
    set_version(db, "0.1.0")
    refused = agents.spawn()
    assert (refused.wait(), "pg-recurring upgrade" in refused.log) == (1, True)
    set_version(db, "99.0.0")
    agents.once()
    assert run_row(db, run).state == "succeeded"


def test_inside_an_application_it_waits_for_the_upgrade(db, dsn, caplog):
    run, version = enqueue(db, "SELECT 1"), value(db, "SELECT recurring.version()")
    set_version(db, "0.1.0")
    app = App("shop")
    app.start(dsn, poll=0.05)
    try:
        assert "pg-recurring upgrade" in caplog.text
        assert run_row(db, run).state == "queued"
        set_version(db, version)
        assert finished(db, run).state == "succeeded"
    finally:
        app.stop()
