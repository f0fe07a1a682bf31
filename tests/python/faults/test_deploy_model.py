"""Random deploys, rollbacks and pauses between the runs of a changing pipeline, on the test clock.

A release is two files, applied together in either order. Four things must hold:

- No step succeeds twice for an occurrence.
- No run that a job is owed vanishes without a skip or a problem.
- A release that applied once applies again.
- An operator's pause survives, and a declared one goes with its release.
"""

import os
import random
from collections import Counter
from datetime import timedelta

import pytest

from pg_recurring.base.errors import ConfigError
from pg_recurring.config import Config
from pg_recurring.config.database import apply_configs

NAMES = ["a", "b", "c", "d", "e"]
SOURCES = ["one", "two"]
# For a longer search: DEPLOY_SEEDS=500 pytest ...
SEEDS = int(os.environ.get("DEPLOY_SEEDS", "20"))
STEPS = 45
ACCOUNTED = """
    SELECT 1 FROM recurring.runs WHERE scheduled_for = %s AND (job = %s OR job = ANY (%s) AND state = 'failed')
    UNION ALL
    SELECT 1 FROM recurring.skips WHERE %s BETWEEN first_occurrence AND last_occurrence AND job = ANY (%s)"""


def random_release(rng):
    """{name: (source, job)}. The names come in an order in which each follows only earlier ones."""
    release = {}
    for name in rng.sample(NAMES, rng.randint(3, 5)):
        job = {"sql": "SELECT 1", "missed": "all"}
        earlier = list(release)
        if not earlier or rng.random() < 0.1:
            job["schedule"] = "0 * * * *"
        elif len(earlier) > 1 and rng.random() < 0.3:
            job["after_all"] = rng.sample(earlier, 2)
        else:
            job["after"] = earlier[-1]
        if rng.random() < 0.15:
            job["paused"] = True
        release[name] = (rng.choice(SOURCES), job)
    return release


def leaders(job):
    return job.get("after_all") or ([job["after"]] if "after" in job else [])


class Model:
    def __init__(self, scene, db, rng, seen):
        self.scene, self.db, self.rng, self.seen = scene, db, rng, seen
        self.releases, self.release = [], {}
        self.attempts, self.paused_by_hand, self.ids = [], set(), {}
        self.owed = {}  # (step, occurrence): the jobs that have stood before the step since
        self.log = []

    def apply(self, release):
        configs = [
            Config(source=source, jobs={name: job for name, (its, job) in release.items() if its == source})
            for source in self.rng.sample(SOURCES, 2)
        ]
        self.db.rows("SELECT")  # sets the clock
        actions = [action for result in apply_configs(self.db.conn, configs) for _, action in result]
        self.seen.update(actions)
        self.seen["moved"] += any(release[name][0] != self.release[name][0] for name in release.keys() & self.release)
        self.owed = {(name, instant): jobs for (name, instant), jobs in self.owed.items() if name in release}
        self.release = release

    def ancestors(self, name):
        direct = leaders(self.release[name][1])
        return {*direct, *(further for one in direct for further in self.ancestors(one))}

    def is_on_its_way(self, name, unfinished):
        """An occurrence is on its way to a step from an unfinished run, through steps that have no run for it yet."""
        return any(
            unfinished[leader] if leader in unfinished else self.is_on_its_way(leader, unfinished)
            for leader in leaders(self.release[name][1])
        )

    # Steps

    def deploy(self):
        """A new release may be refused, if it drops the job that on_problem names."""
        release = random_release(self.rng)
        try:
            self.apply(release)
        except ConfigError as error:
            if not all("still names it" in problem.message for problem in error.problems):
                raise
        else:
            self.releases.append(release)

    def roll_back(self):
        self.apply(self.rng.choice(self.releases))

    def name_from_outside(self):
        self.db.configure("on_problem", self.rng.choice([*self.release, ""]))

    def pause_or_resume(self):
        name = self.rng.choice(list(self.release))
        if name not in self.paused_by_hand:
            self.db.pause(name)
            self.paused_by_hand.add(name)
        elif "paused" not in self.release[name][1]:
            self.db.resume(name)
            self.paused_by_hand.remove(name)

    def wait(self):
        """The whole case takes less than a day, so a job that comes back is always the same job."""
        self.scene.now += timedelta(minutes=self.rng.choice([2, 30]))
        self.db.tick()

    def claim(self):
        self.db.tick()
        self.attempts += self.db.claim("worker", self.rng.choice([1, 5]), lease="10 days")

    def finish(self):
        while self.attempts:
            attempt = self.attempts.pop()
            if self.rng.random() < 0.1:
                self.db.fail(attempt.run_id, attempt.token, "no")
            else:
                self.db.complete(attempt.run_id, attempt.token)

    def work(self):
        self.finish()
        self.claim()

    # What must hold

    def check(self):
        jobs = {job.name: job for job in self.db.rows("SELECT name, job_id, source, paused FROM recurring.jobs")}
        for name, (source, job) in self.release.items():
            assert jobs[name].job_id == self.ids.setdefault(name, jobs[name].job_id)
            assert jobs[name].source == source
            assert jobs[name].paused == (name in self.paused_by_hand or "paused" in job), name
        runs = self.db.rows("SELECT job, scheduled_for, finished_at FROM recurring.runs WHERE origin <> 'on_problem'")
        for instant in {run.scheduled_for for run in runs if not run.finished_at}:
            unfinished = {run.job: not run.finished_at for run in runs if run.scheduled_for == instant}
            for name in self.release:
                if self.is_on_its_way(name, unfinished):
                    self.owed.setdefault((name, instant), set())
        for (name, _), jobs_before in self.owed.items():
            jobs_before |= self.ancestors(name)

    def check_at_the_end(self):
        self.finish()
        self.db.rows("UPDATE recurring.jobs SET paused = false")
        for _ in range(len(NAMES) + 1):
            self.scene.now += timedelta(minutes=1)
            self.db.work_off()
        twice = """
            SELECT job, scheduled_for FROM recurring.runs WHERE state = 'succeeded' AND origin <> 'on_problem'
            GROUP BY 1, 2 HAVING count(*) > 1"""
        assert self.db.rows(twice) == []
        # A failure is a problem only while its job stands before the step. A skip stays on record.
        for (name, instant), jobs_before in self.owed.items():
            found = self.db.rows(ACCOUNTED, instant, name, list(self.ancestors(name)), instant, [name, *jobs_before])
            assert found, f"{name} has lost {instant}"
        self.seen["owed"] += len(self.owed)
        self.seen.update(self.db.column("SELECT reason FROM recurring.skips"))

    def play(self):
        while not self.releases:
            self.deploy()
        weights = {"deploy": 3, "roll_back": 5, "name_from_outside": 1, "pause_or_resume": 3, "wait": 8, "work": 10}
        for step in self.rng.choices(list(weights), list(weights.values()), k=STEPS):
            getattr(self, step)()
            self.log.append(f"{self.scene.now:%H:%M} {step} {self.release if step in ('deploy', 'roll_back') else ''}")
            self.check()
        self.check_at_the_end()


def test_deploys_and_rollbacks_lose_and_double_nothing(scene, one):
    seen = Counter()
    for seed in range(SEEDS):
        scene.clear()
        one.configure("on_problem", "")
        model = Model(scene, one, random.Random(seed), seen)
        try:
            model.play()
        except Exception as error:
            pytest.fail("\n".join([f"seed {seed}: {error!r}", *model.log]), pytrace=False)
    assert {"created", "updated", "removed", "kept", "moved", "changed", "owed"} <= (+seen).keys()
