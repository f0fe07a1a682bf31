"""Stored RRULE jobs, on the test clock."""

import psycopg
import pytest

from pg_recurring.config import apply_configs, load_configs
from schedules.asking import instants
from support import rows, value

FORTNIGHTLY = "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH"


@pytest.fixture(autouse=True)
def _test_clock(db):
    db.execute("SELECT recurring.configure('test_clock', 'on')")


def work_at(db, *moments):
    for moment in moments:
        db.execute("SELECT set_config('recurring.now', %s, false)", [f"2027-{moment}Z"])
        db.execute("CALL recurring.work()")


def define(db, rule, options=""):
    db.execute(f"SELECT recurring.schedule('job', %s, 'SELECT 1' {options and ', '}{options})", [rule])


def ran(db):
    return [f"{at:%m-%d %H:%M}" for at in instants(db, "SELECT scheduled_for FROM recurring.runs ORDER BY 1")]


def test_it_counts_from_its_creation_also_after_edits(db):
    work_at(db, "01-05 09:30:00.7")
    define(db, FORTNIGHTLY, "missed => 'all'")
    work_at(db, "01-13 12:00")
    define(db, FORTNIGHTLY, "missed => 'all', priority => 1")
    define(db, f"{FORTNIGHTLY}\nEXDATE:20270118T093000", "missed => 'all'")
    work_at(db, *["02-02 00:00"] * 2)
    assert ran(db) == ["01-07 09:30", "01-21 09:30", "02-01 09:30"]
    assert "from 2027-01-05" in value(db, "SELECT description FROM recurring.jobs")


def test_count_ends_the_job_and_holidays_are_not_made_up_for(db):
    work_at(db, "03-01 00:00")
    db.execute("SELECT recurring.set_calendar('closed', '{2027-03-27}')")
    options = "start_at => '2027-03-26 01:30Z', time_zone => 'Europe/Berlin', except_calendar => 'closed'"
    define(db, "FREQ=DAILY;COUNT=4", options)
    work_at(db, *(f"03-{day} 12:00" for day in range(25, 32)))
    assert ran(db) == ["03-26 01:30", "03-28 01:00", "03-29 00:30"]
    assert rows(db, "SELECT state, next_run_at FROM recurring.jobs") == [("finished", None)]
    assert rows(db, "SELECT problem FROM recurring.health WHERE job IS NOT NULL") == []


def test_an_old_dtstart_brings_no_past_runs_and_an_outage_only_the_latest(db):
    work_at(db, "01-01 00:00:03")
    define(db, "DTSTART;TZID=Asia/Kolkata:19700101T053000 FREQ=SECONDLY;INTERVAL=10;BYDAY=FR")
    work_at(db, "01-01 00:00:04", "12-01 00:00")
    assert ran(db) == ["11-26 18:29"]
    ((first, last),) = rows(db, "SELECT first_occurrence, last_occurrence FROM recurring.skips")
    assert (first.second, last.second) == (10, 40)


def test_a_rule_that_never_fires_from_its_start_is_not_stored(db):
    work_at(db, "01-05 00:00")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="never fires"):
        define(db, "FREQ=DAILY;INTERVAL=7;BYDAY=MO")
    assert rows(db, "SELECT name FROM recurring.jobs") == []


def test_a_backfill_stops_at_the_rules_start(db):
    work_at(db, "02-01 00:00")
    define(db, "DTSTART:20270118T090000 FREQ=WEEKLY")
    db.execute("SELECT recurring.backfill('job', '2027-01-01Z', '2027-02-01Z')")
    assert ran(db) == ["01-18 09:00", "01-25 09:00"]


def test_a_run_knows_the_occurrence_before_it(db):
    work_at(db, "01-01 00:00")
    define(db, f"DTSTART:20270104T090000 {FORTNIGHTLY}", "missed => 'all'")
    work_at(db, "01-19 00:00")
    before = instants(db, "SELECT recurring.previous_scheduled_for(run_id) FROM recurring.runs ORDER BY scheduled_for")
    assert [at and at.day for at in before] == [None, 4, 7]


def test_a_files_default_zone_yields_to_dtstarts(db, tmp_path):
    (tmp_path / "jobs.yml").write_text("""
        source: reminders
        defaults: {time_zone: Asia/Tokyo}
        jobs:
          own:
            sql: SELECT 1
            schedule: |
              DTSTART;TZID=Europe/Berlin:20270104T090000
              RRULE:FREQ=WEEKLY
          plain: {schedule: FREQ=WEEKLY, sql: SELECT 1}
    """)
    (config,) = load_configs([tmp_path / "jobs.yml"], {})
    apply_configs(db, [config])
    assert dict(rows(db, "SELECT name, time_zone FROM recurring.jobs")) == {
        "own": "Europe/Berlin",
        "plain": "Asia/Tokyo",
    }
    assert {action for _, action in apply_configs(db, [config])[0]} == {"unchanged"}
