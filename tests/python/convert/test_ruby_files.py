"""The files of que-scheduler, resque-scheduler and sidekiq-cron."""

import datetime
from decimal import Decimal

import pytest

from support import rows, value


def test_que_scheduler(command, fixtures, db):
    converted = command("convert", fixtures / "que_schedule.yml", "--time-zone", "Europe/Berlin")
    assert set(converted.apply(db).values()) == {"created"}
    query = "SELECT name, handler, args, queue, priority, missed FROM recurring.jobs WHERE sql IS NULL"
    assert sorted(rows(db, query)) == [
        ("CloseLedgerJob", "CloseLedgerJob", ["monthly"], "default", 100, "all"),
        ("ExpireCartsJob", "ExpireCartsJob", [], "default", 100, "latest"),
        ("PingJob", "PingJob", [None], "default", 100, "latest"),
        ("RefreshRatesJob", "RefreshRatesJob", [{"currency": "EUR"}], "default", 100, "latest"),
        ("morning_digest", "Mailers::DigestJob", ["Café", 12, {"short": True, "rate": 1.5}], "mail", 20, "latest"),
    ]
    query = """
        SELECT recurring.next_occurrence(schedule, '2027-07-03Z', time_zone) AT TIME ZONE 'UTC'
        FROM recurring.jobs WHERE name = %s
    """
    assert value(db, query, "morning_digest") == datetime.datetime(2027, 7, 5, 5, 15)
    assert value(db, query, "CloseLedgerJob") == datetime.datetime(2027, 8, 1, 4)
    assert set(converted.apply(db).values()) == {"unchanged"}


def test_resque_scheduler(command, fixtures, db):
    converted = command("convert", fixtures / "resque_schedule.yml", "--time-zone", "UTC", "--env", "production")
    assert converted.apply(db).keys() == {"sweep_uploads", "warm_cache", "SitemapJob"}
    query = """
        SELECT name, schedule, handler, queue, comment, round(extract(epoch FROM next_run_at - now()) / 60)
        FROM recurring.jobs WHERE start_at IS NOT NULL ORDER BY name
    """
    assert rows(db, query) == [
        ("sweep_uploads", "10 minutes", "SweepUploadsJob", "low", 'Removes "stale" uploads', 10),
        ("warm_cache", "90 minutes", "WarmCacheJob", "low", 'Removes "stale" uploads', 2),
    ]
    assert ':17: "seed_demo": left out: it runs only in staging, development' in converted.errors


def test_sidekiq_cron(command, fixtures):
    converted = command("convert", fixtures / "sidekiq_schedule.yml", "--time-zone", "UTC")
    assert converted.jobs == {
        "close_auctions": {
            "schedule": "30 17 * * mon-fri",
            "time_zone": "Europe/Paris",
            "missed": "skip",
            "handler": "CloseAuctionsJob",
            "queue": "critical",
            "args": [{"notify": False, "mode": "full"}],
        },
        "send_surveys": {
            "schedule": "0 9 * * 2",
            "time_zone": "UTC",
            "missed": "skip",
            "handler": "SendSurveysJob",
            "args": [],
            "paused": True,
        },
    }
    for said in ("no is false", "$SURVEY_CRON is not read", '"active_job" is not carried', '"sync_partners": left out'):
        assert said in converted.errors
        assert said in converted.path.read_text()


@pytest.mark.parametrize(
    "text",
    [
        "- name: tidy\n  klass: Tidy\n  cron: '0 1 * * *'\n",
        ":concurrency: 5\n:queues: [default]\n:scheduler:\n  :schedule:\n    tidy: {class: Tidy, cron: 0 1 * * *}\n",
        '{"tidy": {"class": "Tidy", "cron": "0 1 * * *"}}',
        "\ufeff---\r\n# Nächtlich\r\n\r\ntidy:\r\n  class: Tidy  # \r\n  cron: '0\t1 * * * '\r\n",
        "<%# a comment %>\n<% hour = 1 %>\ntidy:\n  class: Tidy\n  cron: <%= ENV['AT'] || '0 1 * * *' %>\n",
        "tidy: {class: Old, cron: '@daily'}\ntidy: {class: Tidy, cron: '0 1 * * *'}\n",
    ],
)
def test_layouts(convert, text):
    job = {"schedule": "0 1 * * *", "handler": "Tidy", "args": [], "time_zone": "UTC", "missed": "skip"}
    assert convert(text).jobs == {"tidy": job}


def test_sidekiqs_settings_for_an_environment_do_not_hide_its_schedule(convert):
    text = ":schedule:\n  tidy: {cron: '@daily'}\nproduction:\n  :concurrency: 10\n"
    assert list(convert(text, "--env", "production").jobs) == ["tidy"]


def test_unquoted_arguments_are_what_ruby_passed(convert):
    converted = convert("a:\n  cron: '@daily'\n  args: [no, 'no', On, 010, 1_000, 1e3, 1.10, 12:30, 2027-01-01]\n")
    assert converted.job["args"] == [False, "no", True, 8, 1000, "1e3", Decimal("1.10"), "12:30", "2027-01-01"]
    assert "12:30 stays text" in converted.errors


def test_names_and_queues_stay_as_written(convert):
    jobs = convert("no: {cron: '@daily', queue: off}\n007: {cron: '@daily', queue: 1.10, enabled: no}\n").jobs
    assert [(name, job["queue"], job.get("paused")) for name, job in jobs.items()] == [
        ("no", "off", None),
        ("007", "1.10", True),
    ]


