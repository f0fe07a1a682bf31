"""What the SQL lexer says of a text is compared with what the server does with it."""

from random import Random

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg import errors

from support import rows, value

TABLES = """
    CREATE TABLE t (a int PRIMARY KEY, "into" int, commit int);
    ALTER TABLE t CLUSTER ON t_pkey;
    CREATE INDEX i ON t (a);
    CREATE TABLE parted (a int PRIMARY KEY) PARTITION BY LIST (a);
    CREATE TABLE part PARTITION OF parted FOR VALUES IN (1);
    CREATE MATERIALIZED VIEW m AS SELECT 1 AS a;
    CREATE UNIQUE INDEX ON m (a);
    CREATE TYPE mood AS ENUM ();
"""


@pytest.fixture(scope="module")
def conn(cluster):
    with cluster.database(template="installed") as name, psycopg.connect(cluster.dsn(name), autocommit=True) as conn:
        conn.execute(TABLES)
        yield conn


def results(conn, sql):
    """The status and the rows of each statement that the server finds in the text."""
    with conn.transaction(force_rollback=True):
        cursor = conn.execute(sql)
        found = []
        while cursor.statusmessage:
            found.append((cursor.statusmessage, cursor.description and cursor.fetchall()))
            if not cursor.nextset():
                break
        return found


STATEMENTS = [
    "SELECT 1",
    "select ';', 'it''s; so', 'back\\'",
    "SELECT E'\\';', e'\\\\', E'a'';'",
    "SELECT E'a' -- goes on;\n '\\';', '\\'",
    "SELECT date'2027-01-01', name'\\'",
    'SELECT 1 AS ";", 2 AS "a"";--", 3 AS "\\"',
    "SELECT U&'\\003B;', B'01', 1.e1",
    "SELECT $$;'$$, $a$ $$; $b$ $a$, $é1$;$é$é1$, $$$$",
    "SELECT 1 AS a$b$, 2 AS é$$",
    "SELECT /* ; /* ' */ ; */ 2*/*/;*/3",
    "SELECT 1 -- ; ' /*\r, 2",
    "/*+ a hint; */ SELECT 'żółć;😀'",
    "CREATE OR REPLACE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1 end; SELECT CASE WHEN true THEN 1 END; END",
    "create or replace procedure p() begin /**/ atomic end",
    "CREATE OR REPLACE RULE r AS ON UPDATE TO t DO ALSO (NOTIFY a; NOTIFY b)",
    "SELECT begin atomic FROM (SELECT 1 AS begin) s",
]
SEPARATORS = [";", " ;\n", ";;", ";/* ; */;", "; -- nothing\r\n;"]


@given(st.lists(st.tuples(st.sampled_from(STATEMENTS), st.sampled_from(SEPARATORS))), st.sampled_from(STATEMENTS))
def test_statements_are_those_that_the_server_finds(conn, parts, last):
    sql = "".join(statement + separator for statement, separator in parts) + last
    found = value(conn, "SELECT recurring._statements(%s)", sql)
    assert found == [statement for statement, _ in parts] + [last]
    assert len(found) == len(results(conn, sql))


FRAGMENTS = ["'", "E'", "\\", '"', "$$", "$a$", "$", "a", "/*", "*/", "/", "--", "\n", " ", ";", "; SELECT ", ",", "é"]


def test_random_text_splits_as_in_the_server(conn):
    random = Random(1)
    compared = 0
    for _ in range(4000):
        opening, closing = random.choice([("'", "'"), ("E'", "'"), ("$$", "$$"), ("$a$", "$a$"), ("1 /*", "*/")])
        sql = f"SELECT {opening}{''.join(random.choices(FRAGMENTS, k=random.randrange(6)))}{closing}; SELECT 2"
        found = value(conn, "SELECT recurring._statements(%s)", sql)
        try:
            expected = results(conn, sql)
        except psycopg.Error:
            continue
        assert [results(conn, statement) for statement in found] == [[result] for result in expected], sql
        compared += 1
    assert compared > 1000


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("", []),
        (" ; -- a\n /* b */", []),
        ("  SELECT 1 ;\n", ["SELECT 1"]),
        ("SELECT 1 -- a;", ["SELECT 1 -- a;"]),
        ("SELECT 1; /* never closed; VACUUM", ["SELECT 1", "/* never closed; VACUUM"]),
        ("VACUUM; SELECT $a$;", ["VACUUM", "SELECT $a$;"]),
        ("VACUUM); SELECT $", ["VACUUM)", "SELECT $"]),
        ("PREPARE p AS SELECT $1, $2; EXECUTE p", ["PREPARE p AS SELECT $1, $2", "EXECUTE p"]),
    ],
)
def test_empty_and_broken_text(conn, sql, expected):
    assert value(conn, "SELECT recurring._statements(%s)", sql) == expected


