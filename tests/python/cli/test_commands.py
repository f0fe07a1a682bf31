import threading

import psycopg
import pytest

from support import rows, value, wait_for


@pytest.fixture
def worker(dsn):
    """Runs the next run that appears, from another thread."""

    def work():
        with psycopg.connect(dsn, autocommit=True) as conn:
            wait_for(lambda: value(conn, "SELECT count(*) FROM recurring.runs WHERE state = 'queued'"))
            conn.execute("CALL recurring.work()")

    threads = []

    def start():
        threads.append(threading.Thread(target=work))
        threads[-1].start()

    yield start
    for thread in threads:
        thread.join()


def test_schedule_passes_every_setting_and_reads_times_in_the_jobs_zone(cli, db):
    cli("schedule", "alert", "@manual", "SELECT 1")
    words = "--start-at 2037-01-01 --missed all --priority -5 --no-rerun-lost --timeout 90min --on-failure alert"
    result = cli("schedule", "report", "0 7 * * * Asia/Tokyo", "--handler", "r", "--args", "[1.10]", *words.split())
    assert result.stdout.startswith('Scheduled "report": ')
    assert result.stdout.endswith("Next run: Thu 2037-01-01 07:00 JST.\n")
    assert "note: " in result.stderr
    stored = """
        SELECT start_at = '2036-12-31 15:00Z', missed, priority, rerun_lost, timeout = '1:30', on_failure, args::text
        FROM recurring.jobs WHERE name = 'report'
    """
    assert rows(db, stored) == [(True, "all", -5, False, True, "alert", "[1.10]")]


def test_sql_comes_from_one_place(cli, write, db):
    cli("schedule", "a", "@daily", "--sql-file", write("SELECT 1;\nSELECT '%s';\n", "job.sql"))
    assert value(db, "SELECT sql FROM recurring.jobs") == "SELECT 1;\nSELECT '%s';\n"
    assert "once" in cli("schedule", "a", "@daily", "SELECT 1", "--sql-file", "job.sql", code=2).stderr


def test_unschedule_removes_all_or_none_in_any_order(cli, db):
    cli("schedule", "first", "@daily", "SELECT 1")
    cli("schedule", "second", "--after", "first", "--sql", "SELECT 1")
    assert 'no job named "third"' in cli("unschedule", "second", "third", code=1).stderr
    assert "second" in cli("unschedule", "first", code=1).stderr
    assert value(db, "SELECT count(*) FROM recurring.jobs") == 2
    assert cli.json("unschedule", "first", "second", "third", "--if-exists") == {"removed": ["first", "second"]}
    assert value(db, "SELECT count(*) FROM recurring.jobs") == 0


def test_pause_and_resume(cli, db, set_clock):
    set_clock("2027-01-01T00:30Z")
    cli("schedule", "a", "@hourly", "SELECT 1")
    cli("pause", "a")
    assert [job["name"] for job in cli.json("jobs", "--state", "paused")] == ["a"]
    set_clock("2027-01-01T05:30Z")
    cli("resume", "a", "--catch-up")
    cli("pause", "--all")
    assert value(db, "SELECT recurring.tick()") == 0
    cli("resume", "--all")
    db.execute("SELECT recurring.tick()")
    assert [run["scheduled_for"] for run in cli.json("runs")] == ["2027-01-01T05:00:00+00:00"]


def test_run_waits_and_its_exit_code_is_the_outcome(cli, db, worker):
    cli("schedule", "divide", "@manual", "SELECT 1 / recurring.args()::int")
    worker()
    assert "Run 1 succeeded" in cli("run", "divide", "--args", "1", "--wait").stderr
    worker()
    assert "division by zero" in cli("run", "divide", "--args", "0", "--wait", code=1).stderr
    assert "division by zero" in cli("show", "--run", 2).stdout
    assert [job["name"] for job in cli.json("jobs", "--failed")] == ["divide"]
    assert [problem["run_id"] for problem in cli.json("show", "divide")["problems"] if problem["run_id"]] == [2]
    assert "dismissed" in cli("cancel", 2).stdout
    assert cli.json("jobs", "--failed") == []
    retried = cli.json("retry", 2, "--wait-timeout", "0s", code=3)
    assert (retried["retry_of"], retried["state"]) == (2, "queued")


def test_enqueue_and_cancel(cli, db):
    words = ("enqueue", "--handler", "h", "--key", "k", "--run-at", "2037-07-01 09:00", "--time-zone", "Europe/Berlin")
    run = cli.json(*words)
    assert run["scheduled_for"] == "2037-07-01T07:00:00+00:00"
    assert cli.json(*words)["run_id"] == run["run_id"]
    assert "no run 99" in cli("cancel", run["run_id"], 99, code=1).stderr
    assert value(db, "SELECT state FROM recurring.runs") == "queued"
    assert "is cancelled" in cli("cancel", run["run_id"]).stdout

    done = cli.json("enqueue", "SELECT 1")["run_id"]
    db.execute("CALL recurring.work()")
    assert "has already succeeded" in cli("cancel", done, code=1).stderr


def test_backfill_takes_in_the_whole_of_its_last_day(cli, set_clock):
    set_clock("2027-02-01T00:00Z")
    cli("schedule", "a", "0 0,23 * * * America/New_York", "SELECT 1")
    assert "Would enqueue 4 runs" in cli("backfill", "a", "2027-01-10", "2027-01-11", "--dry-run").stdout
    assert cli.json("runs") == []
    assert cli.json("backfill", "a", "2027-01-10", "2027-01-11")["enqueued"] == 4
    found = cli.json("runs", "a", "--since", "2027-01-11", "--until", "2027-01-11")
    assert [run["scheduled_for"] for run in found] == ["2027-01-12T04:00:00+00:00", "2027-01-11T05:00:00+00:00"]


