from support import value


def test_mistakes_of_every_kind_come_at_once_and_nothing_changes(cli, write, db):
    file = write("""
        handlers:
          report: {python: "absent_module:daily"}
        source: a
        defaults:
          grace: soon
        calendars: {bank: [2027-01-01]}
        jobs:
          good: {schedule: "@daily", sql: SELECT 1, except_calendar: bank, grace: null}
          hour:
            grace: null
            sql: SELECT 1
            schedule: 0 25 * * *
          zone: {schedule: "@daily", handler: reprot, time_zone: Europe/Berln, grace: null}
          orphan: {after: nobody, sql: SELECT 1, grace: null}
          typo: {schedule: "@daily", slq: SELECT 1, grace: null}
          inherits: {schedule: "@daily", sql: SELECT 1}
    """)
    errors = cli.json("check", file, code=1)["errors"]
    expected = [
        (2, "No module named 'absent_module'"),
        (5, "grace"),
        (12, "25"),
        (13, 'Did you mean "report"?'),
        (13, "Did you mean Europe/Berlin?"),
        (14, "nobody"),
        (15, 'The nearest valid key is "sql"'),
    ]
    assert [error["line"] for error in errors] == [line for line, _ in expected]
    for error, (_, words) in zip(errors, expected, strict=True):
        assert words in f"{error['message']} {error['hint']}"
    assert 'error: recurring.yml:12: job "hour": ' in cli("check", file, code=1).stderr
    assert value(db, "SELECT (SELECT count(*) FROM recurring.jobs) + count(*) FROM recurring.calendars") == 0


def test_a_file_may_name_the_jobs_of_an_earlier_one(cli, write, db):
    first = write("{source: a, jobs: {extract: {schedule: '@daily', sql: SELECT 1}}}", "a.yml")
    second = write("{source: b, jobs: {load: {after: extract, sql: SELECT 1}}}", "b.yml")
    assert cli("check", first, second).stdout == "No errors: 2 jobs, 0 handlers, 0 calendars.\n"
    assert value(db, "SELECT count(*) FROM recurring.jobs") == 0


def test_without_a_database_it_does_what_it_can_and_says_what_is_left(offline, write):
    file = write("""
        source: a
        jobs:
          idle: {schedule: "@daily"}
          hen: {after: egg, sql: SELECT 1}
          egg: {after: hen, sql: SELECT 1, schedule: "@daily"}
    """)
    said = offline("check", file, code=1).stderr
    assert 'recurring.yml:3: job "idle": give either sql or handler' in said
    assert 'recurring.yml:5: job "egg": give schedule or after, not both' in said
    assert "after makes a cycle" in said
    assert "not checked: schedules, time zones" in said
    assert "cannot connect" in said


def test_a_named_database_that_is_out_of_reach_is_not_a_pass(offline, write):
    file = write("{source: a, jobs: {one: {schedule: nonsense, sql: SELECT 1}}}")
    assert "No errors in what was checked" in offline("check", file, code=3).stdout
    assert "(--offline)" in offline("check", file, "--offline").stderr


def test_a_read_only_database_does_not_hide_the_other_mistakes(cli, write, dsn):
    read_only = f"{dsn} options='-c default_transaction_read_only=on'"
    report = cli.json(
        "check", write("{source: a, jobs: {one: {sql: SELECT 1, qeue: slow}}}"), "--dsn", read_only, code=1
    )
    assert "qeue" in report["errors"][0]["message"]
    assert "read-only" in report["unchecked"][0]


def test_python_handlers_are_imported_from_beside_the_file(offline, write):
    write(
        "import os\nprint('noise')\nassert os.environ['MODE'] == 'x'\ndef daily(run): ...\nlimit = 5", "app/reports.py"
    )
    write("import os\nos._exit(9)", "app/dies.py")
    file = write(
        """
        handlers:
          good: {python: "reports:daily", env: &env {MODE: x}}
          dies: {python: "dies:daily", env: *env}
          absent: {python: "reports:weekly", env: *env}
          number: {python: "reports:limit", env: *env}
        """,
        "app/recurring.yml",
    )
    errors = offline.json("check", file, code=1)["errors"]
    assert [(error["line"], error["message"].split(": ", 2)[2]) for error in errors] == [
        (3, "importing it ended the process"),
        (4, "AttributeError: module 'reports' has no attribute 'weekly'"),
        (5, "it is not a function"),
    ]
    assert offline.json("check", file, "--no-handlers")["unchecked"] == ["handlers (--no-handlers)"]


def test_only_an_async_function_may_have_a_concurrency(offline, write):
    write(
        "from pg_recurring import App\ndef plain(): ...\nasync def waits(): ...\ntask = App('a').task(waits)",
        "hooks.py",
    )
    file = write(
        """
        handlers:
          alone: {python: "hooks:plain"}
          plain: {python: "hooks:plain", concurrency: 2}
          waits: {python: "hooks:waits", concurrency: 2}
          task: {python: "hooks:task", concurrency: 2}
        """
    )
    [error] = offline.json("check", file, code=1)["errors"]
    assert (error["line"], "only an `async def` function" in error["message"]) == (3, True)


def test_a_program_that_this_host_lacks_is_a_warning(offline, write, tmp_path):
    (tmp_path / write("#!/bin/sh", "app/run.sh")).chmod(0o755)
    file = write(
        """
        handlers:
          "*": {command: [./run.sh]}
          gone: {command: [./gone.sh]}
          lost: {command: [sh], cwd: nowhere}
        source: a
        jobs: {one: {handler: anything}}
        """,
        "app/recurring.yml",
    )
    assert [warning["line"] for warning in offline.json("check", file, "--offline")["warnings"]] == [3, 4]
