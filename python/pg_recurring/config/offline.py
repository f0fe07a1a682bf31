"""The few of the database's checks that can be made without one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pg_recurring.base.errors import Problem
from pg_recurring.base.options import names_under
from pg_recurring.config.model import Config

UNCHECKED = "schedules, time zones, times, intervals, limits, and names that the files do not define"


def offline_problems(config: Config) -> Iterator[Problem]:
    jobs = config.jobs or {}
    for name, job in jobs.items():
        given = {key for key, value in job.items() if value is not None}
        if {"sql", "handler"} <= given or not (given & {"sql", "handler"} or name in config.incomplete):
            yield config.problem(("jobs", name), f'job "{name}": give either sql or handler')
        if "schedule" in given and given & {"after", "after_all"}:
            yield config.problem(("jobs", name, "after"), f'job "{name}": give schedule or after, not both')
    if cycle := _cycle(jobs):
        message = f'job "{cycle[0]}": after makes a cycle: {" -> ".join(cycle)}'
        yield config.problem(("jobs", cycle[0], "after"), message)


def _cycle(jobs: Mapping[str, Mapping[str, Any]]) -> list[str]:
    try:
        TopologicalSorter({name: names_under(job, "after", "after_all") for name, job in jobs.items()}).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
