"""The plot of how long a job's runs took. Positions are percentages, from the left and from the top."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import median

from pg_recurring.web.database import Row

# Steps between grid lines, in seconds, that read well in their own unit.
STEPS = (
    *(ms / 1000 for ms in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(size * count for size in (1, 60) for count in (1, 2, 5, 10, 20, 30)),
    *(3600 * hours for hours in (1, 2, 4, 8, 12, 24)),
)
MOST_LINES = 4


@dataclass(frozen=True)
class Plot:
    points: list[tuple[float, float, Row]]
    lines: list[tuple[float, timedelta]]
    median: timedelta
    longest: timedelta


def plot(newest_first: Sequence[Row]) -> Plot | None:
    runs = [run for run in reversed(newest_first) if run["duration"] is not None]
    if not runs:
        return None
    seconds = [max(run["duration"].total_seconds(), 0) for run in runs]  # the clock may have been set back
    longest = max(seconds)
    step = next((step for step in STEPS if step * MOST_LINES >= longest), longest)
    steps = next(count for count in range(1, MOST_LINES + 1) if step * count >= longest)

    def y(value: float) -> float:
        return round(100 - 100 * value / (step * steps), 2)

    return Plot(
        [(round(100 * (n + 0.5) / len(runs), 2), y(seconds[n]), run) for n, run in enumerate(runs)],
        [(y(step * n), timedelta(seconds=step * n)) for n in range(steps + 1)],
        timedelta(seconds=median(seconds)),
        timedelta(seconds=longest),
    )
