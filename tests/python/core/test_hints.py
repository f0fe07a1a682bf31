"""Each problem of health is caused, and then cured by doing just what its hint says."""

import re
import shlex
import subprocess
import sys

import pytest

from support import rows, value

STATEMENT = re.compile(r"\b(?:SELECT|UPDATE|DELETE) (?:'[^']*'|[^';])*;")
J = """$$it's; "j"$$"""
WORK = """
    DO $$ BEGIN LOOP
        PERFORM recurring.tick();
        PERFORM recurring.complete(run_id, token) FROM recurring.claim('a', 1000);
        EXIT WHEN NOT FOUND;
    END LOOP; END $$;"""
START = "SELECT recurring.tick(); SELECT recurring.claim('a', lease => '1 year');"
FAIL = "SELECT recurring.tick(); SELECT recurring.fail(run_id, token, 'no') FROM recurring.claim('a', 9);"
FAIL_J = f"""
    SELECT recurring.tick();
    SELECT CASE WHEN job = {J} THEN recurring.fail(run_id, token, 'no') ELSE recurring.complete(run_id, token) END
    FROM recurring.claim('a', 9);"""


def at(time):
    return f"SET recurring.now = '2027-01-04 {time}Z';"


def job(options="", schedule="'@hourly'", name=J):
    return f"SELECT recurring.schedule({name}, {schedule}, 'SELECT 1'{', ' * bool(options)}{options});"


def join(leader=J):
    return job(name="'other'") + job(f"after_all => ARRAY['other', {leader}]", "NULL", "'join'")


SKIP_J = f"SELECT recurring.pause({J});" + at("01:30") + f"SELECT recurring.resume({J});"
# The problem, and what causes it. Each statement in its hint must cure it.
WITH_STATEMENTS = {
    "paused_all": "SELECT recurring.pause_all();",
    "paused_all, until": "SELECT recurring.pause_all(until => '2028-01-01');",
    "paused_by_failure": job("pause_on_failure => true") + at("01:00") + FAIL,
    "failed": job() + at("01:00") + FAIL,
    "failed, several": job("missed => 'all'") + at("02:00") + FAIL + FAIL,
    "failed, handler": f"SELECT recurring.enqueue(handler => {J}) FROM generate_series(1, 2);" + FAIL,
    "failed, SQL": "SELECT recurring.enqueue('SELECT 1') FROM generate_series(1, 2);" + FAIL,
    "replaced": job("overlap => 'replace'")
    + "".join(
        at(f"0{hour}:00") + "SELECT recurring.tick(); SELECT recurring.tick();"
        "SELECT recurring.fail(run_id, token, 'stopped') FROM recurring._runs WHERE token IS NOT NULL;" + START
        for hour in range(1, 5)
    )
    + "SELECT recurring.release(run_id, token, false) FROM recurring._runs;",
    "stuck_join, failed": job() + join() + at("01:00") + FAIL_J,
    "stuck_join, failed and then run by hand": job() + join() + at("01:00") + FAIL_J + at("01:10")
    + f"SELECT recurring.run_now({J});" + WORK,
    "stuck_join, failed further up": job() + job(f"after => {J}", "NULL", "'step'") + join("'step'")
    + at("01:00") + FAIL_J,
    "stuck_join, cancelled": job() + join() + at("01:00")
    + f"SELECT recurring.tick(); SELECT recurring.cancel(run_id) FROM recurring.runs WHERE job = {J};" + WORK,
    "stuck_join, skipped": job() + join() + SKIP_J + WORK,
    "stuck_join, skipped further up": job() + job(f"after => {J}", "NULL", "'step'") + join("'step'") + SKIP_J + WORK,
    "stuck_join, skipped and pruned": job() + join() + SKIP_J + WORK
    + "".join(at(time) + f"SELECT recurring.run_now({J});" + WORK for time in ("01:40", "01:50"))
    + f"SELECT recurring.prune('0', jobs => ARRAY[{J}]);",
    "stuck_join, a step that was added later": job(name="'first'") + at("01:00") + WORK
    + job("after => 'first'", "NULL") + job("start_at => '2027-01-04 01:00Z'", name="'other'")
    + job(f"after_all => ARRAY['other', {J}]", "NULL", "'join'") + WORK,
    "stuck_join, not due": job(schedule="'10 * * * *'") + join() + at("01:00") + WORK,
    "stuck_join, not begun": job("start_at => '2027-02-01'") + join() + at("01:00") + WORK,
    "stuck_join, finished": job("max_runs => 1") + join() + at("01:00") + WORK + at("02:00") + WORK,
    "missed": job("missed => 'skip'") + at("01:30") + WORK,
    "overdue, full queue": "SELECT recurring.set_queue('default', 1), recurring.enqueue('SELECT 1');" + START + job()
    + at("01:00") + WORK + at("01:30"),
    "overdue, rate": "SELECT recurring.set_queue('default', max_rate => 1, per => '1 day');" + job()
    + at("01:00") + WORK + at("02:00") + WORK + at("02:30"),
    "overdue, backfill": "SELECT recurring.set_queue('default', 1), recurring.enqueue('SELECT 1');" + START
    + job(schedule="'@yearly'") + f"SELECT recurring.backfill({J}, '2025-01-01', '2027-01-02');" + WORK
    + "SET recurring.now = '2027-01-07 00:30Z';",
    "no_success": job("succeed_within => '1 hour'", "'@yearly'") + at("02:00"),
    "no_success, paused": job("succeed_within => '1 hour', paused => true, missed => 'all'") + at("02:00"),
    "blocked": job("max_attempts => 2, retry_delay => '1 day'") + at("01:00") + FAIL + at("02:10"),
    "paused_queue": f"SELECT recurring.set_queue({J}, paused => true);",
    "clock": "",
}  # fmt: skip
# The problem, its cause, words of its hint, and what those ask for.
IN_WORDS = {
    "tick_error": (
        job("time_zone => 'Europe/Berlin'") + "UPDATE recurring._definitions SET rule.timing.zone = 'Gone/Away';"
        + at("01:00") + WORK,
        "Change its schedule or time_zone",
        "UPDATE recurring.jobs SET time_zone = 'UTC';",
    ),
    "not_applied": ("SELECT recurring.offer_failed('a', 'no');", "reload it", "SELECT recurring.offer('a', '{}');"),
    "unserved": (
        "SELECT recurring.register('a', queues => '{other}', alive_for => '1 year');" + job(),
        'serving the queue "default"',
        "SELECT recurring.register('b', queues => '{default}');",
    ),
    "overdue": (job() + at("01:10"), "Check that an agent is running", WORK),
    "late_agent": ("SELECT recurring.register('b');" + at("00:35"), "Read its log", "SELECT recurring.register('b');"),
}  # fmt: skip
WITH_OWN_TESTS = {"no_access", "orphaned", "no_agent", "large_history"}


