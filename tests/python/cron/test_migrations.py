"""A Supabase-style project's migrations, written for pg_cron, run by an ordinary role on a server without our files."""

from pathlib import Path

import psycopg

from agents import Agents
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows, value, wait_for
from tools.cluster import Cluster, run

# Like pg_net's, this function only queues the request, in its caller's transaction.
PG_NET = """
    CREATE SCHEMA net;
    CREATE TABLE net.http_request_queue (id bigserial, url text, headers jsonb, body jsonb);
    CREATE FUNCTION net.http_post(url text, body jsonb DEFAULT '{}', params jsonb DEFAULT '{}',
                                  headers jsonb DEFAULT '{}', timeout_milliseconds integer DEFAULT 5000) RETURNS bigint
    LANGUAGE sql AS 'INSERT INTO net.http_request_queue (url, headers, body) VALUES ($1, $4, $2) RETURNING id'"""
MONITORING = """
    SELECT DISTINCT jobname, status FROM cron.job_run_details JOIN cron.job USING (jobid)
    WHERE end_time IS NOT NULL ORDER BY 1"""


def test_the_migrations_schedule_jobs_that_work(tmp_path):
    with Cluster({"fsync": "off"}, extension=False) as server:
        server.psql("CREATE ROLE app LOGIN")
        server.psql("CREATE DATABASE project OWNER app")
        dsn = server.dsn("project", "app")
        with psycopg.connect(dsn, autocommit=True) as db, Agents(tmp_path, dsn) as agents:
            database.install(db, Scripts())
            db.execute(PG_NET)
            for migration in sorted((Path(__file__).parent / "migrations").iterdir()):
                run(server.bin / "psql", "-X", "-1", "--set=ON_ERROR_STOP=1", f"--file={migration}", dsn)
            db.execute("""
                INSERT INTO settings VALUES ('project_url', 'https://project.example'), ('service_key', 'key');
                INSERT INTO sessions VALUES (1, '2020-01-01'), (2, '2999-01-01')""")
            agents.start()

            names = "clean-job-history", "expire-sessions", "send-digests"
            wait_for(lambda: rows(db, MONITORING) == [(name, "succeeded") for name in names])
            first_run = value(db, "SELECT min(run_id) FROM recurring.runs")
            wait_for(lambda: value(db, "SELECT min(run_id) FROM recurring.runs") > first_run)

            assert rows(db, "SELECT id FROM sessions") == [(2,)]
            assert rows(db, "SELECT DISTINCT url, headers ->> 'Authorization', body FROM net.http_request_queue") == [
                ("https://project.example/functions/v1/send-digests", "Bearer key", {"kind": "daily"})
            ]
            assert rows(db, "SELECT * FROM recurring.health WHERE severity = 'error'") == []
