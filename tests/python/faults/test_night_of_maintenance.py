"""examples/night_of_maintenance.sql on the test clock, with three workers and an outage in the middle of the night."""

from datetime import timedelta

import pytest

from faults.sessions import START
from tools.cluster import PROJECT

MIDNIGHT = START + timedelta(minutes=10)
STEP = timedelta(minutes=10)
MINUTES = {"load": 20, "by_product": 30, "by_region": 30, "report": 10, "reindex_sales": 60}


def at(hour, minute=0):
    return MIDNIGHT + timedelta(hours=hour, minutes=minute)


class Worker:
    """Holds one attempt at a time, and runs its statements once its job's time is up."""

    def __init__(self, session, name):
        self.session, self.name = session, name
        self.attempt = self.statements = self.ends_at = None
        self.started = []

    def finish(self, now):
        if self.attempt and now >= self.ends_at:
            self.session.begin()
            for statement in self.statements:
                self.session.rows(statement)
            self.session.end_sql(self.attempt.run_id, self.attempt.token)
            self.session.commit()
            self.attempt = None
        elif self.attempt:
            assert self.session.heartbeat(self.name, [self.attempt.token], "15 minutes") == []

    def take(self, now):
        self.session.tick(self.name)
        if not self.attempt and (claimed := self.session.claim(self.name, lease="15 minutes")):
            (self.attempt,) = claimed
            self.statements = self.session.begin_sql(self.attempt.run_id, self.attempt.token)
            self.started.append(f"{now:%H:%M} {self.attempt.job}")
            self.ends_at = now + timedelta(minutes=MINUTES.get(self.attempt.job, 20))

    def die(self):
        self.attempt = None
        self.session.conn.execute("DISCARD ALL")


BEFORE_THE_OUTAGE = ["01:00 analyze_sales", "01:00 load", "01:20 by_product", "01:20 by_region"]


@pytest.fixture
def night(scene, one):
    """Gives a function that runs the night, and says when each attempt started."""
    one.conn.execute(f"SET recurring.now = '{scene.now}'")
    one.conn.execute((PROJECT / "examples/night_of_maintenance.sql").read_text())
    for hour, product, region, amount in [(-30, "old", "west", 99), (-5, "tea", "north", 5), (-4, "jam", "north", 2)]:
        one.rows("INSERT INTO incoming VALUES (%s, %s, %s, %s)", at(hour), product, region, amount)
    workers = [Worker(scene.session(), f"worker {number}") for number in range(3)]

    def run(down_after, up_at):
        most_heavy = 0
        while scene.now < at(7):
            scene.now += STEP
            if down_after < scene.now < up_at:
                for worker in workers:
                    worker.die()
                continue
            for worker in workers:
                worker.finish(scene.now)
            for worker in workers:
                worker.take(scene.now)
            running = one.column("SELECT queue FROM recurring.runs WHERE state = 'running'")
            most_heavy = max(most_heavy, running.count("heavy"))
        assert most_heavy == 2
        return sorted(start for worker in workers for start in worker.started)

    return run


def test_the_lost_steps_run_again_within_the_window(night, one):
    started = night(down_after=at(1, 30), up_at=at(4, 30))
    assert started == [
        *BEFORE_THE_OUTAGE,
        *["04:30 by_product", "04:30 by_region"],
        *["05:00 reindex_sales", "05:00 report", "05:00 trim_sales"],
    ]
    assert one.rows("TABLE report") == [("tea", "north")]
    assert one.column("SELECT DISTINCT state FROM recurring.runs") == ["succeeded"]


def test_after_a_longer_outage_nothing_starts_until_someone_asks(night, one):
    assert night(down_after=at(1, 30), up_at=at(5, 10)) == BEFORE_THE_OUTAGE
    assert one.rows("SELECT job, reason FROM recurring.skips ORDER BY job") == [
        ("reindex_sales", "late"),
        ("trim_sales", "late"),
    ]
    failed = one.rows("SELECT job, run_id FROM recurring.runs WHERE state = 'failed' ORDER BY job")
    assert [run.job for run in failed] == ["by_product", "by_region"]

    for run in failed:
        one.retry(run.run_id)
    assert [attempt.job for attempt in one.work_off()][-1] == "report"
    assert one.rows("TABLE report") == [("tea", "north")]
