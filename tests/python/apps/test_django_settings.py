"""The Django app under other settings than the example's, and its migrations."""

import pytest

from agents import PgBouncer, enqueue, finished, outcomes
from apps.django_project import OWNER, Project
from pg_recurring.install.scripts import Scripts
from support import rows, value, wait_for


def test_migrate_reports_an_upgrade_and_makes_it(cluster, tmp_path):
    with Project.migrated(cluster, tmp_path) as project, project.connect() as db:
        db.execute("DROP EXTENSION pg_recurring; CREATE EXTENSION pg_recurring VERSION '0.2.0'")
        db.execute("DELETE FROM django_migrations WHERE app = 'pg_recurring'")
        plan = project.manage("migrate", "--plan", "--check", status=1)
        assert f"Install pg_recurring {Scripts().version}, or upgrade to it" in plan, "each release needs a migration"
        assert value(db, "SELECT recurring.version()") == "0.2.0"
        assert "not yet reflected in a migration" not in project.manage("migrate")
        assert value(db, "SELECT recurring.version()") == Scripts().version

        db.execute("SELECT recurring.schedule('kept', '@daily', 'SELECT 1')")
        assert "pg_recurring.job" not in project.manage("dumpdata", "--all")
        project.manage("flush", "--no-input")
        assert rows(db, "SELECT name FROM recurring.jobs") == [("kept",)]


@pytest.fixture(scope="module")
def deploy(cluster):
    cluster.psql("CREATE ROLE deploy LOGIN NOINHERIT")
    return "deploy"


@pytest.mark.parametrize("ignored", ["", "options"])
def test_assume_role_behind_pgbouncer(cluster, tmp_path, deploy, ignored):
    with Project.empty(cluster, tmp_path) as project, PgBouncer(cluster, 1, [deploy], ignored) as pooler:
        cluster.psql(f"GRANT {OWNER} TO {deploy}")
        project.add_settings(
            f"DATABASES['default'].update(HOST='{pooler.folder}', PORT=6432, USER='{deploy}', "
            f"OPTIONS={{'assume_role': '{OWNER}'}})"
        )
        project.manage("migrate", "pg_recurring")
        with project.connect() as db:
            assert value(db, "SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'recurring'") == OWNER


def test_sqlite(cluster, tmp_path):
    sqlite = "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'shop.sqlite3'}}"
    project = Project(cluster, tmp_path, "none", sqlite)
    assert "pg_recurring.W001" in project.manage("migrate")
    assert "Ran 1 test" in project.manage("test", "more.inside.on_sqlite")


def test_the_jobs_in_another_database(cluster, tmp_path):
    with Project.migrated(cluster, tmp_path) as project, cluster.database(OWNER) as jobs:
        project.add_settings(
            f"DATABASES['jobs'] = DATABASES['direct'] = DATABASES['default'] | {{'NAME': '{jobs}'}}\n"
            "PG_RECURRING = {'DATABASE': 'jobs'}"
        )
        project.manage("migrate", "--database=jobs", "pg_recurring")
        enqueuing = """
from django.db import connection, connections
from pg_recurring.django import app
from more.tasks import add
from shop.tasks import issue_receipt

add.enqueue(1), issue_receipt.enqueue(1), issue_receipt.using(connections["direct"]).enqueue(1)
app.enqueue(connection, "in_tasks_py")"""
        refusal = project.manage("shell", "-c", enqueuing, status=1)
        assert 'the jobs live in DATABASES["jobs"], and this connection is to DATABASES["default"]' in refusal
        counts = [cluster.psql("SELECT count(*) FROM recurring.runs", each).strip() for each in (jobs, project.dbname)]
        assert counts == ["3", "0"]


def ask_for_a_password(cluster, role):
    rules = cluster.data / "pg_hba.conf"
    rules.write_text(f"local all {role} scram-sha-256\n{rules.read_text()}")
    cluster.pg_ctl("reload")


def change_password(project, password):
    project.cluster.psql(f"ALTER ROLE passing PASSWORD '{password}'")
    (project.folder / "password").write_text(password)