def test_next_of_a_schedule_of_a_job_and_of_all(cli, db, set_clock):
    preview = cli("next", "30 2 * * * europe/berlin", "--after", "2027-03-27", "-n", 2).stdout
    assert preview.splitlines()[1:] == ["  Sat 2027-03-27 02:30 CET", "  Sun 2027-03-28 03:00 CEST"]
    set_clock("2027-12-01T00:00Z")
    db.execute("SELECT recurring.set_calendar('bank', '{2027-12-31}')")
    cli("schedule", "payroll", "0 9 LW * *", "SELECT 1", "--except-calendar", "bank")
    assert cli.json("next", "--job", "payroll", "-n", 1)["occurrences"] == ["2027-12-30T09:00:00+00:00"]
    assert "--job" in cli("next", "payroll", code=1).stderr
    assert [row["job"] for row in cli.json("next", "-n", 2)] == ["payroll", "payroll"]


def test_pages_cover_every_row_once(cli, db, monkeypatch):
    monkeypatch.setattr("pg_recurring.cli.listing.BATCH", 40)
    db.execute("SELECT recurring.schedule('job-' || 1000 + n, '@daily', 'SELECT 1') FROM generate_series(1, 120) n")
    first, second = cli("jobs"), cli("jobs", "--page", 2)
    assert "--page 2" in first.stderr
    assert second.stderr == ""
    names = [line.split()[0] for page in (first, second) for line in page.stdout.splitlines()[1:]]
    assert names == [job["name"] for job in cli.json("jobs")] == [f"job-{n}" for n in range(1001, 1121)]
    assert len(cli.json("jobs", "B-110")) == 10
    db.execute("SELECT recurring.run_now(name) FROM recurring.jobs")
    assert [run["run_id"] for run in cli.json("runs", "--limit", 0)] == list(range(120, 0, -1))


def test_another_roles_job_is_reached_only_with_owner(cli, cluster, dbname, db):
    cli("schedule", "a", "@daily", "SELECT 1")
    as_superuser = ("--dsn", cluster.dsn(dbname))
    cli("pause", "a", *as_superuser, code=1)
    cli("pause", "a", "--owner", "app", *as_superuser)
    assert cli.json("show", "a", "--owner", "app", *as_superuser)["state"] == "paused"
    cli("schedule", "a", "@daily", "SELECT 2", *as_superuser)
    assert "OWNER" in cli("jobs", *as_superuser).stdout


def test_status_has_the_exit_codes_of_a_monitoring_plugin(cli, db, tmp_path):
    assert cli("status").stdout == "OK: no problems; 0 live agents\n"
    cli("schedule", "a", "@daily", "SELECT 1")
    said = cli("status", code=2).stdout
    assert said.startswith("ERROR: 1 error")
    assert "no_agent" in said
    assert "hint: " in said
    db.execute("SELECT recurring.register('agent')")
    assert cli.json("status", "--strict")["status"] == "ok"
    cli("pause", "--all")
    assert cli("status").stdout.startswith("WARNING: 1 warning; 1 live agent")
    cli("status", "--strict", code=1)
    assert cli("status", "--dsn", f"host={tmp_path}", code=3).stdout.startswith("UNKNOWN: ")


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["next", "0 25 * * *"], 1, "25"),
        (["next", "0", "3", "a.txt", "b.txt", "c.txt"], 2, "Quote the schedule"),
        (["next", "@daily", "--after", "someday"], 1, "someday"),
        (["next", "@daily", "--after", "2027-03-01\N{NO-BREAK SPACE}09:00"], 1, "no-break space"),
        (["next", "@daily", "-n", "9" * 30], 1, "out of range"),
        (["schedule", "a", "@daily"], 1, "handler"),
        (["schedule", "a", "@daily", "x", "--args", "{a}"], 2, "not JSON"),
        (["schedule", "a", "@daily", "x", "--args", '"\\u0000"'], 1, "Unicode"),
        (["schedule", "a", "@daily", "x", "--timeout", "30"], 1, "not a duration with a unit"),
        (["schedule", "caf\udce9", "@daily", "x"], 1, "UTF-8"),
        (["show", "absent"], 1, 'no job named "absent"'),
        (["runs", "absent"], 1, 'no job named "absent"'),
        (["run", "absent"], 1, "absent"),
        (["retry", "5"], 1, "5"),
        (["pause"], 2, "--all"),
        (["apply"], 2, "Name a FILE"),
        (["apply", "."], 1, "Is a directory"),
        (["jbos"], 2, "Did you mean jobs?"),
    ],
)
def test_a_mistake_gets_a_message(cli, words, code, said):
    assert said in cli(*words, code=code).stderr


def test_a_database_without_the_extension(cli, cluster):
    assert "pg-recurring install" in cli("jobs", "--dsn", cluster.dsn("postgres"), code=1).stderr


@pytest.mark.parametrize(
    "form",
    [
        "host={} password=open sesame",
        "host={} password=sesame",
        "postgresql://app:open%sesame@/shop?host={}",
        "postgresql://app:open@sesame@/shop?host={}",
        "postgresql://app:sesame/x@/shop?host={}",
        "postgres+psycopg://app:sesame@/shop?host={}",
    ],
)
def test_no_message_holds_the_password(offline, tmp_path, form):
    said = offline("jobs", "--dsn", form.format(tmp_path), code=1).stderr
    assert said.startswith("error: ")
    assert "sesame" not in said
