"""The examples in docs/migrating.md and docs/ruby.md."""

import re
from datetime import date, timedelta
from pathlib import Path

from pg_recurring.config import load_configs
from support import rows, value

PAGE = "".join((Path(__file__).parents[3] / "docs" / page).read_text() for page in ("migrating.md", "ruby.md"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_crontab_example_is_what_convert_prints(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "web1")
    example = blocks("yaml")[0]
    (tmp_path / "example.yml").write_text(example)
    (shown,) = load_configs([tmp_path / "example.yml"], {})
    printed = convert(example.splitlines()[0].removeprefix("# from: "), zone="Europe/Berlin").config
    assert (shown.jobs, shown.handlers) == (printed.jobs, printed.handlers)


def test_a_handler_gets_what_the_ruby_recipe_reads(convert, run_each_job):
    converted = convert("a: {cron: '@daily', class: Ping, queue: urgent, priority: 3, args: [1]}", "--paused")
    variables = dict.fromkeys(re.findall(r'ENV\["(\w+)"\]', blocks("ruby")[0]))
    script = f"printenv {' '.join(variables)}; cat"
    converted.path.write_text(f"{converted.path.read_text()}handlers:\n  '*': {{command: [sh, -c, '{script}']}}\n")
    ((state, output),) = run_each_job(converted)
    assert (state, output.split()) == ("succeeded", ["Ping", "urgent", "3", "[1]"])


def test_the_tables_show_what_describe_says(db):
    tables = re.findall(r"^\| \w+ \| Schedule \| Description \|\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    examples = [line.split("|")[2:4] for table in tables for line in table.splitlines()]
    assert len(examples) == 9
    for schedule, description in examples:
        assert value(db, "SELECT recurring.describe(%s)", schedule.strip(" `")) == description.strip()


def test_the_days_that_other_tools_read_differently(db):
    """Celery's first Tuesday, copied and rewritten, and Kubernetes' odd days or Mondays."""
    query = "SELECT count(*) FROM recurring.occurrences(%s, '2026-12-31 23:00Z', 366) t WHERE t < '2028-01-01Z'"
    schedules = "0 9 1-7 * tue", "0 9 1-7 * tue&", "0 9 1-31/2 * mon"
    odd_or_monday = sum(
        day.day % 2 or day.weekday() == 0 for day in (date(2027, 1, 1) + timedelta(n) for n in range(365))
    )
    assert [value(db, query, schedule) for schedule in schedules] == [124, 12, odd_or_monday]


def test_the_ironworker_example(db):
    db.execute(blocks("sql")[-1])
    assert rows(db, "SELECT schedule, max_runs, priority FROM recurring.jobs") == [("3600 seconds", 100, 0)]
