"""A call does not read through the jobs, and a clean-up reads the same for each run however many there are."""

from support import value

CALLS = [
    "SELECT cron.schedule('probe', '@daily', 'SELECT 1')",
    "SELECT cron.schedule('probe', '@hourly', 'SELECT 2')",
    "SELECT cron.alter_job(1, active := false), cron.alter_job(1, active := true)",
    "SELECT cron.unschedule('probe'), cron.unschedule(cron.schedule('@daily', 'SELECT 1'))",
]


def read(db, what, query):
    """Unlike EXPLAIN's counts, these include a statement's triggers."""
    total = f"""SELECT sum(pg_stat_get_xact_{what}(oid)) FROM pg_class
                WHERE relnamespace = 'recurring'::regnamespace"""
    with db.transaction():
        before = value(db, total)
        db.execute(query)
        return value(db, total) - before


def test_calls(db, admin):
    admin.execute("ALTER TABLE recurring._jobs FORCE ROW LEVEL SECURITY")  # as for any role but the installer
    db.execute("SELECT cron.schedule('@daily', 'SELECT 1')")
    db.execute("SELECT count(cron.schedule('job ' || n, '@daily', 'SELECT 1')) FROM generate_series(1, 1000) n")
    assert [call for call in CALLS if read(db, "tuples_returned", call) > 200] == []


def test_a_clean_up(db):
    # The planner expects a single row from these conditions, and so chooses nested loops.
    clean_up = """DELETE FROM cron.job_run_details
                  WHERE end_time < now() AND lower(status) = 'succeeded' AND lower(command) = 'select 1'"""
    db.execute("SELECT cron.schedule('job', '0 0 29 2 *', 'SELECT 1'); UPDATE recurring.jobs SET overlap = 'allow'")
    each = []
    for runs in 200, 2000:
        db.execute("SELECT count(recurring.run_now('job')) FROM generate_series(1, %s)", [runs])
        db.execute("CALL recurring.work()")
        assert value(db, "SELECT count(*) FROM cron.job_run_details") == runs
        each.append(read(db, "blocks_fetched", clean_up) / runs)
        assert value(db, "SELECT count(*) FROM recurring.runs") == 1
    assert each[1] < 2 * each[0], each
