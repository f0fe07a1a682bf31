"""Timing statements from the client, with the round trip and the commit."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from statistics import median

from psycopg.rows import TupleRow

from tests.bench.harness import Connection

Probe = Callable[[], float]
"""Does something once, checks the result, and returns the seconds that it took."""

WARM_UP = 20  # psycopg prepares a statement after five calls, and PostgreSQL settles on a plan after five more
SAMPLES = 300


def timed(conn: Connection, query: str, *parameters: object) -> tuple[float, list[TupleRow]]:
    start = time.perf_counter()
    rows = conn.execute(query, parameters or None).fetchall()
    return time.perf_counter() - start, rows


def medians(probes: Sequence[Probe], samples: int = SAMPLES, warm_up: int = WARM_UP) -> list[float]:
    """The probes take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[probe() for probe in probes] for _ in range(warm_up + samples)]
    return [median(times) for times in zip(*rounds[warm_up:], strict=True)]


def versus(ours: Probe, peer: Probe | None, samples: int, warm_up: int = 0) -> tuple[float, float | None]:
    if peer is None:
        return medians([ours], samples, warm_up)[0], None
    our_time, peer_time = medians([ours, peer], samples, warm_up)
    return our_time, peer_time