def runs_in_a_transaction(conn, sql):
    try:
        with conn.transaction(force_rollback=True):
            conn.execute(sql)
    except (errors.ActiveSqlTransaction, errors.InvalidTransactionTermination):
        return False
    return True


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t VALUES (1); UPDATE t SET commit = 1",
        "SELECT 'VACUUM'; -- ; VACUUM",
        "/* first */ vacuum t",
        "SELECT 1; VACUUM (ANALYZE) t",
        "ANALYZE t",
        "CLUSTER",
        "SELECT 1; CLUSTER VERBOSE",
        "DELETE FROM t; CLUSTER t",
        "CLUSTER parted USING parted_pkey",
        "REINDEX TABLE parted; ANALYZE parted",
        "DELETE FROM t; REINDEX TABLE t",
        "DELETE FROM t; REINDEX (CONCURRENTLY false) TABLE t",
        "DELETE FROM t; REINDEX TABLE CONCURRENTLY t",
        "DELETE FROM t; REINDEX (VERBOSE, CONCURRENTLY) INDEX i",
        "DELETE FROM t; REINDEX (VERBOSE) SCHEMA public",
        "DELETE FROM t; REINDEX DATABASE postgres",
        "DELETE FROM t; REINDEX SYSTEM postgres",
        "CREATE INDEX ON t (a)",
        'CREATE INDEX "concurrently" ON t (a)',
        "CREATE UNIQUE INDEX /**/ CONCURRENTLY ON t (a)",
        "DROP INDEX i",
        "DROP INDEX CONCURRENTLY i",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY m",
        "ALTER TABLE parted DETACH PARTITION part",
        "ALTER TABLE IF EXISTS public.parted DETACH PARTITION public.part CONCURRENTLY",
        "ALTER TABLE t SET TABLESPACE pg_default",
        "ALTER TYPE mood ADD VALUE 'calm'",
        "CREATE DATABASE d",
        "DROP DATABASE d",
        "ALTER DATABASE postgres SET TABLESPACE pg_default",
        'ALTER DATABASE "postgres" WITH TABLESPACE = pg_default',
        "ALTER DATABASE postgres SET default_tablespace = ''",
        "CREATE TABLESPACE s LOCATION '/nowhere'",
        "DROP TABLESPACE s",
        "ALTER SYSTEM RESET work_mem",
        "CREATE SUBSCRIPTION s CONNECTION 'host=/nowhere' PUBLICATION p",
        "DISCARD ALL",
        "DISCARD TEMP",
        "COMMIT PREPARED 'x'",
        "ROLLBACK PREPARED 'x'",
        "LOCK t; NOTIFY a; CHECKPOINT",
        "DO $$ BEGIN COMMIT; END $$",
        "DO $$BEGIN IF true THEN rollback AND CHAIN; END IF; END$$",
        "DO LANGUAGE 'plpgsql' $x$BEGIN COMMIT; END$x$",
        "DO $x$ BEGIN FOR n IN 1..2 LOOP PERFORM $$'$$; COMMIT; END LOOP; END $x$ LANGUAGE plpgsql",
        "DO 'BEGIN PERFORM ''a''; COMMIT; END'",
        "DO 'BEGIN PERFORM ''; COMMIT;''; END'",
        "DO E'BEGIN -- it\\'s\\n\\tCOMMIT; END'",
        "DO E'BEGIN PERFORM \\'\\\\n; COMMIT;\\'; END'",
        "DO $$ BEGIN RAISE DEBUG '; COMMIT;'; /* ; COMMIT; */ END $$ -- ; COMMIT;",
        "DO $$ BEGIN CREATE TEMP TABLE x () ON COMMIT DROP; PERFORM 1 FROM t ORDER BY commit; END $$",
    ],
)
def test_transactional_is_what_the_server_allows(conn, sql):
    assert value(conn, "SELECT recurring._transactional(%s)", sql) == runs_in_a_transaction(conn, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN; SELECT 1; END",
        "START TRANSACTION",
        "INSERT INTO t VALUES (1); COMMIT",
        "ROLLBACK",
        "ABORT",
        "SAVEPOINT s",
        "RELEASE s",
        "PREPARE TRANSACTION 'x'",
        "CALL p()",
        "DROP SUBSCRIPTION s",
        "ALTER SUBSCRIPTION s REFRESH PUBLICATION",
        "ALTER SUBSCRIPTION s ADD PUBLICATION p",
        "ALTER SUBSCRIPTION s SET (failover = true)",
        "DO $$\nplpy.commit()\n$$ LANGUAGE plpython3u",
        "DO LANGUAGE plperl $$ spi_rollback(); $$",
    ],
)
def test_what_controls_transactions_or_may_do_so(conn, sql):
    assert value(conn, "SELECT recurring._transactional(%s)", sql) is False


