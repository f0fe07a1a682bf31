"""The measure of one job with very many statements."""

from __future__ import annotations

from collections.abc import Iterator

from tests.bench import ours
from tests.bench.figures import Figure
from tests.bench.harness import Bench, expect, value, wait_until


def many_statements(bench: Bench) -> Iterator[Figure]:
    """A job of 110,000 short statements, for each statement, against 11,000"""
    few, many = bench.sized(11_000), bench.sized(11_000) * 10
    with bench.database() as database, bench.connect(database) as conn:
        for count in (few, many):
            conn.execute("SELECT recurring.schedule(%s, '@manual', repeat('SELECT 1;', %s))", [str(count), count])

        def time_of_each(count: int, *, by_work: bool) -> float:
            run_id = value(conn, "SELECT recurring.run_now(%s)", str(count))
            if by_work:
                conn.execute("CALL recurring.work()")
            column = "SELECT {} FROM recurring.runs WHERE run_id = %s"
            wait_until("the job", lambda: value(conn, column.format("finished_at"), run_id), timeout=300)
            expect("the run's state", value(conn, column.format("state"), run_id), "succeeded")
            return float(value(conn, column.format("duration"), run_id).total_seconds() / count)

        def figure(way: str, *, by_work: bool) -> Figure:
            of_few, of_many = (time_of_each(count, by_work=by_work) for count in (few, many))
            return Figure(f"Each of {many:,} statements of a job, {way}", of_many, f"of {few:,}", of_few, within=1.25)

        yield figure("work()", by_work=True)
        with ours.agent(conn, bench.dsn(database)):
            yield figure("one agent", by_work=False)