@pytest.fixture(scope="module")
def wrapped(cluster, tmp_path_factory):
    """A project whose agent works through more/wrapped/base.py, as a role that needs a password."""
    with Project.empty(cluster, tmp_path_factory.mktemp("wrapped")) as project, project.connect() as db:
        cluster.psql(f"CREATE ROLE passing LOGIN NOINHERIT IN ROLE {OWNER}")
        change_password(project, "first")
        ask_for_a_password(cluster, "passing")
        options = {"assume_role": OWNER, "server_side_binding": True, "prepare_threshold": 0}
        project.add_settings(f"DATABASES['default'].update(ENGINE='more.wrapped', USER='passing', OPTIONS={options})")
        project.manage("migrate", "shop")
        (project.folder / "psql.yml").write_text("handlers: {psql: {command: [psql, -Xc, ''], database: true}}")
        with project.agent("--config=psql.yml", "--poll=100ms"):
            yield project, db


def test_each_attempt_has_the_session_that_the_back_end_sets_up(wrapped):
    _, db = wrapped
    runs = [finished(db, enqueue(db, handler="set_up", transactional=each)) for each in (False, True) * 3]
    assert [run.error for run in runs] == [None] * 6
    assert {tuple(run.result) for run in runs} == {("tenant, public", OWNER, runs[0].result[2])}


def test_the_password_is_asked_anew_for_each_connection(wrapped):
    project, db = wrapped
    for password in ("second", "third"):
        change_password(project, password)
        project.cluster.psql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'passing'")
        assert finished(db, enqueue(db, "SELECT 1")).state == "succeeded"
        assert finished(db, enqueue(db, handler="every_connection")).result == [OWNER] * 3
        assert finished(db, enqueue(db, handler="psql")).state == "succeeded"


@pytest.mark.parametrize("handler", ["set_up", "side_by_side"])
def test_a_run_waits_while_the_orm_cannot_connect(wrapped, handler):
    project, db = wrapped
    db.execute("INSERT INTO shop_order (cents, placed_at) VALUES (0, now()), (0, now())")
    backend = finished(db, enqueue(db, handler=handler, args=0)).result[-1]
    project.cluster.psql(f"ALTER ROLE passing CONNECTION LIMIT 0; SELECT pg_terminate_backend({backend}, 10000)")
    refusals = project.cluster.log.read_text().count("too many connections")
    run_id = enqueue(db, handler=handler, args=0)
    wait_for(lambda: project.cluster.log.read_text().count("too many connections") > refusals)
    project.cluster.psql("ALTER ROLE passing CONNECTION LIMIT -1")
    assert finished(db, run_id).state == "succeeded"


@pytest.mark.parametrize("transactional", [False, True])
def test_a_run_waits_while_the_orm_cannot_write(wrapped, transactional):
    """The agent's own session is older than the setting, so it still claims."""
    project, db = wrapped
    backend = finished(db, enqueue(db, handler="set_up")).result[-1]
    project.cluster.psql(
        "ALTER ROLE passing SET default_transaction_read_only = on; ALTER ROLE passing SET log_statement = 'all';"
        f"SELECT pg_terminate_backend({backend}, 10000)"
    )
    looking = "statement: SHOW default_transaction_read_only"
    looks = project.cluster.log.read_text().count(looking)
    run_id = enqueue(db, handler="awaited", args=7, transactional=transactional)
    wait_for(lambda: project.cluster.log.read_text().count(looking) > looks)
    project.cluster.psql("ALTER ROLE passing RESET ALL")
    finished(db, run_id)
    assert outcomes(db, run_id) == ["succeeded"]
    assert db.execute("DELETE FROM shop_order WHERE cents = 7").rowcount == 1


def test_another_connection_string_does_not_get_the_projects_password(wrapped):
    project, _ = wrapped
    other = f"--dsn={project.cluster.dsn(project.dbname, 'passing')}"
    assert "no password supplied" in project.manage("recurring", "jobs", other, status=1)


def test_without_django_a_password_file_is_read_anew(cluster, db, dbname, agents, tmp_path):
    cluster.psql("CREATE ROLE from_a_file LOGIN IN ROLE app")
    ask_for_a_password(cluster, "from_a_file")
    passwords = tmp_path / "pgpass"
    passwords.touch(0o600)

    def change_to(password):
        cluster.psql(f"ALTER ROLE from_a_file PASSWORD '{password}'")
        passwords.write_text("*:*:*:from_a_file:" + password.replace(":", r"\:"))

    change_to("first")
    agents.start("--role=app", dsn=f"{cluster.dsn(dbname, 'from_a_file')} passfile={passwords}")
    change_to("with:colon")
    cluster.psql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'from_a_file'")
    assert finished(db, enqueue(db, "SELECT 1")).state == "succeeded"