def as_app(admin, sql):
    admin.execute(f"SET ROLE app; {sql}; RESET ROLE")


def cause(admin, sql):
    as_app(admin, "SELECT recurring.configure('test_clock', 'on');" + at("00:30"))
    as_app(admin, "SELECT recurring.register('a', alive_for => '1 year');" + sql)


def hints(conn, case):
    return [hint for (hint,) in rows(conn, "SELECT hint FROM recurring.problems(%s)", case.split(",")[0])]


def pasted(conn, hint):
    """Runs each statement of a hint on its own, and undoes it once the caller has looked."""
    statements = STATEMENT.findall(hint)
    assert statements, hint
    for statement in statements:
        with conn.transaction(force_rollback=True):
            conn.execute(statement)
            yield statement


def test_no_problem_is_left_out(db):
    tested = {case.split(",")[0] for case in (*WITH_STATEMENTS, *IN_WORDS, *WITH_OWN_TESTS)}
    assert tested == set(value(db, "SELECT recurring._problem_names()"))


def test_a_statement_works_when_another_role_pastes_it(admin, subtests):
    for case, sql in WITH_STATEMENTS.items():
        with subtests.test(case), admin.transaction(force_rollback=True):
            cause(admin, sql)
            (hint,) = hints(admin, case)
            for statement in pasted(admin, hint):
                if case != "clock":
                    as_app(admin, WORK)
                assert hints(admin, case) == [], statement
                if case.startswith("stuck_join"):
                    assert value(admin, "SELECT last_state FROM recurring.jobs WHERE name = 'join'") == "succeeded"
                    assert rows(admin, "TABLE recurring.joins") == []


