"""A job's SQL means what it means in psql. Each text is run both ways, and must end and leave the same."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from agents import Agents, enqueue, finished, outcomes, run_row
from support import rows, value, wait_for
from tools.cluster import Cluster

ROLE_LIMIT = "1500ms"
TABLES = """
    CREATE TABLE seen (text_number int, what text);
    CREATE TABLE parted (a int PRIMARY KEY) PARTITION BY LIST (a);
    CREATE TABLE part PARTITION OF parted FOR VALUES IN (1);
    INSERT INTO parted VALUES (1)"""


def see(expression):
    return f"INSERT INTO public.seen VALUES (:number, ({expression})::text)"


def setting(name):
    return see(f"current_setting('{name}')")


# Each text, and whether it succeeds.
TEXTS = {
    f"SET statement_timeout = '10min'; SELECT pg_sleep(1.6); {see(1)}": True,
    f"SET LOCAL statement_timeout = '200ms'; {see(1)}; SELECT pg_sleep(1)": False,
    f"SELECT set_config('statement_timeout', '200ms', true); {see(1)}; SELECT pg_sleep(1)": False,
    f"SELECT pg_sleep(0.8); SELECT pg_sleep(0.8); {see(1)}": True,
    "SELECT pg_sleep(60)": False,
    f"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; {setting('transaction_isolation')}": True,
    f"LOCK part; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {setting('transaction_isolation')}": True,
    "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY; SELECT 1": True,
    f"SET TRANSACTION READ ONLY; {see(1)}": False,
    "DO $$ BEGIN SET TRANSACTION READ ONLY; END $$": True,
    "COPY parted TO STDOUT": False,
    "COPY part TO STDOUT": True,
    f"COPY (SELECT 1) TO STDOUT; {see(1)}": True,
    "SET lock_timeout = '20s'; REINDEX TABLE parted": True,
    f"SELECT pg_sleep(0.01); {see('statement_timestamp() > now() + interval $$10 ms$$')}": True,
    f"SET search_path = ''; SET LOCAL jit = off; {setting('jit')}; RESET ALL; {setting('jit')}": True,
    f"{see(1)}; SET ROLE pg_monitor; SELECT current_user": True,
    f"SELECT 1 AS one INTO TEMP made; {see('TABLE made')}": True,
    f"{see(1)}; SELECT 1 / 0": False,
}


def test_each_text_ends_and_leaves_the_same(agents, route, cluster, dsn, db, admin, dbname):
    db.execute(TABLES)
    admin.execute(
        f"GRANT pg_monitor TO app; ALTER ROLE app IN DATABASE {dbname} SET statement_timeout = '{ROLE_LIMIT}'"
    )
    texts = [text.replace(":number", str(number)) for number, text in enumerate(TEXTS)]
    take_seen = "WITH taken AS (DELETE FROM seen RETURNING *) SELECT * FROM taken ORDER BY 1, 2"

    def succeeds_in_psql(text):
        # A transactional job is one transaction, as with this option.
        single = [] if "REINDEX" in text else ["--single-transaction"]
        command = [cluster.bin / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", *single, "--file=-", dsn]
        return subprocess.run(command, input=text, text=True, capture_output=True).returncode == 0

    with ThreadPoolExecutor(6) as pool:
        in_psql = dict(zip(TEXTS, pool.map(succeeds_in_psql, texts), strict=True))
    seen_in_psql = rows(db, take_seen)
    runs = dict(zip(TEXTS, [enqueue(db, text) for text in texts], strict=True))
    agents.once("--concurrency=6" if route == dsn else "--concurrency=2", dsn=route)
    admin.execute("REVOKE pg_monitor FROM app")

    assert in_psql == TEXTS
    assert {text: run_row(db, run).state == "succeeded" for text, run in runs.items()} == in_psql
    assert rows(db, take_seen) == seen_in_psql != []
    assert {run_row(db, run).attempt for run in runs.values()} == {1}


@pytest.mark.parametrize("way", ["agent", "work"])
def test_a_job_knows_its_run_after_a_reset(agents, db, effects, way):
    look = "INSERT INTO effects (what) VALUES (concat_ws(' ', recurring.args(), recurring.run_id()))"
    texts = [f"RESET ALL; {look}", f"DO $$ BEGIN RESET ALL; {look}; END $$", f"SET application_name = 'mine'; {look}"]
    runs = [enqueue(db, text, args=7) for text in texts]
    if way == "agent":
        runs += [enqueue(db, text, args=7, transactional=False) for text in [*texts, f"DISCARD ALL; {look}"]]
        agents.once("--concurrency=1")
    else:
        db.execute("CALL recurring.work()")
    assert effects() == [f"7 {run}" for run in runs]
    assert rows(db, "SELECT recurring.args(), recurring.run_id()") == [(None, None)]


@pytest.mark.parametrize("sql", ["ANALYZE", "ANALYZE part1, part2", "ANALYZE parted", "SET work_mem = '9MB'; ANALYZE"])
def test_analyze_commits_table_by_table(agents, db, dsn, sql):
    db.execute("""
        CREATE TABLE parted (a int) PARTITION BY LIST (a);
        CREATE TABLE part1 PARTITION OF parted FOR VALUES IN (1);
        CREATE TABLE part2 PARTITION OF parted FOR VALUES IN (2);
        INSERT INTO parted VALUES (1), (2)""")
    with psycopg.connect(dsn) as other:
        other.execute("LOCK part2 IN SHARE UPDATE EXCLUSIVE MODE")
        run = enqueue(db, sql)
        agents.start()
        wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE relation = 'part2'::regclass AND NOT granted"))
        assert rows(db, "SELECT mode FROM pg_locks WHERE relation = 'part1'::regclass") == []
    assert finished(db, run).state == "succeeded"


def test_synchronous_commit_holds_for_the_commit(tmp_path):
    """The standby never comes, so a commit that waits for it shows which setting it had."""
    settings = {"fsync": "off", "synchronous_standby_names": "absent", "synchronous_commit": "local"}
    texts = ["SET LOCAL synchronous_commit = on; SELECT 1", "SELECT set_config('synchronous_commit', 'on', true)"]
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with Cluster(settings) as server, psycopg.connect(server.dsn(), autocommit=True) as db:
        db.execute("CREATE EXTENSION pg_recurring")

        def commit_waits(run):
            backend = wait_for(lambda: value(db, waiting) or run_row(db, run).finished_at)
            assert isinstance(backend, int), "it committed without waiting"
            db.execute("SELECT pg_cancel_backend(%s)", [backend])
            assert finished(db, run).state == "succeeded"

        with ThreadPoolExecutor() as pool:
            for text in texts:
                run = enqueue(db, text)
                working = pool.submit(server.psql, "CALL recurring.work()")
                commit_waits(run)
                working.result()
        with Agents(tmp_path, server.dsn()) as agents:
            agents.start()
            for text in texts:
                commit_waits(enqueue(db, text))


def test_transaction_timeout_is_one_failed_attempt(agents, db, admin, dbname):
    if db.info.server_version < 170000:
        pytest.skip("transaction_timeout came with PostgreSQL 17")
    admin.execute(f"ALTER ROLE app IN DATABASE {dbname} SET transaction_timeout = '1s'")
    sleep = "SELECT pg_sleep(60)"
    runs = [enqueue(db, sleep), enqueue(db, f"SELECT 1; {sleep}"), enqueue(db, sleep, transactional=False)]
    # Much of this one's time passes between its statements.
    runs.append(
        enqueue(db, "SET LOCAL transaction_timeout = 0; SET LOCAL transaction_timeout = 20;" + "SELECT;" * 5000)
    )
    agents.once()
    assert [outcomes(db, run) for run in runs] == [["failed"]] * 4
    assert all("transaction timeout" in run_row(db, run).error for run in runs)


def test_a_job_can_set_temp_buffers_whatever_ran_before(agents, db):
    texts = [f"{setting}CREATE TEMP TABLE t AS SELECT 1" for setting in ("", "SET temp_buffers = '64MB';", "")]
    runs = [enqueue(db, text) for text in texts]
    agents.once("--concurrency=1")
    assert [outcomes(db, run) for run in runs] == [["succeeded"]] * 3


def test_comments_do_not_change_what_a_rollback_does(agents, route, db, effects):
    add = "INSERT INTO effects (what) VALUES ('{}');".format
    rollbacks = ["ROLLBACK /* x */ TO /* y */ a", "rollback work -- x\n to savepoint a", "ROLLBACK AND /**/ CHAIN"]
    runs = [enqueue(db, f"BEGIN; SAVEPOINT a; {rollback}; {add('no')} ROLLBACK") for rollback in rollbacks]
    runs.append(enqueue(db, f"BEGIN; {add('no')} ROLLBACK /* /* */ to */ AND NO CHAIN; {add('yes')}"))
    agents.once("--concurrency=1", dsn=route)
    assert ([run_row(db, run).state for run in runs], effects()) == (["succeeded"] * 4, ["yes"])
