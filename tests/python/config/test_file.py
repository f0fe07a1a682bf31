import os
from decimal import Decimal
from pathlib import Path

import pytest

from pg_recurring import ConfigError
from pg_recurring.config import Handler, apply_configs, dump, load_configs

CLEAN = """\
source: café
jobs:
  résumé:
    schedule: {time: ["12:30"]}
    sql: "SELECT 1;\\nSELECT 2;\\n"
    comment: "no"
    rerun_lost: false
    priority: 5
"""
AS_TYPED = """\
# Our jobs
---
x-common: &common
    rerun_lost: no   # not twice
    priority: "5.0"

source: café

jobs:

    résumé:
        <<: *common
        schedule:
            time:
            - 12:30
        sql: |
            SELECT 1;
            SELECT 2;
        comment: no
---
"""


@pytest.mark.parametrize(
    "saved",
    [AS_TYPED.encode(), AS_TYPED.encode("utf-8-sig"), AS_TYPED.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["typed", "bom", "windows"],
)
def test_a_file_as_people_save_it_equals_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


def test_text_that_looks_like_a_number_stays_as_written(load):
    config = load("""
        handlers:
          007: {command: [sleep, 1.10, 010, true, null, ~], env: {A: 1.0, B: false, C: , D: $HOME}}
        source: 2027
        jobs:
          1.10: {handler: 007, comment: 1e3, args: {n: 1.10, day: 2027-01-01, none: null}}
    """)
    assert config.handlers["007"].command == ("sleep", "1.10", "010", "true", "null", "~")
    assert config.handlers["007"].env == {"A": "1.0", "B": "false", "C": "", "D": "$HOME"}
    assert config.source == "2027"
    args = {"n": Decimal("1.10"), "day": "2027-01-01", "none": None}
    assert config.jobs == {"1.10": {"handler": "007", "comment": "1e3", "args": args}}


def test_paths_are_relative_to_the_file_wherever_it_is_read_from(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    handlers = load("""
        handlers:
          here: {command: ./backup.sh, ok_exit: [0, 24], database: yes}
          below: {python: "reports:daily", cwd: app}
          home: {command: [ls], cwd: ~/work}
          bare: {command: [ls], cwd: ~}
    """).handlers
    assert handlers["here"] == Handler(("./backup.sh",), cwd=str(tmp_path), ok_exit=(0, 24), database=True)
    assert handlers["below"].import_path == (str(tmp_path / "app"), str(tmp_path), os.getcwd())
    assert handlers["home"].cwd == "/home/someone/work"
    assert handlers["bare"].cwd == "/home/someone"


def test_the_arguments_of_schedule_that_are_no_keys(mistakes):
    (_, name), (_, owner) = mistakes("""
        source: s
        jobs:
          a:
            name: a
            owner: app
            sql: SELECT 1
    """)
    assert "its key under" in name
    assert "the role that applies it" in owner


def test_every_mistake_is_reported_with_its_line(mistakes):
    found = mistakes("""
        handlers:
          a: {comand: [x]}
          b: {command: backup --full}
          c: {python: reports.daily, ok_exit: [300]}
        calendars:
          bank:
            - 2027-02-30
            - 01/02/2027
        jobs:
          one:
            shedule: "@daily"
            cron: "@daily"
            priority: high
            missed: never
            paused: maybe
            sql: [SELECT 1]
            sql: "SELECT '\\0'"
          two: SELECT 1
          three:
            schedule:
              dow: [1]
              repeat:
                until: "18:00"
          four: {sql: SELECT 1, 2}
        stray: {sql: SELECT 1}
    """)
    expected = [
        (2, 'unknown key "comand" | The nearest valid key is "command"'),
        (2, "give either command or python"),
        (3, "No shell splits it"),
        (4, "must be module:function"),
        (4, "from 0 to 255"),
        (7, "does not exist: 2027-02-30"),
        (8, "year-month-day"),
        (9, "needs a source"),
        (11, 'job "one": unknown key "shedule" | The nearest valid key is "schedule"'),
        (12, 'The nearest valid key is "schedule"'),
        (13, 'priority must be a whole number, not "high"'),
        (14, "latest, all, skip"),
        (15, "true or false"),
        (17, '"sql" is repeated: it is also on line 16'),
        (17, "NUL"),
        (18, 'job "two" must be a mapping'),
        (23, 'The nearest valid key is "till"'),
        (24, "quote a value that holds a comma"),
        (25, "indent it under  jobs:"),
    ]
    assert [line for line, _ in found] == [line for line, _ in expected]
    assert [(said, words) for (_, said), (_, words) in zip(found, expected, strict=True) if words not in said] == []


def test_only_an_explicit_empty_mapping_means_no_jobs(load, mistakes):
    assert load("").jobs is None
    assert load("handlers:\nsource: a").jobs is None
    assert load("source: a\njobs: {}").jobs == {}
    assert "write jobs: {}" in mistakes("source: a\njobs:\n")[0][1]


def test_only_an_explicit_null_means_no_source(load, mistakes):
    assert load("source: null\njobs: {}").source is None
    assert "needs a source" in mistakes("source:\njobs: {}")[0][1]


def test_a_schedule_that_was_left_blank_does_not_mean_now(mistakes):
    assert mistakes("source: a\njobs:\n  a:\n    schedule:\n    sql: SELECT 1") == [
        (4, 'job "a": schedule is empty | Give it a value, or leave the key out.')
    ]


def test_a_crontab_is_pointed_to_convert(mistakes):
    assert "pg-recurring convert" in mistakes("0 3 * * * backup\n")[0][1]


def test_what_a_job_says_wins_over_defaults(load):
    jobs = load("""
        source: a
        defaults: {time_zone: Europe/Berlin, handler: h, on_failure: alert, schedule: "@daily"}
        jobs:
          plain: {}
          zoned: {schedule: 0 7 * * mon Asia/Tokyo, on_failure: null}
          follower: {after: plain, sql: SELECT 1, time_zone: UTC}
          alert: {schedule: "@manual"}
    """).jobs
    zone = {"default_time_zone": "Europe/Berlin"}
    assert jobs == {
        "plain": {**zone, "handler": "h", "on_failure": "alert", "schedule": "@daily"},
        "zoned": {**zone, "schedule": "0 7 * * mon Asia/Tokyo", "handler": "h", "on_failure": None},
        "follower": {"after": "plain", "sql": "SELECT 1", "time_zone": "UTC", "on_failure": "alert"},
        "alert": {**zone, "schedule": "@manual", "handler": "h"},
    }


def test_a_default_zone_gives_way_to_the_one_in_a_schedule(load, db):
    schedules = {"bare": "0 0 7 * * mon-fri", "macro": "@daily UTC", "every": "@every 90s", "zoned": "0 7 * * * WET"}
    jobs = {name: {"schedule": schedule} for name, schedule in schedules.items()}
    config = load(dump({"source": "a", "defaults": {"time_zone": "Africa/Cairo", "sql": "x"}, "jobs": jobs}))
    apply_configs(db, [config])
    zones = dict(db.execute("SELECT name, time_zone FROM recurring.jobs").fetchall())
    assert zones == {"bare": "Africa/Cairo", "macro": "UTC", "every": "Africa/Cairo", "zoned": "WET"}


def test_documents_cannot_undo_each_other(mistakes):
    found = mistakes("""
        {source: a, jobs: {}, calendars: {bank: [2027-01-01], same: [2027-01-01]}, handlers: {h: {command: a}}}
        ---
        source: a
        jobs: {}
        calendars: {bank: [2027-01-02], same: [2027-1-1]}
        handlers: {h: {command: b}}
    """)
    assert [line for line, _ in found] == [3, 5, 6]
    assert 'the source "a" is also used at' in found[0][1]
    assert 'calendar "bank" has other dates' in found[1][1]
    assert 'handler "h" is defined differently' in found[2][1]


def test_the_default_file_is_named_by_the_environment(tmp_path):
    (tmp_path / "a.yml").write_text("source: a")
    environ = {"PG_RECURRING_CONFIG": str(tmp_path / "a.yml")}
    assert [config.source for config in load_configs([], environ)] == ["a"]
    assert load_configs([], {}) == []
    with pytest.raises(ConfigError, match=r"absent\.yml: cannot read the file: No such file"):
        load_configs([Path("absent.yml")], environ)
