"""The Django app under other settings than the example's, and its migrations."""

import pytest

from agents import PgBouncer
from apps.django_project import OWNER, Project
from pg_recurring.install.scripts import Scripts
from support import rows, value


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
        project.manage("flush", answer="no\n")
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
