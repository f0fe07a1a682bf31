"""Health reads no more beside many healthy jobs, with their history and old skips, than beside a few."""

from support import rows, value


def add_jobs_and_run_them_late(db, first, last, day):
    db.execute(f"""
        SELECT count(recurring.schedule('job ' || n, '0 * * * *', 'SELECT 1', succeed_within => '1 hour'))
        FROM generate_series({first}, {last}) n;
        SET recurring.now = '2027-01-0{day} 00:00:30Z';
        SELECT recurring.tick();
        SELECT count(recurring.complete(run_id, token)) FROM recurring.claim('a', {last});
        SET recurring.now = '2027-01-0{day} 00:10Z'""")
    while not value(db, "SELECT recurring.tick() = 0 AND recurring.next_wake() > '0'"):
        pass
    db.execute("VACUUM")


def buffers(db):
    assert rows(db, "SELECT problem FROM recurring.health") == [("clock",)]
    plan = value(db, "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) TABLE recurring.health")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def test_health_reads_no_more_beside_more_jobs(db):
    db.execute("SELECT recurring.configure('test_clock', 'on'); SET recurring.now = '2027-01-01 00:00Z'")
    db.execute("SELECT recurring.register('a', alive_for => '1 year')")
    add_jobs_and_run_them_late(db, 1, 500, day=2)
    few = buffers(db)
    add_jobs_and_run_them_late(db, 501, 4000, day=3)
    assert buffers(db) < 1.5 * few
