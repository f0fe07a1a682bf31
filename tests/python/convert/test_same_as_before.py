"""A converted job does what it did before, or its entry is named in a warning and fails --strict."""

import pytest

from support import rows


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("que_schedule.yml", "", [None]),
        ("resque_schedule.yml", "", []),
        ("schedule.yml", "", []),
        ("resque_schedule.yml", "false", []),
        ("schedule.yml", '"[1, 2]"', [1, 2]),
        ("schedule.yml", '"42"', [42]),
        ("schedule.yml", '"[1, 2"', ["[1, 2"]),
        ("resque_schedule.yml", '"[1, 2]"', ["[1, 2]"]),
        ("que_schedule.yml", '"[1, 2]"', ["[1, 2]"]),
    ],
)
def test_each_tool_reads_args_in_its_own_way(convert, name, args, expected):
    assert convert(f"a:\n  cron: '@daily'\n  args: {args}\n", "--strict", name=name).job["args"] == expected


@pytest.mark.parametrize(
    ("name", "key", "options", "missed"),
    [
        ("que_schedule.yml", "", (), None),
        ("jobs.yml", "", ("--from", "que"), None),
        ("jobs.yml", "schedule_type: default", (), None),
        ("jobs.yml", "status: enabled", (), "skip"),
        ("resque_schedule.yml", "", (), "skip"),
    ],
)
def test_only_que_scheduler_makes_up_for_a_missed_run(convert, name, key, options, missed):
    assert convert(f"a:\n  cron: '@daily'\n  {key}\n", "--strict", *options, name=name).job.get("missed") == missed


def test_solid_queue(command, fixtures, db):
    options = ("--env", "production", "--time-zone", "Europe/Berlin", "--strict")
    command("convert", fixtures / "recurring.yml", *options).apply(db)
    query = "SELECT schedule, time_zone, handler, args, queue, priority, missed FROM recurring.jobs ORDER BY name"
    berlin, command_class = "Europe/Berlin", "SolidQueue::RecurringJob"
    assert rows(db, query) == [
        ("0 9 * * mon", "America/Chicago", "Mailers::DigestJob", [42, {"status": "weekly"}], "mail", 2, "skip"),
        ("0 4 * * *", berlin, "ExpireCartsJob", [], "default", 100, "skip"),
        ("12 * * * *", berlin, command_class, ["Receipts.sweep(pause: 0.3)"], "default", 100, "skip"),
    ]


def test_a_symbol_that_solid_queue_passed_is_named(convert):
    text = "a:\n  schedule: every hour\n  class: A\n  args:\n    - mode: :full\n"
    assert convert(text, "--strict").refused("a symbol")


@pytest.mark.parametrize(
    ("cron", "schedule"),
    [
        ("'<%= Random.rand(0..59) %> <%= rand(3...6) %> * * *'", "0~59 3~5 * * *"),
        ("<%= rand(30) %>,45 * * * *", "0~29,45 * * * *"),
        ("every day at 12 noon", "0 12 * * *"),
        ("every monday at 12 midnight", "0 0 * * mon"),
        ("0 9 * * mon%2", "0 9 * * mon%2"),
        ("every 7 minutes", "*/7 * * * *"),
    ],
)
def test_schedules_that_come_over_as_they_were(convert, cron, schedule):
    assert convert(f"a:\n  cron: {cron}\n", "--strict").job["schedule"] == schedule


@pytest.mark.parametrize(
    ("name", "entry", "said"),
    [
        ("schedule.yml", "cron: '0 9 * * tue%2'", ("et-orbi before 1.4", '"tue%2+1"')),
        ("schedule.yml", "cron: '0 9 * * mon%3+1'", ("fugit before 1.7", '"mon%3+2"')),
        ("schedule.yml", "cron: '0 9 * * fri-mon/2'", ("every day", '"fri,sun"')),
        ("schedule.yml", "cron: '*/<%= rand(1..5) %> * * * *'", ("left out", "computed by Ruby")),
        ("schedule.yml", "cron: '@daily', args: '<%= rand(5) %>'", ("left out", "computed by Ruby")),
        ("schedule.yml", "cron: '@daily', date_as_argument: true", ("not carried over",)),
        ("schedule.yml", "cron: '@daily', queue: default", ("one that the class sets would win",)),
        ("schedule.yml", "cron: '@daily', args: '{\"a\": 1}'", ("pairs",)),
        ("jobs.yml", "cron: '@daily', args: ~", ("[null]", "--from")),
    ],
)
def test_a_difference_is_named_and_fails_strict(convert, name, entry, said):
    assert convert(f"a: {{{entry}}}", "--strict", name=name).refused(':1: "a"', *said)


def test_an_entry_with_nothing_to_run_is_named_among_good_ones(convert):
    text = "a: {schedule: every hour}\nb: {schedule: every hour, class: B}"
    assert convert(text, "--strict", name="recurring.yml").refused(':1: "a"', "left out", "no class and no command")


@pytest.mark.parametrize(
    ("line", "tool"),
    [
        ("*/10 * * * * * ./poll", "supercronic"),
        ("*/10 * * * * * * ./poll", "supercronic"),
        ("0 0 1 1 * 2030 ./party", "supercronic"),
        ("0 30 9 * * MON-FRI ./poll", "supercronic"),
        ("30 4 * * 1 digest ?fill=2d", "graphile-worker"),
        ("30 4 * * 1 mail:digest {onboarding: false}", "graphile-worker"),
    ],
)
def test_another_tools_line_is_left_out(convert, line, tool):
    text = f"{line}\n0 1 * * * /bin/true\n"
    converted = convert(text, name="crontab")
    assert converted.job["schedule"] == "0 1 * * *"
    assert ":1: left out" in converted.errors
    assert convert(text, "--strict", name="crontab").refused(tool)


def test_a_bare_task_is_left_out_beside_others_of_its_tool(convert):
    text = "0 4 * * * cleanup\n0 5 * * * digest ?max=3\n"
    assert convert(text, name="crontab").refused(":1: left out", "graphile-worker")


@pytest.mark.parametrize("word", ["send_digest", "bin/send_digest"])
def test_a_bare_word_is_named_unless_it_is_a_program(convert, tmp_path, word):
    text = f"HOME={tmp_path}\nPATH=/bin:{tmp_path}/bin\n0 4 * * * {word}\n0 5 * * * mkdir {{a,b}}\n0 6 * * * 7z a x\n"
    assert convert(text, "--strict", name="crontab").refused(":3:", "graphile-worker")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "send_digest").touch(0o755)
    assert len(convert(text, "--strict", name="crontab").jobs) == 3


@pytest.mark.parametrize("variable", ["MAILTO=ops", "CRON_TZ=Asia/Tokyo", "RANDOM_DELAY=5"])
def test_a_variable_that_may_work_differently_fails_strict(convert, variable):
    text = f"{variable}\n0 1 * * * /bin/true\n"
    assert convert(text, "--strict", name="crontab").refused(":1:", variable.partition("=")[0])
