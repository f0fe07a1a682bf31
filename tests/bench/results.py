"""A run's results: kept as JSON, and published in the docs."""

from __future__ import annotations

import json
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import psutil

from tests.bench import chart
from tests.bench.figures import HEADINGS, Figure
from tests.bench.harness import CRON_DATABASE, INSTALLED, Bench, value
from tests.bench.ours import LAST_RELEASE
from tools.cluster import SUPERUSER, run

MARKED = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- /figures -->)", re.DOTALL)
SETTINGS = (
    "fsync",
    "synchronous_commit",
    "shared_buffers",
    "max_worker_processes",
    "cron.max_running_jobs",
    "cron.log_run",
)
# The page's tables, and the measures in each. The last table has all the others.
TABLES = {
    "Speed": {"lateness", "burst", "work", "python", "async", "commands", "slow-disk", "slow-network"},
    "What it costs to run": {"storage", "memory", "running-costs", "all-databases"},
}
LAST_TABLE = "Single calls, and large installations"


@dataclass
class Results:
    date: str
    hardware: str
    versions: dict[str, str]
    settings: dict[str, str]
    is_whole: bool  # every measure, with its peers, at full size
    figures: dict[str, list[Figure]] = field(default_factory=dict)
    seconds_taken: dict[str, float] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    bars: dict[str, float] = field(default_factory=dict)

    @classmethod
    def begin(cls, bench: Bench, *, is_whole: bool) -> Results:
        with bench.connect(INSTALLED) as ours, bench.connect(CRON_DATABASE, SUPERUSER) as cron:
            versions = {
                "pg_recurring": value(ours, "SELECT recurring.version()"),
                "PostgreSQL": value(ours, "SHOW server_version").split()[0],
                "pg_cron": value(cron, "SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'"),
                "Python": platform.python_version(),
            }
            settings = {name: value(cron, f"SHOW {name}") for name in SETTINGS}
        if bench.with_peers:
            versions |= {
                name: version(name) for name in ("APScheduler", "SQLAlchemy", "pgqueuer", "procrastinate", "cronsim")
            }
        return cls(datetime.now(timezone.utc).date().isoformat(), _hardware(), versions, settings, is_whole)

    @classmethod
    def load(cls, path: Path) -> Results:
        results = cls(**(saved := json.loads(path.read_text())))
        results.figures = {name: [Figure(**each) for each in figures] for name, figures in saved["figures"].items()}
        return results

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    def markdown(self) -> str:
        return "\n".join(
            [
                "![A chart of the times for 5,000 jobs due at once](performance.svg)",
                "",
                *self._tables(),
                f"- Measured by `make bench` on {self.date}: {self.hardware}.",
                f"- Versions: {', '.join(f'{name} {number}' for name, number in self.versions.items())}.",
                f"- Settings: {', '.join(f'`{name} = {setting}`' for name, setting in self.settings.items())}.",
                "",
            ]
        )

    def _tables(self) -> Iterator[str]:
        others = set(self.figures).difference(*TABLES.values())
        for title, names in (TABLES | {LAST_TABLE: others}).items():
            figures = [each for name, measure in self.figures.items() if name in names for each in measure]
            # Targets and the last release are for those who change the code.
            cells = [figure.cells() for figure in figures if LAST_RELEASE not in figure.against]
            rows = [row[:4] for row in [HEADINGS, ["---"] * len(HEADINGS), *cells]]
            yield from [f"## {title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]

    def publish(self, page: Path) -> None:
        """Rewrites the marked part of the page, and draws the chart beside it."""
        if not self.is_whole or self.broken or not self.bars:
            raise ValueError("only a whole run can be published: every measure, with peers, at full size, none broken")
        text, marks = MARKED.subn(lambda _: self.markdown(), page.read_text(encoding="utf-8"))
        if marks != 1:
            raise ValueError(f"{page} needs one <!-- figures --> line, and <!-- /figures --> after it")
        page.write_text(text, encoding="utf-8")
        subtitle = "From the due instant to the last job's row. Shorter is better."
        page.with_suffix(".svg").write_text(
            chart.draw("5,000 SQL jobs due at once", subtitle, self.bars), encoding="utf-8"
        )


def _hardware() -> str:
    model = re.search(r"Model name: *(.+)", run("env", "LC_ALL=C", "lscpu")) if platform.system() == "Linux" else None
    cores = f"{os.cpu_count()} cores ({model[1] if model else platform.processor()}, {platform.machine()})"
    return f"{cores}, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}"
