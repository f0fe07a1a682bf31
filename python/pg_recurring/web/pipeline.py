"""The drawing of a pipeline: a box for each job, from left to right, with an arrow from each to those after it."""

from __future__ import annotations

from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

from pg_recurring.web.database import Row, Session

MAX_JOBS = 30
WIDTH, HEIGHT = 164, 48
COLUMN, ROW = WIDTH + 34, HEIGHT + 16

# A join is drawn as stuck for just as long as health says so.
JOBS = f"""
    SELECT job_id, name, array_remove(coalesce(after_all, ARRAY[after]), NULL) AS leaders,
           followers[:{MAX_JOBS}] AS followers, state = 'paused' AS paused,
           CASE WHEN after_all IS NULL THEN last_state
                WHEN EXISTS (SELECT FROM recurring.problems('stuck_join', j.name, owner => j.owner)) THEN 'stuck'
                WHEN EXISTS (SELECT FROM recurring.joins w WHERE w.job_id = j.job_id AND w.state = 'waiting')
                THEN 'waiting'
                ELSE last_state END AS state
    FROM recurring.jobs j WHERE name = ANY (%(names)s) AND owner = %(owner)s ORDER BY name
"""


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    job: Row


@dataclass(frozen=True)
class Pipeline:
    boxes: list[Box]
    arrows: list[str]
    """SVG paths."""
    width: float
    height: float
    is_partial: bool
    box_width = WIDTH
    box_height = HEIGHT


def draw(db: Session, job: Row) -> Pipeline | None:
    """None for a job that neither follows nor is followed."""
    jobs, is_partial = _connected(db, job)
    if len(jobs) < 2:
        return None
    leaders = {name: [leader for leader in one["leaders"] if leader in jobs] for name, one in jobs.items()}
    columns = _columns(leaders)
    tallest = max(map(len, columns))
    boxes: dict[str, Box] = {}
    for number, names in enumerate(columns):
        # Each job stands level with those before it, as far as possible, which keeps arrows from crossing.
        names.sort(key=lambda name: (fmean([boxes[leader].y for leader in leaders[name]] or [0]), name))
        for place, name in enumerate(names):
            boxes[name] = Box(number * COLUMN, (place + (tallest - len(names)) / 2) * ROW, jobs[name])
    arrows = [_arrow(boxes[leader], boxes[name], tallest * ROW - 6) for name in jobs for leader in leaders[name]]
    return Pipeline(list(boxes.values()), arrows, (len(columns) - 1) * COLUMN + WIDTH, tallest * ROW, is_partial)


def _connected(db: Session, job: Row) -> tuple[dict[str, Row], bool]:
    """The jobs that are linked to this one, the nearest first, and whether there are more than can be drawn."""
    jobs: dict[str, Row] = {}
    wanted = [job["name"]]
    while wanted and len(jobs) < MAX_JOBS:
        room = MAX_JOBS - len(jobs)
        found = db.rows(JOBS, names=wanted[:room], owner=job["owner"])
        jobs |= {one["name"]: one for one in found}
        linked = [*wanted[room:], *(name for one in found for name in one["leaders"] + one["followers"])]
        wanted = [name for name in dict.fromkeys(linked) if name not in jobs]
    return jobs, bool(wanted)


def _columns(leaders: dict[str, list[str]]) -> list[list[str]]:
    """Each job goes one column further than the furthest of those before it."""
    order = TopologicalSorter(leaders)
    order.prepare()
    columns = []
    while names := order.get_ready():
        columns.append(list(names))
        order.done(*names)
    return columns


def _arrow(source: Box, target: Box, bottom: float) -> str:
    """One that passes a column runs below all the boxes, where it cannot be hidden behind one."""
    x1, y1, x2, y2 = source.x + WIDTH, source.y + HEIGHT / 2, target.x, target.y + HEIGHT / 2
    gap = COLUMN - WIDTH
    path = f"M{x1:g} {y1:g}"
    if x2 - x1 > gap:
        path += f"{_curve(x1, y1, bottom)}H{x2 - gap:g}"
        y1 = bottom
    return f"{path}{_curve(x2 - gap, y1, y2)}m-6 -4l6 4l-6 4"


def _curve(x: float, from_y: float, to_y: float) -> str:
    """From one column to the next."""
    gap = COLUMN - WIDTH
    return f"C{x + gap / 2:g} {from_y:g} {x + gap / 4:g} {to_y:g} {x + gap - 4:g} {to_y:g}h4"