@pytest.mark.parametrize("case", IN_WORDS)
def test_advice_in_words_works(admin, case):
    sql, words, remedy = IN_WORDS[case]
    cause(admin, sql)
    (hint,) = hints(admin, case)
    assert words in hint
    as_app(admin, remedy)
    assert hints(admin, case) == []


def test_a_problem_names_its_queue_or_agent(admin):
    cause(admin, WITH_STATEMENTS["overdue, full queue"] + "SELECT recurring.set_queue('held', paused => true);")
    as_app(admin, "SELECT recurring.register('b');" + at("01:35"))
    assert rows(admin, "SELECT problem, queue, agent FROM recurring.health WHERE problem <> 'clock'") == [
        ("overdue", "default", None),
        ("paused_queue", "held", None),
        ("late_agent", None, "b"),
    ]


def test_the_row_for_the_rest_lists_them(admin):
    cause(admin, "".join(job(name=f"'{name}'") for name in "abc") + at("01:00") + FAIL)
    hint = value(admin, "SELECT hint FROM recurring.problems('failed', max_jobs => 1) WHERE job IS NULL")
    assert [row[2] for row in rows(admin, *STATEMENT.findall(hint))] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "runs",
    [
        job("missed => 'all', overlap => 'allow'", "'1 second'"),
        "SELECT recurring.enqueue('SELECT 1') FROM generate_series(1, 300);",
    ],
    ids=["of a job", "enqueued"],
)
def test_large_history(admin, runs):
    cause(admin, runs + at("00:35") + WORK + "UPDATE recurring.jobs SET paused = true;")
    large = "SELECT hint FROM recurring._find_large_history('app', 100000)"
    as_app(admin, "SET recurring.now = '2027-01-14'; SELECT recurring.prune()")
    for _ in pasted(admin, value(admin, large)):
        as_app(admin, "SELECT recurring.prune()")
        assert rows(admin, large) == []


@pytest.mark.parametrize(
    "loss",
    [
        "ALTER ROLE hinted RENAME TO renamed",
        "DROP OWNED BY hinted; DROP ROLE hinted",
        "DROP OWNED BY hinted; DROP ROLE hinted; CREATE ROLE hinted; GRANT team TO hinted",
    ],
)
def test_orphaned(admin, loss):
    with admin.transaction(force_rollback=True):
        admin.execute(f"""
            CREATE ROLE hinted; CREATE ROLE new_owner; CREATE ROLE team; GRANT team TO hinted, new_owner;
            SET ROLE app; SELECT recurring.grant_access('team');
            SET ROLE hinted; {job()} RESET ROLE; {loss}""")
        (hint,) = hints(admin, "orphaned")
        for statement in pasted(admin, hint):
            assert rows(admin, "SELECT FROM recurring.problems('orphaned') WHERE owner = 'hinted'") == [], statement


def test_no_access(admin):
    with admin.transaction(force_rollback=True):
        admin.execute(f"""
            CREATE ROLE "a watcher"; SET ROLE app; {job()} SELECT recurring.grant_access('a watcher');
            SET ROLE "a watcher" """)
        (hint,) = hints(admin, "no_access")
        admin.execute("SET ROLE app")
        for _ in pasted(admin, hint):
            admin.execute('SET ROLE "a watcher"')
            assert rows(admin, "SELECT problem FROM recurring.health") == [("no_agent",)]


def test_no_agent(db, dsn):
    db.execute(job())
    (hint,) = hints(db, "no_agent")
    program, *words = shlex.split(re.search(r'Start "(.*)" as the role app', hint)[1])
    assert program == "pg-recurring"
    subprocess.run([sys.executable, "-m", "pg_recurring", *words, "--once", "--dsn", dsn], check=True, timeout=60)
    assert hints(db, "no_agent") == []


def test_select_on_all_tables_is_enough_to_read_health(admin):
    with admin.transaction(force_rollback=True):
        admin.execute(f"""
            CREATE ROLE onlooker; SET ROLE app; {job()}
            GRANT USAGE ON SCHEMA recurring TO onlooker; GRANT SELECT ON ALL TABLES IN SCHEMA recurring TO onlooker;
            SET ROLE onlooker""")
        assert rows(admin, "SELECT problem, owner FROM recurring.health") == [("no_agent", "app")]
