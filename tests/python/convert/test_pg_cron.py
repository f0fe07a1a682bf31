"""Importing from a real pg_cron, and from a table like its own for what only newer versions have."""

import psycopg
import pytest

from support import cluster_with_pg_cron, rows, value


@pytest.fixture(scope="module")
def server():
    with cluster_with_pg_cron() as server:
        with psycopg.connect(server.dsn(), autocommit=True) as conn:
            conn.execute("CREATE EXTENSION pg_cron; CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA cron TO app")
            conn.execute("CREATE DATABASE shop OWNER app")
            for name, schedule, sql, database, active in [
                ('it\'s "nightly"', "0 3 * * *", "INSERT INTO log VALUES ($$a;\n  'b' # é$$);\n", "shop", True),
                ("vacuum", "@weekly", "VACUUM log", "shop", False),
                ("six fields", "*/10 * * * * *", "SELECT 1", "shop", True),
                ("boot", "@reboot", "SELECT 1", "shop", True),
                ("commented out", "@daily", "-- SELECT 1;\n/* later */;", "shop", True),
                ("elsewhere", "0 0 1 1 *", "SELECT 1", "postgres", True),
            ]:
                query = "SELECT cron.schedule_in_database(%s, %s, %s, %s, 'app', %s)"
                conn.execute(query, (name, schedule, sql, database, active))
            conn.execute("SELECT cron.schedule('0 0 * * *', 'DELETE FROM cron.job_run_details')")
            assert rows(conn, "SELECT DISTINCT nodename FROM cron.job") == [(server.host,)]
        yield server


def test_one_database_and_role_move_and_the_rest_is_listed(server, command, db):
    imported = command("import", "pg_cron", "--dsn", server.dsn(), "--database", "shop", "--role", "app")
    imported.apply(db)
    assert rows(
        db, "SELECT name, schedule, time_zone IN ('UTC', 'GMT'), missed, state FROM recurring.jobs ORDER BY 1"
    ) == [
        ('it\'s "nightly"', "0 3 * * *", True, "skip", "active"),
        ("six fields", "*/10 * * * *", True, "skip", "active"),
        ("vacuum", "@weekly", True, "skip", "paused"),
    ]
    for said in (
        '"six fields": pg_cron reads "*/10 * * * * *" as "*/10 * * * *"',
        '"boot": left out',
        '"commented out": left out',
        '"elsewhere": left out: it needs --database "postgres" --role "app"',
        '"pg_cron-7": left out: it needs --database "postgres" --role "postgres"',
    ):
        assert said in imported.errors


def test_imported_jobs_run(server, command, db, run_each_job):
    db.execute("CREATE TABLE log (line text)")
    imported = command("import", "pg_cron", "--dsn", server.dsn(), "--database", "shop", "--role", "app", "--paused")
    assert [state for state, _ in run_each_job(imported)] == ["succeeded"] * 3
    assert value(db, "SELECT line FROM log") == "a;\n  'b' # é"
    assert rows(db, "SELECT DISTINCT state FROM recurring.jobs") == [("paused",)]


def test_by_default_the_connection_selects(server, command):
    imported = command("import", "pg_cron", "--dsn", server.dsn())
    assert list(imported.jobs) == ["pg_cron-7"]
    assert "pg_cron's own schema" in imported.errors


def test_an_ordinary_role_is_told_that_it_sees_only_its_own(server, command):
    imported = command("import", "pg_cron", "--dsn", server.dsn(user="app"), "--time-zone", "UTC")
    assert list(imported.jobs) == ["elsewhere"]
    assert "only its own jobs" in imported.path.read_text()


def test_a_role_that_may_not_use_the_schema_is_told_which_may(server, command):
    server.psql("CREATE ROLE outsider LOGIN")
    assert command("import", "pg_cron", "--dsn", server.dsn(user="outsider")).refused('schema "cron"', "superuser")


def test_the_wrong_database(command, dsn):
    assert command("import", "pg_cron", "--dsn", dsn).refused("no table cron.job", "cron.database_name")


@pytest.fixture
def newer_table(db):
    db.execute("""
        CREATE SCHEMA cron;
        CREATE TABLE cron.job (
            jobid bigserial, schedule text, command text DEFAULT 'SELECT 1', nodename text DEFAULT 'localhost',
            nodeport int DEFAULT current_setting('port')::int, database text DEFAULT current_database(),
            username text DEFAULT current_user, active boolean DEFAULT true, jobname text
        );
        INSERT INTO cron.job (schedule) VALUES ('30 seconds'), ('0 12 $ * *');
        INSERT INTO cron.job (schedule, nodename) VALUES ('@daily', 'warehouse.example')
    """)


def test_seconds_the_last_day_and_the_zone(command, db, dsn, newer_table):
    imported = command("import", "pg_cron", "--dsn", f"{dsn} options='-c cron.timezone=America/Denver'")
    imported.apply(db)
    assert rows(db, "SELECT name, schedule, time_zone, start_at > now() FROM recurring.jobs ORDER BY 1") == [
        ("pg_cron-1", "30 seconds", "America/Denver", True),
        ("pg_cron-2", "0 12 $ * *", "America/Denver", None),
    ]
    assert '"pg_cron-3": left out: it runs on another server' in imported.errors


def test_several_statements_stay_one_transaction(command, db, dsn, newer_table):
    db.execute("""
        CREATE PROCEDURE batches() LANGUAGE plpgsql AS 'BEGIN COMMIT; END';
        UPDATE cron.job SET command = 'SELECT 1; CALL batches()' WHERE jobid = 1;
        UPDATE cron.job SET command = 'CALL batches()' WHERE jobid = 2""")
    command("import", "pg_cron", "--dsn", dsn).apply(db)
    assert rows(db, "SELECT transactional FROM recurring.jobs ORDER BY name") == [(True,), (False,)]


@pytest.mark.parametrize("zone", ["UTC+3", "+03:00"])
def test_a_zone_that_counts_westwards_is_not_guessed(command, dsn, newer_table, zone):
    assert command("import", "pg_cron", "--dsn", f"{dsn} options='-c cron.timezone={zone}'").refused("--time-zone")


@pytest.mark.parametrize(("setting", "days"), [("on", [1]), ("off", [1, 2, 3, 4, 5, 6, 7, 8, 15, 22])])
def test_match_dom_and_dow(command, db, dsn, newer_table, setting, days):
    db.execute("INSERT INTO cron.job (schedule, jobname) VALUES ('0 3 1-7 * 1', 'first monday')")
    imported = command("import", "pg_cron", "--dsn", f"{dsn} options='-c cron.match_dom_and_dow={setting}'")
    found = rows(db, "SELECT recurring.occurrences(%s, '2027-02-01Z', 11)", imported.jobs["first monday"]["schedule"])
    assert [at.day for (at,) in found if at.month == 2] == days


@pytest.mark.parametrize(("schedule", "warnings"), [("0 3 1-7 * 1", 1), ("0 3 * * 1", 0), ("0 3 */2 * 1", 0)])
def test_a_hidden_match_dom_and_dow_is_named_where_it_matters(
    db, command, dsn, newer_table, monkeypatch, schedule, warnings
):
    monkeypatch.setattr("pg_recurring.convert.pg_cron._match_both_days", lambda *_: None)
    db.execute("INSERT INTO cron.job (schedule, jobname) VALUES (%s, 'job')", [schedule])
    imported = command("import", "pg_cron", "--dsn", dsn)
    assert imported.jobs["job"]["schedule"] == schedule
    assert imported.errors.count("cron.match_dom_and_dow") == warnings
