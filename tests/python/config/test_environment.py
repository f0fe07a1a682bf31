from decimal import Decimal

import pytest

from pg_recurring import ConfigError
from pg_recurring.config import load_configs


def variables(**suffixes):
    return {f"PG_RECURRING_SCHEDULE{suffix}": text for suffix, text in suffixes.items()}


def test_jobs_without_a_file(tmp_path):
    (tmp_path / "job.sql").write_bytes(b"\xef\xbb\xbfSELECT 1\r\n")
    (config,) = load_configs(
        [],
        variables(
            _0_CRON="*/5 * * * *",
            _0_HANDLER="sync",
            _0_ARGS='{"rate": 1.10}',
            _0_MAX_ATTEMPTS="3",
            _0_RERUN_LOST="no",
            _0_QUEUE="",
            _1_CRON="@daily",
            _1_HANDLER="sync",
            _2_CRON="@daily",
            _2_SQL_FILE=str(tmp_path / "job.sql"),
            _3_NAME="last",
            _3_AFTER="sync",
            _3_SQL="SELECT 2",
        ),
    )
    assert config.source == "env"
    first = {"schedule": "*/5 * * * *", "handler": "sync", "args": {"rate": Decimal("1.10")}}
    assert config.jobs == {
        "sync": first | {"max_attempts": 3, "rerun_lost": False},
        "sync-1": {"schedule": "@daily", "handler": "sync"},
        "schedule-2": {"schedule": "@daily", "sql": "SELECT 1"},
        "last": {"after": "sync", "sql": "SELECT 2"},
    }


def test_they_replace_the_jobs_of_the_file_and_keep_the_rest(load):
    config = load(
        """
        source: shop
        handlers: {sync: {command: [sync]}}
        defaults: {time_zone: Asia/Tokyo, handler: sync}
        jobs: {old: {schedule: "@daily"}}
        """,
        variables(_0_CRON="@hourly", _0_NAME="new"),
    )
    assert (config.source, list(config.handlers)) == ("shop", ["sync"])
    assert config.jobs == {"new": {"schedule": "@hourly", "default_time_zone": "Asia/Tokyo", "handler": "sync"}}


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"_1_CRON": "@daily"}, "SCHEDULE_1_*: half an entry: it has no action"),
        ({"_1_SQL": "SELECT 1"}, "SCHEDULE_1_*: half an entry: it has no schedule"),
        ({"_2_CRON": "@daily", "_2_SQL": "x"}, "SCHEDULE_2_*: there is no entry 1"),
        ({"_0_TIMEZONE": "UTC"}, "The nearest valid one is PG_RECURRING_SCHEDULE_0_TIME_ZONE"),
        ({"_CRON": "@daily"}, "SCHEDULE_CRON: unknown variable"),
        ({"_0_SQL_FILE": "job.sql"}, "PG_RECURRING_SCHEDULE_0_SQL is set too"),
        ({"_0_COMMENT_FILE": "absent.txt"}, "SCHEDULE_0_COMMENT_FILE: absent.txt: cannot read"),
        ({"_0_ARGS": "{a: 1}"}, "SCHEDULE_0_ARGS: args is not JSON"),
        ({"_0_ARGS": "NaN"}, "SCHEDULE_0_ARGS: args is not JSON"),
        ({"_0_PRIORITY": "high"}, "SCHEDULE_0_PRIORITY: priority must be a whole number"),
        ({"_0_COMMENT": "caf\udce9"}, "SCHEDULE_0_COMMENT: it is not UTF-8"),
        ({"_0_NAME": "a", "_1_NAME": "a", "_1_CRON": "@daily", "_1_SQL": "x"}, 'two entries are named "a"'),
    ],
)
def test_a_mistake_names_its_variable(more, words):
    with pytest.raises(ConfigError) as raised:
        load_configs([], variables(_0_CRON="@daily", _0_SQL="SELECT 1", **more))
    (problem,) = raised.value.problems
    assert words in f"{problem} {problem.hint}"
