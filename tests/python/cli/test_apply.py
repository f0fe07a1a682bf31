import pytest

from support import rows, value

FIRST = """
    source: shop
    calendars: {bank: [2027-01-01, 2027-12-25]}
    jobs:
      backup: {schedule: "0 3 * * *", handler: backup, grace: 10 minutes, args: [1]}
      kept: {schedule: "@daily", sql: SELECT 1, timeout: 2 hours}
      old: {schedule: "@hourly", sql: SELECT 2}
      script: {schedule: "@daily", sql: "SELECT 1;\\nSELECT 2;\\nSELECT 3;"}
"""
SECOND = """
    source: shop
    calendars: {bank: [2027-12-31, 2027-01-01]}
    jobs:
      backup: {schedule: "0 2 * * *", handler: backup, timeout: 2 hours, args: [true]}
      kept: {schedule: "@daily", sql: SELECT 1, timeout: 120 minutes}
      new: {after: kept, sql: SELECT 3}
      script: {schedule: "@daily", sql: "SELECT 1;\\nSELECT 22;\\nSELECT 3;"}
"""
DIFFERENCE = """\
~ calendar bank
    - 2027-12-25
    + 2027-12-31
~ backup
    schedule: "0 3 * * *" -> "0 2 * * *"
    args: [1] -> [true]
    grace: "10 minutes" -> (default)
    timeout: (default) -> "2 hours"
+ new  after: kept  sql: SELECT 3
- old  schedule: "@hourly"  sql: SELECT 2
~ script
    sql:
        SELECT 1;
      - SELECT 2;
      + SELECT 22;
        SELECT 3;

Jobs: 1 created, 2 updated, 1 removed, 1 unchanged. Calendars: 1 updated."""


def everything(db):
    return [
        rows(db, f"SELECT to_jsonb(row)::text FROM recurring.{view} AS row ORDER BY 1")
        for view in ("jobs", "calendars", "changes")
    ]


def test_the_difference_is_the_same_in_a_dry_run_which_changes_nothing(cli, write, db):
    cli("apply", write(FIRST))
    before = everything(db)
    assert cli("apply", write(SECOND), "--dry-run").stdout == f"{DIFFERENCE} Dry run: nothing was changed.\n"
    assert everything(db) == before
    assert cli("apply", write(SECOND)).stdout == f"{DIFFERENCE}\n"
    assert rows(db, "SELECT name FROM recurring.jobs ORDER BY 1") == [("backup",), ("kept",), ("new",), ("script",)]
    assert cli("apply", write(SECOND)).stdout == "Jobs: 4 unchanged. Calendars: 1 unchanged.\n"


def test_the_difference_as_json(cli, write):
    cli("apply", write(FIRST))
    found = {row["name"]: row for row in cli.json("apply", write(SECOND))}
    assert found["kept"] == {"kind": "job", "name": "kept", "action": "unchanged", "old": {}, "new": {}}
    assert found["old"]["old"] == {"schedule": "@hourly", "sql": "SELECT 2"}
    assert found["bank"]["new"] == {"dates": ["2027-12-31"]}


def test_a_mistake_in_the_last_file_undoes_calendars_and_earlier_files(cli, write, db):
    cli("apply", write(FIRST))
    before = everything(db)
    bad = write("source: b\njobs:\n  x: {schedule: 61 * * * *, sql: a}\n  y: {sql: a, timeout: long}", "bad.yml")
    said = cli("apply", write(SECOND), bad, code=1).stderr
    assert 'bad.yml:3: job "x"' in said
    assert 'bad.yml:4: job "y"' in said
    assert everything(db) == before


def test_zones_from_defaults_and_from_the_schedule(cli, write, db):
    file = write("""
        source: a
        defaults: {time_zone: Europe/Berlin, start_at: 2037-01-01 00:00}
        jobs:
          berlin: {schedule: 0 7 * * *, sql: SELECT 1}
          tokyo: {schedule: 0 7 * * * Asia/Tokyo, sql: SELECT 1}
    """)
    cli("apply", file)
    assert [(job["start_at"], job["next_run_at"]) for job in cli.json("jobs")] == [
        ("2036-12-31T23:00:00+00:00", "2037-01-01T06:00:00+00:00"),
        ("2036-12-31T15:00:00+00:00", "2036-12-31T22:00:00+00:00"),
    ]


def test_a_job_of_another_source_is_taken_only_with_adopt(cli, write, db):
    job_id = value(db, "SELECT recurring.schedule('mine', '@daily', 'SELECT 1')")
    file = write("source: a\njobs:\n  mine: {schedule: '@daily', sql: SELECT 1}")
    said = cli("apply", file, code=1).stderr
    assert "recurring.yml:3" in said
    assert "--adopt" in said
    cli("check", file, "--adopt")
    assert value(db, "SELECT source FROM recurring.jobs") is None
    assert "1 adopted" in cli("apply", file, "--adopt").stdout
    assert rows(db, "SELECT job_id, source FROM recurring.jobs") == [(job_id, "a")]


