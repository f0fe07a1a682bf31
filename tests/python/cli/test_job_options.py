"""Each option of a job, changed in turn, through the file and through the command line."""

import pytest

from pg_recurring import Client
from pg_recurring.base.options import OPTIONS
from pg_recurring.config import dump, schema

BASE = {"schedule": "@daily", "sql": "SELECT 1"}
OF_KIND = {
    "text": "other",
    "schedule": "@hourly",
    "json": 7,
    "integer": 7,
    "interval": "7 minutes",
    "names": ["other", "third"],
    "instant": "2037-01-01",
}
SPECIAL = {"sql": "SELECT 2", "time_zone": "Asia/Tokyo", "rerun_lost": False, "transactional": False}
IN_PLACE_OF = {"handler": "sql", "after": "schedule", "after_all": "schedule"}


def changed(key):
    """The base job with another value for that option. A new option gets one from its kind."""
    option = OPTIONS[key]
    new = SPECIAL.get(key, option.choices[-1] if option.choices else OF_KIND.get(option.kind, True))
    return {name: value for name, value in BASE.items() if name != IN_PLACE_OF.get(key)} | {key: new}


def by_file(cli, write, job):
    cli("apply", write(dump({"source": "s", "jobs": {"a": job}})))


def by_command(cli, write, job):
    words = [job["schedule"]] if "schedule" in job else []
    for key, value in job.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif key != "schedule":
            words += [f"--{flag}={one}" for one in (value if isinstance(value, list) else [value])]
    cli("schedule", "a", *words)


@pytest.mark.parametrize("define", [by_file, by_command])
def test_each_option_takes_effect_and_is_shown_and_exported(cli, write, db, define):
    db.execute("SELECT recurring.set_calendar('other', '{}')")
    db.execute("SELECT recurring.schedule(name, '@manual', 'SELECT 1') FROM unnest('{other,third}'::text[]) name")
    client = Client(db)
    for key in OPTIONS:
        client.schedule("a", **BASE, paused=False)
        db.execute("UPDATE recurring.jobs SET source = 's' WHERE name = 'a'")
        before = getattr(client.job("a"), key)
        define(cli, write, changed(key))
        assert getattr(client.job("a"), key) != before, key
        if define is by_command:
            assert key in cli("show", "a").stdout.split(), key
        else:
            exported = cli("export", "--source", "s").stdout
            assert [one["action"] for one in cli.json("apply", write(exported)) if one["name"] == "a"] == ["unchanged"]


def test_the_stored_schema_is_current():
    assert schema.PATH.read_text() == schema.current_text(), "Run: python -m pg_recurring.config.schema"
