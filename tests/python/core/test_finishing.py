"""For speed, three places in sql/50_runs write a successful run's row. They must leave the same behind."""

import psycopg

from support import rows, value

WAYS = {
    "_finish": "SELECT recurring.complete(%(run_id)s, %(token)s, '1 row')",
    "_complete_all": """SELECT 1 / recurring._complete_all(jsonb_build_array(jsonb_build_object(
        'run_id', %(run_id)s::bigint, 'token', %(token)s::uuid, 'output', '1 row')))::integer""",
    "_run_batch": "CALL recurring.execute_each(ARRAY[%(run_id)s]::bigint[], ARRAY[%(token)s]::uuid[], 1)",
}
# Together these give every column that a success copies from its run a value of its own.
RUNS = """
    SELECT recurring.configure('test_clock', 'on');
    SET recurring.now = '2027-01-04 00:30Z';
    SELECT recurring.schedule('hourly', '@hourly', 'SELECT 1', overlap => 'allow');
    SELECT recurring.schedule('next', after => 'leader', sql => 'SELECT 1')
    FROM recurring.schedule('leader', '@manual', 'SELECT 1');
    SELECT recurring.schedule('fails', '@manual', 'SELECT 1', on_failure => 'hourly'), recurring.run_now('fails');
    SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('first');
    SELECT recurring.retry(run_id) FROM recurring.runs WHERE state = 'failed';
    SELECT recurring.enqueue('SELECT 1', key => 'k', max_attempts => 2, retry_delay => '0', queue => 'q');
    SELECT recurring.fail(run_id, token, 'broken') FROM recurring.claim('first', queues => '{q}');
    SELECT recurring.run_now('leader', '{"n": 1}');
    SELECT recurring.backfill('hourly', '2027-01-04 00:00Z', '2027-01-04 00:00Z');
    SET recurring.now = '2027-01-04 01:00:05Z';
    SELECT recurring.tick('ticker');
    SELECT recurring.enqueue(handler => 'work');
    SELECT recurring.claim('second', 100, handler_options => '{"work": {"transactional": true}}')"""


def left_behind(conn):
    """The rows of every table, without what a wake-up takes from the real clock."""
    tables = rows(conn, "SELECT recurring._owned_tables()::text")
    query = "SELECT jsonb_agg(to_jsonb(t) - 'ordinal' ORDER BY to_jsonb(t) - 'ordinal') FROM {} t"
    return {table: value(conn, query.format(table)) for (table,) in tables}


def test_every_way_leaves_the_same_rows(cluster, dbname, dsn):
    with psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute(RUNS)
        of_run = {column.name for column in conn.execute("TABLE recurring._runs").description}
    found = {}
    for way, call in WAYS.items():
        with (
            cluster.database(template=dbname) as copy,
            psycopg.connect(
                cluster.dsn(copy, "app"), autocommit=True, options="-c recurring.now=2027-01-04T01:00:05Z"
            ) as conn,
        ):
            for run_id, token, handler in rows(conn, "SELECT run_id, token, handler FROM recurring._runs ORDER BY 1"):
                is_sql_only = way == "_run_batch"
                conn.execute(WAYS["_finish"] if handler and is_sql_only else call, {"run_id": run_id, "token": token})
            found[way] = left_behind(conn)
    assert found["_complete_all"] == found["_finish"]
    assert found["_run_batch"] == found["_finish"]

    successes = [run for run in found["_finish"]["recurring._history"] if run["state"] == "succeeded"]
    never_set = {column for column in successes[0] if not any(run[column] for run in successes)}
    assert not never_set & of_run, "give the new column a value in RUNS"