ODD_NAMES = ["no", "007", "a: b #c", " padded ", "two\nlines", "\x1b[31m", "é😀'\"", "<<", "é" * 500, "%s", "*", "~"]
ODD_SQL = ["SELECT 1;\n  SELECT 2;\n", "\n  SELECT 1  \n\n", "SELECT 1;\r\n\tSELECT '---';", "SELECT 1\n---\n# x"]
ODD_ARGS = [
    None,
    "null",
    '"null"',
    "[]",
    "{}",
    '{"day": "2027-01-01", "at": "12:30", "none": null, "1": 1, "<<": {"a": "no"}}',
    "[1.50, 0.1234567890123456789012345, 123456789012345678901234567890, 1e30, 1e-30, -0.0]",
    '"two\\nlines\\n"',
]


@pytest.fixture
def odd_jobs(db):
    db.execute("SELECT recurring.set_calendar('no', '{2027-01-01,2027-12-25}'), recurring.set_calendar('empty', '{}')")
    for number, name in enumerate(ODD_NAMES):
        db.execute(
            "SELECT recurring.schedule(%s, '~ 3 * * * Asia/Tokyo', %s, args => %s, comment => %s)",
            (name, ODD_SQL[number % len(ODD_SQL)], ODD_ARGS[number % len(ODD_ARGS)], name),
        )
    db.execute("""
        SELECT recurring.schedule('window', '{"time":["9:00"],  "dow": [1]}', handler => '1.0', time_zone => '+05:30',
                   start_at => '2037-10-25 00:30:00.123456Z', end_at => '2040-01-01Z', max_runs => 3, missed => 'skip',
                   grace => '1 day 0.5 seconds', overlap => 'allow', queue => 'null', priority => -1, max_attempts => 2,
                   retry_delay => '90 minutes', timeout => '1 month', rerun_lost => false, jitter => '7 seconds',
                   except_calendar => 'no', on_failure => '007', paused => true),
               recurring.schedule('tidy', '{"dow": [1], "repeat": {"from": "08:00", "every": "PT1H"}}', 'SELECT 1'),
               recurring.schedule('once', NULL, 'SELECT 1', transactional => false, comment => ''),
               recurring.schedule('interval', '90 minutes', 'VACUUM'),
               recurring.schedule('manual', '@manual', 'SELECT 1'),
               recurring.schedule('follower', sql => 'SELECT 1', after => 'no');
        UPDATE recurring.jobs SET source = 'a' WHERE name IN ('follower', '~');
        UPDATE recurring.jobs SET source = 'null' WHERE name IN ('no', 'window');
    """)


@pytest.mark.parametrize("form", [[], ["--json"], ["--source", "null"]], ids=["yaml", "json", "one source"])
def test_export_then_apply_changes_nothing(cli, db, odd_jobs, tmp_path, form, monkeypatch):
    before = everything(db)
    monkeypatch.setenv("PGOPTIONS", "-c DateStyle=German -c IntervalStyle=sql_standard -c TimeZone=Asia/Kathmandu")
    exported = cli("export", *form).stdout_bytes
    assert b"\x1b" not in exported
    (tmp_path / "out").write_bytes(exported)
    actions = [row["action"] for row in cli.json("apply", "out") if row["kind"] == "job"]
    assert actions == ["unchanged"] * (2 if "--source" in form else len(ODD_NAMES) + 6)
    assert everything(db) == before


def test_an_export_rebuilds_an_empty_database(cli, db, odd_jobs, tmp_path):
    exported = cli("export").stdout_bytes
    (tmp_path / "out").write_bytes(exported)
    assert b"    schedule:\n      dow: [1]\n" in exported
    db.execute("DROP EXTENSION pg_recurring; CREATE EXTENSION pg_recurring")
    cli("apply", "out")
    assert cli("export").stdout_bytes == exported


def test_a_document_with_no_source_removes_nothing(cli, write, db):
    db.execute("SELECT recurring.schedule('made in SQL', '@daily', 'SELECT 1')")
    cli("apply", write("{source: null, jobs: {new: {schedule: '@daily', sql: SELECT 1}}}"))
    assert rows(db, "SELECT name, source FROM recurring.jobs ORDER BY 1") == [("made in SQL", None), ("new", None)]


def test_export_of_nothing_applies_and_an_unknown_source_is_a_mistake(cli, write):
    assert "Nothing to apply" in cli("apply", write(cli("export").stdout)).stdout
    cli("apply", write(FIRST))
    assert "Your sources: shop" in cli("export", "--source", "shpo", code=1).stderr


def test_a_superuser_exports_only_its_own_jobs(cli, write, cluster, dbname, admin):
    cli("apply", write(FIRST))
    admin.execute("SELECT recurring.schedule('backup', '@weekly', 'SELECT 9')")
    exported = cli("export", "--dsn", cluster.dsn(dbname)).stdout
    assert exported.endswith('source: null\njobs:\n  backup:\n    schedule: "@weekly"\n    sql: SELECT 9\n')