ERB_BLOCKS = """\
always: {cron: '@daily', queue: <%= Rails.env %>}
<% if Rails.env.production? -%>
live: {cron: '@daily'}
<% else %>
rehearsal: {cron: '@daily'}
<% end %>
<% %w[eu us].each do |region| %>
sync_<%= region %>: {cron: '@daily'}
<% end %>
flagged:
  cron: '@daily'
  <% if Flags.on?(:full) %>
  args: full
  <% end %>
either:
  cron: <% if Flags.on?(:fast) %>"@hourly"<% else %>"@daily"<% end %>
<%= File.read("more.yml") %>
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_erb_blocks(convert, line_end):
    converted = convert(ERB_BLOCKS.replace("\n", line_end), "--env", "production")
    assert list(converted.jobs) == ["always", "live"]
    assert converted.jobs["always"]["queue"] == "production"
    for place in (':8: "sync_<%= ... %>"', ':10: "flagged"', ':15: "either"', ":17"):
        assert f"{place}: left out" in converted.errors


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("{class: A}", "no cron and no every"),
        ("just text", "not a mapping"),
        ("{cron: '61 * * * *'}", "not a valid minute"),
        ("{cron: '@daily', priority: high}", "priority"),
        ("{cron: '@daily', schedule_type: sometimes}", "schedule_type"),
        ("{cron: '@daily', queue: [a, b]}", "queue must be text"),
        ("{cron: '@daily', args: \"a\\0b\"}", "NUL"),
        (f"{{cron: '@daily', class: {'A' * 501}}}", "1 to 500"),
        ("{every: 0s}", "zero"),
        ("{every: [1h, {last_in: 2d}]}", "end_at"),
        ("{at: '2027-01-01'}", "single run"),
    ],
)
def test_one_bad_entry_is_named_and_the_rest_applies(convert, db, entry, reason):
    text = f"good: {{cron: '@daily'}}\nbad: {entry}\n"
    converted = convert(text)
    assert converted.apply(db) == {"good": "created"}
    assert ':2: "bad": left out' in converted.errors
    assert reason in converted.errors
    assert convert(text, "--strict").refused("1 job converted, 1 left out")


def test_what_the_file_leaves_open_must_be_given(convert):
    assert convert("a: {cron: '@daily'}", zone=None).refused('"a"', "--time-zone")
    assert convert("a: {cron: '@daily'}", zone="Mars/Olympus").refused("IANA")
    assert convert("production:\n  a: {cron: '@daily'}\n").refused("--env: production")
    assert convert("production:\n  a: {cron: '@daily'}\n", "--env", "prod").refused('no environment "prod"')
    assert convert("a: {cron: '@daily', rails_env: production}").refused("--env")
    assert len(convert("a: {cron: '0 1 * * * Asia/Tokyo'}\nb: {every: 5m}", zone=None).jobs) == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a:\n  cron: */5 * * * *\n", 'Quote it: "*/5 * * * *"'),
        ("adapter: postgresql\n", "--from"),
        ("<% if x %>\n" * 101, "nested more than 100"),
        ("# nothing yet\n", "no jobs"),
        ("a: {cron: '@reboot'}", "nothing could be converted"),
        (b"a: {cron: '@daily', args: caf\xe9}", "not UTF-8"),
        (
            "cron: &l0 [x]\n" + "".join(f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}, *l{n}]\n" for n in range(30)),
            "aliases expand",
        ),
    ],
)
def test_a_file_that_gives_no_jobs_prints_nothing(convert, text, said):
    assert convert(text).refused(said)


def test_text_stays_text_in_the_file_and_in_warnings(convert):
    name = r"a\nhandlers: {x: {command: [evil]}}\e[2J\u2028#"
    converted = convert(f'"{name}": {{cron: "@daily", "k\\njobs: 1": 1, description: "<b>\\r: #"}}\n')
    assert list(converted.jobs) == ["a\nhandlers: {x: {command: [evil]}}\x1b[2J\u2028#"]
    assert converted.job["comment"] == "<b>\r: #"
    assert converted.config.handlers == {}
    assert len(converted.errors.splitlines()) == 1
    assert "\x1b" not in converted.errors + converted.path.read_text()


def test_two_files_keep_every_job(command, tmp_path):
    for name, cron in (("a.yml", "@daily"), ("b.yml", "@hourly")):
        (tmp_path / name).write_text(f"tidy: {{cron: '{cron}'}}")
    converted = command("convert", tmp_path / "a.yml", tmp_path / "b.yml", "--time-zone", "UTC")
    assert {name: job["schedule"] for name, job in converted.jobs.items()} == {"tidy": "@daily", "tidy-2": "@hourly"}
    assert converted.jobs["tidy-2"]["handler"] == "tidy"
    assert converted.config.source == "a+b"


def test_cutting_over_leaves_disabled_jobs_paused(convert, db):
    converted = convert("a: {cron: '@daily'}\nb: {cron: '@daily', status: disabled}\n", "--paused")
    converted.apply(db)
    assert rows(db, "SELECT DISTINCT state FROM recurring.jobs") == [("paused",)]
    converted.path.write_text(converted.path.read_text().replace("\n  paused: true", "\n  paused: false"))
    converted.apply(db)
    assert rows(db, "SELECT name, state FROM recurring.jobs ORDER BY name") == [("a", "active"), ("b", "paused")]


def test_a_kind_by_its_short_name(convert):
    for kind in ("que", "resque", "Sidekiq", "que_scheduler"):
        assert convert("a: {cron: '@daily'}", "--from", kind).job["handler"] == "a"
    for kind in ("q", "", "celery"):
        assert convert("a: {cron: '@daily'}", "--from", kind).refused("is not one of que-scheduler")
