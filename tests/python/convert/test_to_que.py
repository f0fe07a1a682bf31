"""--to que: the converted jobs feed a table shaped like Que's."""

import json
from datetime import datetime, timedelta
from uuid import UUID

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


WRAPPER = "ActiveJob::QueueAdapters::QueAdapter::JobWrapper"
ENQUEUED = "SELECT job_class, queue, priority, args FROM que_jobs ORDER BY id"


def run_all(conn, converted):
    """Gives the errors."""
    converted.apply(conn)
    conn.execute("SELECT recurring.run_now(name) FROM recurring.jobs ORDER BY name")
    conn.execute("CALL recurring.work()")
    return [error for (error,) in rows(conn, "SELECT error FROM recurring.runs WHERE state <> 'succeeded'")]


@pytest.fixture
def app(tmp_path):
    """Writes files of a Rails app around config/que_schedule.yml."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    "change",
    [
        pytest.param("DROP kwargs, DROP job_schema_version", id="1.0"),
        pytest.param("DROP kwargs, ALTER job_schema_version SET DEFAULT 1", id="1.3"),
    ],
)
def test_que_1(convert, que_db, change):
    que_db.execute(f"ALTER TABLE que_jobs {change}")
    converted = convert("A: {cron: '@yearly', args: {k: 1}}", "--to", "que", "--que-version", "1")
    assert "table of Que 1" in converted.path.read_text()
    assert run_all(que_db, converted) == []
    assert rows(que_db, ENQUEUED) == [("A", "default", 100, [{"k": 1}])]
    assert rows(que_db, "SELECT transactional FROM recurring.jobs") == [(True,)]


@pytest.mark.parametrize(("table", "converted_for"), [(1, 2), (2, 1)])
def test_the_wrong_version_says_which_is_right(convert, que_db, table, converted_for):
    if table == 1:
        que_db.execute("ALTER TABLE que_jobs DROP kwargs")
    (error,) = run_all(que_db, convert("A: {cron: '@yearly'}", "--to", "que", "--que-version", converted_for))
    assert f"convert again with --que-version {table}" in error
    assert rows(que_db, ENQUEUED) == []


def test_gemfile_lock_gives_the_version(convert, app):
    def converted(*options):
        return convert("A: {cron: '@daily'}", "--to", "que", *options, name="config/que_schedule.yml")

    app({"Gemfile": "", "Gemfile.lock": "GEM\n  specs:\n    que-web (2.0.0)\n      que (>= 2)\n    que (1.4.1)\n"})
    assert "table of Que 1" in converted().path.read_text()
    assert converted("--que-version", "2").refused("--que-version 1")
    app({"Gemfile.lock": "    que (0.14.3)\n"})
    assert converted().refused("Que 0")
    assert convert("A: {cron: '@daily'}", "--active-job").refused("--to que")


def as_time(text):
    return {"_aj_serialized": "ActiveJob::Serializers::TimeWithZoneSerializer", "value": text}


@pytest.mark.parametrize(
    ("scheduler", "kind", "zone", "first"),
    [
        ("7.0.1", "--active-job", "Europe/Berlin", "2027-07-01T03:00:00+02:00"),
        ("7.0.1", "--no-active-job", "Europe/Berlin", "2027-07-01T03:00:00+02:00"),
        ("6.0.1", "--active-job", "Europe/Berlin", as_time("2027-07-01T03:00:00+02:00")),
        ("6.0.1", "--no-active-job", "Europe/Berlin", "2027-07-01 03:00:00 +0200"),
        ("4.4.0", "--no-active-job", "America/St_Johns", "2027-07-01 03:00:00 -0230"),
        ("4.4.0", "--no-active-job", "UTC", "2027-07-01 03:00:00 UTC"),
    ],
)
def test_the_due_time_has_the_form_of_the_apps_que_scheduler(convert, que_db, app, scheduler, kind, zone, first):
    app({"Gemfile": "", "Gemfile.lock": f"    que (2.4.1)\n    que-scheduler ({scheduler})\n"})
    entry = "A: {cron: '0 3 * * *', schedule_type: every_event, queue: q, priority: 1}"
    work_at(que_db, "2027-06-30 12:00Z")
    convert(entry, "--to", "que", kind, "--strict", name="config/que_schedule.yml", zone=zone).apply(que_db)
    work_at(que_db, "2027-07-01 12:00Z")
    assert rows(que_db, "SELECT coalesce(args #> '{0,arguments}', args) FROM que_jobs") == [([first],)]


def test_without_gemfile_lock_only_que_1_tells_the_form_of_the_due_time(convert):
    entry = "A: {cron: '0 3 * * *', schedule_type: every_event, queue: q, priority: 1}"
    options = ("--to", "que", "--active-job", "--strict")
    assert "TimeWithZoneSerializer" in convert(entry, *options, "--que-version", "1").job["sql"]
    assert "que-scheduler 7" in convert(entry, *options).errors


def test_active_job_gets_the_row_that_its_adapter_writes(convert, que_db):
    """The expected row is the one that ActiveJob 6.1 writes for Que 1 and 2, but for the locale."""
    text = "A: {cron: '@yearly', queue: mail, priority: 3, args: [1, {a: [{b: 2}]}]}"
    assert run_all(que_db, convert(text, "--to", "que", "--active-job", "--strict")) == []
    ((*row, (job,)),) = rows(que_db, ENQUEUED)
    assert row == [WRAPPER, "mail", 3]
    assert UUID(job.pop("job_id"))
    assert datetime.strptime(job.pop("enqueued_at"), "%Y-%m-%dT%H:%M:%S%z").utcoffset() == timedelta()
    assert job == {
        "job_class": "A",
        "queue_name": "mail",
        "priority": 3,
        "arguments": [1, {"a": [{"b": 2, "_aj_symbol_keys": []}], "_aj_symbol_keys": []}],
        "provider_job_id": None,
        "executions": 0,
        "exception_executions": {},
        "locale": None,
        "timezone": None,
    }


SOURCE = {
    "app/jobs/application_job.rb": "class ApplicationJob < ActiveJob::Base\n  queue_with_priority 7\nend\n",
    "app/jobs/sync_job.rb": "class SyncJob < ApplicationJob\n  queue_as :low\nend\n",
    "app/jobs/billing/sync_job.rb": "module Billing\n  class SyncJob < Base\n    class Stop < StandardError; end\n"
    "    self.priority = 20 # soon\n  end\nend\n",
    "app/jobs/billing/base.rb": "class Billing::Base < ::Que::Job\n  self.queue = 'money'\n  self.priority = 5\nend\n",
    "app/models/base.rb": "class Base < ActiveRecord::Base\nend\n",
    "lib/odd_job.rb": "class OddJob < Que::Job\n  self.queue = -> { Tenant.queue }\nend\n",
    "lib/urgent.rb": "module Urgent\n  include Logged\n  def self.included(base)\n    base.priority = 1\n  end\nend\n",
    "lib/logged.rb": "module Logged\n  # queue_as :logs\n  def log(task) = task.priority = 1\nend\n",
    "lib/paging.rb": "module Paging\n  include Logged, Urgent\nend\n",
    "lib/pager_job.rb": "class PagerJob < Que::Job\n  include Paging\nend\n",
    "lib/plain_job.rb": "class PlainJob < Que::Job\n  include Logged\n  include SomeGem::Helpers\nend\n",
    "lib/short_job.rb": "class ShortJob < Que::Job; self.queue = 'short'; end\n",
    "lib/fussy_job.rb": "class FussyJob < Que::Job\n  if Rails.env.test?\n    self.queue = 'test'\n  end\nend\n",
    "lib/heir_job.rb": "class HeirJob < SomeGem::Job\nend\n",
    "lib/worker.rb": "class Worker\n  include Sidekiq::Worker\n  sidekiq_options retry: 3, queue: :default\nend\n",
}


def test_the_source_tells_the_kind_the_queue_and_the_priority(convert, que_db, app):
    app(SOURCE)
    text = "a: {cron: '@yearly', class: SyncJob}\nb: {cron: '@yearly', class: 'Billing::SyncJob'}\n"
    assert run_all(que_db, convert(text, "--to", "que", "--strict", name="config/que_schedule.yml")) == []
    assert [row[:3] for row in rows(que_db, ENQUEUED)] == [(WRAPPER, "default", 7), ("Billing::SyncJob", "money", 20)]


@pytest.mark.parametrize(
    ("name", "unseen"),
    [
        ("OddJob", "queue"),
        ("PagerJob", "priority"),
        ("ShortJob", "queue"),
        ("FussyJob", "queue"),
        ("HeirJob", "queue and priority"),
        ("GemJob", "queue and priority"),
    ],
)
def test_what_the_source_does_not_show_is_named_until_the_entry_gives_it(convert, app, name, unseen):
    def converted(keys):
        options = ("--to", "que", "--no-active-job", "--strict")
        return convert(f"{name}: {{cron: '@daily', {keys}}}", *options, name="config/que_schedule.yml")

    app(SOURCE)
    assert converted("").refused(f'"{name}"', f"its class's {unseen},")
    assert converted("queue: q, priority: 1").job


def test_a_class_of_unknown_kind_is_named(convert):
    text = "A: {cron: '@daily', queue: q, priority: 1}"
    assert convert(text, "--to", "que", "--strict").refused('"A"', "--active-job")


def test_what_the_source_settles_passes_strict(convert, app):
    app(SOURCE)
    assert convert("PlainJob: {cron: '@daily'}", "--to", "que", "--strict", name="config/que_schedule.yml").job
    assert convert("Worker: {cron: '@daily', queue: default}", "--strict", name="config/schedule.yml").job


def test_an_app_that_renames_its_queues_is_named(convert, app):
    def converted(line):
        app(SOURCE | {"config/environments/production.rb": line})
        return convert("SyncJob: {cron: '@daily'}", "--to", "que", "--strict", name="config/que_schedule.yml")

    assert converted('  # config.active_job.queue_name_prefix = "shop"').job
    assert converted('  config.active_job.queue_name_prefix = "shop"').refused("production.rb", "queue_name_prefix")


def test_the_audit_job_prunes_only_the_converted_jobs(convert, que_db):
    que_db.execute("SELECT recurring.schedule('other', '@manual', 'SELECT 1')")
    text = """
    audit: {cron: '@yearly', class: 'Que::Scheduler::Jobs::QueSchedulerAuditClearDownJob', args: {retain_row_count: 3}}
    "it's": {cron: '@yearly'}
    """
    convert(text, "--to", "que").apply(que_db)
    for name in [*["other"] * 5, *["it's"] * 5, "audit"]:
        que_db.execute("SELECT recurring.run_now(%s)", [name])
        que_db.execute("CALL recurring.work()")
    counted = "SELECT job, count(*) FROM recurring.runs WHERE state = 'succeeded' GROUP BY 1 ORDER BY 1"
    assert rows(que_db, counted) == [("audit", 1), ("it's", 3), ("other", 5)]
