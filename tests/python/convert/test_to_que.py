"""--to que: the converted jobs feed a table shaped like Que's."""

import json

import pytest

from support import rows


@pytest.fixture
def que_db(db):
    db.execute("""
        CREATE TABLE que_jobs (
            id bigserial PRIMARY KEY,
            queue text NOT NULL DEFAULT 'default',
            priority smallint NOT NULL DEFAULT 100,
            run_at timestamptz NOT NULL DEFAULT now(),
            job_class text NOT NULL,
            args jsonb NOT NULL CHECK (jsonb_typeof(args) = 'array'),
            kwargs jsonb NOT NULL,
            data jsonb NOT NULL CHECK (jsonb_typeof(data) = 'object'),
            job_schema_version integer NOT NULL
        )
    """)
    db.execute("SELECT recurring.configure('test_clock', 'on')")
    return db


def work_at(conn, instant):
    conn.execute("SELECT set_config('recurring.now', %s, false)", [instant])
    conn.execute("CALL recurring.work()")
    assert rows(conn, "SELECT error FROM recurring.runs WHERE state <> 'succeeded'") == []


def test_rows_are_as_que_writes_them(command, fixtures, que_db):
    work_at(que_db, "2027-01-31 13:00Z")
    command("convert", fixtures / "que_schedule.yml", "--to", "que", "--time-zone", "Europe/Berlin").apply(que_db)
    work_at(que_db, "2027-02-01 12:00Z")
    assert sorted(rows(que_db, "SELECT job_class, queue, priority, args FROM que_jobs")) == [
        ("CloseLedgerJob", "default", 100, ["2027-02-01T06:00:00+01:00", "monthly"]),
        ("ExpireCartsJob", "default", 100, []),
        ("Mailers::DigestJob", "mail", 20, ["Café", 12, {"short": True, "rate": 1.5}]),
        ("PingJob", "default", 100, [None]),
        ("RefreshRatesJob", "default", 100, [{"currency": "EUR"}]),
    ]
    query = "SELECT DISTINCT kwargs, data, job_schema_version, run_at <= now() FROM que_jobs"
    assert rows(que_db, query) == [({}, {}, 2, True)]
    assert rows(que_db, "SELECT DISTINCT queue, priority FROM recurring.jobs") == [("default", 100)]


@pytest.mark.parametrize(
    ("zone", "offsets"),
    [
        ("UTC", ["Z", "Z"]),
        ("CET", ["+01:00", "+02:00"]),
        ("Europe/London", ["+00:00", "+01:00"]),
        ("America/St_Johns", ["-02:30", "-02:30"]),
        ("+05:30", ["+05:30", "+05:30"]),
    ],
)
def test_every_event_makes_up_for_each_occurrence(convert, que_db, zone, offsets):
    que_db.execute("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'ISO, DMY'")
    work_at(que_db, "2027-03-27 00:00Z")
    convert("Daily: {cron: '10 9 * * *', schedule_type: every_event}", "--to", "que", zone=zone).apply(que_db)
    work_at(que_db, "2027-03-29 00:00Z")
    assert rows(que_db, "SELECT args FROM que_jobs ORDER BY id") == [
        ([f"2027-03-{day}T09:10:00{offset}"],) for day, offset in zip((27, 28), offsets, strict=True)
    ]


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_text_stays_text_in_sql(convert, que_db, conforming):
    text = "x'); DROP TABLE que_jobs; -- \\' $$ %s \"\n"
    entry = {"cron": "@daily", "class": text, "queue": text, "args": [text, {text: "\\u0000"}]}
    que_db.execute(f"SET standard_conforming_strings = {conforming}")
    que_db.execute(convert(json.dumps({"job": entry}), "--to", "que").job["sql"])
    assert rows(que_db, "SELECT job_class, queue, args FROM que_jobs") == [(text, text, entry["args"])]


def test_refusals(convert):
    assert convert("0 1 * * * true\n", "--to", "que").refused("no Ruby classes")
    assert convert("A: {cron: '@daily', priority: 40000}", "--to", "que").refused("priority 40000")
    assert convert("A: {cron: '0 1 * * * UTC', schedule_type: every_event}", "--to", "que", zone=None).refused("zone")
