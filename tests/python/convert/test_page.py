"""The examples in docs/migrating.md."""

import re
from pathlib import Path

from pg_recurring.config import load_configs
from support import rows

PAGE = (Path(__file__).parents[3] / "docs" / "migrating.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_crontab_example_is_what_convert_prints(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "web1")
    example = blocks("yaml")[0]
    (tmp_path / "example.yml").write_text(example)
    (shown,) = load_configs([tmp_path / "example.yml"], {})
    printed = convert(example.splitlines()[0].removeprefix("# from: "), zone="Europe/Berlin").config
    assert (shown.jobs, shown.handlers) == (printed.jobs, printed.handlers)


def test_the_ironworker_example(db):
    db.execute(blocks("sql")[0])
    assert rows(db, "SELECT schedule, max_runs, priority FROM recurring.jobs") == [("3600 seconds", 100, 0)]