def shape_in_the_server(conn, statement):
    for shape, code in [("rows", "OPEN c FOR EXECUTE {}"), ("plain", "EXECUTE {}")]:
        try:
            with conn.transaction(force_rollback=True):
                conn.execute(f"DO $do$ DECLARE c refcursor; BEGIN {code.format(f'$s${statement}$s$')}; END $do$")
            return shape
        except (errors.InvalidCursorDefinition, errors.FeatureNotSupported):
            pass
    return "into"


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 1",
        "-- why\nselect 'into', t.into, 1 AS into FROM t",
        "VALUES (1)",
        "TABLE t",
        "(SELECT 1) UNION (SELECT 2)",
        "SELECT 1 INTO x",
        "SELECT 1. INTO x",
        "SELECT t.* INTO TEMP x FROM t",
        "SELECT 1 insert INTO x",
        "(SELECT 1 INTO x) UNION (SELECT 2)",
        "INSERT INTO t VALUES (1)",
        "INSERT INTO t VALUES (1) RETURNING a",
        "INSERT INTO t SELECT 1 AS returning -- RETURNING",
        "UPDATE t SET a = 1 RETURNING *",
        "DELETE FROM t WHERE 'returning' = ''",
        "MERGE INTO t USING m ON true WHEN MATCHED THEN DELETE",
        "WITH w AS (INSERT INTO t VALUES (1) RETURNING a) SELECT * FROM w",
        "WITH w AS (DELETE FROM t RETURNING a) INSERT INTO t SELECT a FROM w",
        "WITH update AS (SELECT 1), values (a) AS NOT MATERIALIZED (SELECT 1) (SELECT 1)",
        "WITH w AS (SELECT 1) SELECT * INTO x FROM w",
        "WITH w AS (SELECT 1) DELETE FROM t RETURNING a",
        "WITH RECURSIVE w(n) AS (SELECT 1 UNION ALL SELECT n FROM w) SEARCH DEPTH FIRST BY n SET o"
        " CYCLE n SET c TO 'y' DEFAULT 'n' USING p SELECT n FROM w",
        "CREATE TABLE x AS SELECT 1",
        "NOTIFY a",
    ],
)
def test_shape_is_what_plpgsql_can_do(conn, statement):
    assert value(conn, "SELECT recurring._shape(%s)", statement) == shape_in_the_server(conn, statement)


def test_a_mebibyte(conn):
    sql = "SELECT 'é;" + "é" * 300_000 + "' /*" + "/**/" * 50_000 + "*/;" + "VACUUM t;" * 25_000
    query = "SELECT cardinality(recurring._statements(sql)), recurring._transactional(sql) FROM (VALUES (%s)) v (sql)"
    assert rows(conn, query, sql) == [(25_001, False)]
