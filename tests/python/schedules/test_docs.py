"""The examples of docs/schedules.md."""

import re
from pathlib import Path

from support import rows, value

PAGE = (Path(__file__).parents[3] / "docs" / "schedules.md").read_text()


def test_tables_show_what_describe_says(db):
    tables = re.findall(r"^\| Schedule \| Description \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    examples = [line.split("|")[1:3] for table in tables for line in table.splitlines()]
    assert len(examples) > 30
    for schedule, description in examples:
        assert value(db, "SELECT recurring.describe(%s)", schedule.strip(" `")) == description.strip()


def test_queries_give_what_is_shown(db):
    db.execute("SET TimeZone = 'UTC'")
    examples = re.findall(r"^(SELECT [^\n]*(?:\n    .*)*);\n((?:--  .*\n)+)", PAGE, re.MULTILINE)
    assert len(examples) == PAGE.count("\nSELECT ") > 0
    for query, shown in examples:
        found = [line for (line,) in rows(db, f"SELECT line::text FROM ({query}) AS result (line)")]
        assert found == [line.removeprefix("--  ") for line in shown.splitlines()]
