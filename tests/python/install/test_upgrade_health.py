"""What health and on_problem knew under 0.2.0 comes through the upgrade."""

from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows
from tests.python.install.releases import Released

FAIL = "SELECT recurring.fail(run_id, token, 'no') FROM recurring.claim('a', 9)"
REPORTS = "SELECT (args ->> 'appeared_count')::int FROM recurring.runs WHERE job = 'tell' ORDER BY run_id"


def test_failed_runs_keep_their_handler_and_a_lost_report_is_sent_again(empty):
    conn = empty().connect()
    database.install(conn, Released("0.2.0"))
    conn.execute(f"""
        SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2027-01-04 00:00Z';
        SELECT recurring.register('a', alive_for => '1 year'), recurring.schedule('tell', '@manual', 'SELECT 1');
        SELECT recurring.configure('on_problem', 'tell'), recurring.tick();
        SELECT recurring.complete(run_id, token) FROM recurring.claim('a');
        SELECT recurring.enqueue('SELECT 1'), recurring.enqueue(handler => 'h'), recurring.enqueue(handler => 'h');
        {FAIL}; SET recurring.now = '2027-01-04 00:02Z'; SELECT recurring.tick(); {FAIL}""")
    failed = "SELECT job, detail, run_id, run_count FROM recurring.problems('failed')"
    before = rows(conn, failed)
    assert [row[3] for row in before] == [2, 1, 1]

    database.upgrade(conn, Scripts())
    assert rows(conn, failed) == before
    conn.execute("SET recurring.now = '2027-01-04 00:20Z'; SELECT recurring.tick()")
    assert rows(conn, REPORTS) == [(1,), (2,), (2,)]
