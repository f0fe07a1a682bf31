"""Agents with different versions of one source, as in a rolling deploy."""

import json
import signal

import psycopg
import pytest
from psycopg.types.json import Jsonb

from support import rows, value, wait_for

QUICK = ["--lease=1s"]
V1 = {"report": {"schedule": "0 3 * * *", "sql": "SELECT 1"}}
V2 = {"report": {"schedule": "0 4 * * *", "sql": "SELECT 1"}, "new": {"schedule": "0 5 * * *", "sql": "SELECT 2"}}


@pytest.fixture
def start(agents, tmp_path):
    def start(jobs, *options, **rest):
        file = tmp_path / f"shop{len(agents.started)}.json"
        file.write_text(json.dumps({"source": "shop", "jobs": jobs, **rest}))
        return agents.start("--config", file, *options)

    return start


def exported(db):
    return value(db, "SELECT recurring.export('shop')")


def two_more_check_ins(db):
    query = "SELECT bool_and(seen_at > %s) FROM recurring.agents WHERE alive"
    for _ in range(2):
        wait_for(lambda since=value(db, "SELECT clock_timestamp()"): value(db, query, since))  # noqa: B008


def test_the_log_warns_of_a_join_whose_schedules_never_meet(start):
    agent = start(V2 | {"join": {"after_all": ["report", "new"], "sql": "SELECT 3"}})
    agent.wait_for_log("applied the jobs")
    assert agent.log.count('warning the job "join" may never run: "new" and "report" have no occurrence in common') == 1


def test_an_old_agent_that_restarts_does_not_undo_the_deploy(start, db):
    start(V1).stop()
    start(V2, *QUICK)
    straggler = start(V1, *QUICK)
    assert exported(db) == V2
    assert "a newer version is in force" in straggler.log
    two_more_check_ins(db)
    straggler.stop()
    assert exported(db) == V2
    assert value(db, "SELECT count(*) FROM recurring.changes") == 3


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_after_a_rollback_the_older_jobs_come_back(start, db, ending):
    start(V1, *QUICK, calendars={"closed": ["2030-01-01"]})
    newer = start(V2, *QUICK, calendars={"closed": ["2030-01-02"]})
    assert exported(db) == V2
    getattr(newer, ending)()
    wait_for(lambda: exported(db) == V1)
    assert value(db, "SELECT dates::text FROM recurring.calendars") == "{2030-01-01}"
    versions = "SELECT version, in_force, due, cardinality(agents) FROM recurring.versions ORDER BY 1"
    assert rows(db, versions) == [(1, True, False, 1), (2, False, False, 0)]
    start(V2)
    assert exported(db) == V2


def test_an_explicit_apply_holds_until_the_agents_are_given_their_files_again(start, db):
    start(V1).stop()
    newer = start(V2, *QUICK)
    db.execute("SELECT recurring.apply('shop', %s)", [Jsonb(V1)])
    two_more_check_ins(db)
    start(V2).stop()
    assert exported(db) == V1
    newer.signal(signal.SIGHUP)
    newer.wait_for_log("reloaded")
    assert exported(db) == V2


def test_a_takeover_ends_only_the_pauses_that_the_newer_version_declared(start, db):
    job = {"schedule": "0 3 * * *", "sql": "SELECT 1", "paused": False}
    start({"by hand": job, "by file": job}, *QUICK, queues={"bulk": {"paused": False}})
    newer = start({"by hand": job, "by file": job | {"paused": True}}, *QUICK)
    db.execute("SELECT recurring.pause('by hand'), recurring.set_queue('bulk', paused => true)")
    two_more_check_ins(db)
    paused = "SELECT array_agg(name ORDER BY name) FROM recurring.jobs WHERE paused"
    assert value(db, paused) == ["by file", "by hand"]
    newer.stop()
    wait_for(lambda: value(db, paused) == ["by hand"])
    assert value(db, "SELECT paused FROM recurring.queues WHERE name = 'bulk'")


def test_a_restart_or_a_reload_ends_no_pause_and_a_new_version_does(start, db):
    def paused():
        return rows(db, "SELECT j.paused, q.paused FROM recurring.jobs j, recurring.queues q WHERE q.name = 'bulk'")

    job, queues = V1["report"] | {"paused": False}, {"bulk": {"paused": False, "max_running": 1}}
    agent = start({"report": job}, queues=queues)
    db.execute("SELECT recurring.pause('report'), recurring.set_queue('bulk', 1, paused => true)")
    agent.signal(signal.SIGHUP)
    agent.wait_for_log("reloaded")
    agent.stop()
    assert paused() == [(True, True)]
    start({"report": job}, queues=queues)
    assert paused() == [(True, True)]
    start({"report": job | {"sql": "SELECT 2"}}, queues=queues)
    assert paused() == [(False, False)]


def test_only_a_new_version_is_applied_with_its_paused_false(db):
    def keeps(paused):
        sources = Jsonb({"shop": {"jobs": {"report": V1["report"] | {"paused": paused}}}})
        return value(db, "SELECT keep_paused FROM recurring.offer('a', %s)", sources)

    assert [keeps(False), keeps(False), keeps(True), keeps(False)] == [[], ["report"], [], ["report"]]


def test_an_outage_is_no_rollback(agents, db, dsn, proxy, tmp_path):
    team = []
    for name, jobs in [("old", V1), ("new", V2)]:
        (tmp_path / name).write_text(json.dumps({"source": "shop", "jobs": jobs}))
        team.append(agents.start("--lease=4s", "--config", name, dsn=proxy.dsn(dsn)))
    proxy.hang()
    wait_for(lambda: not value(db, "SELECT count(*) FROM recurring.agents WHERE alive"))
    team[1].freeze()
    proxy.resume()
    wait_for(lambda: value(db, "SELECT count(*) FROM recurring.agents WHERE alive"))
    team[1].thaw()
    wait_for(lambda: value(db, "SELECT count(*) FROM recurring.agents WHERE alive") == 2)
    two_more_check_ins(db)
    assert value(db, "SELECT count(*) FROM recurring.changes") == 3


def offer(db, agent, jobs):
    """As an agent does at its start. Returns whether the jobs were applied."""
    with db.transaction():
        granted = rows(db, "SELECT * FROM recurring.offer(%s, %s)", agent, Jsonb({"shop": {"jobs": jobs}}))
        if granted:
            db.execute("SELECT recurring.apply('shop', %s)", [Jsonb(jobs)])
        db.execute("SELECT recurring.register(%s)", [agent])
    return bool(granted)


def due(db):
    return value(db, "SELECT agents FROM recurring.versions WHERE due")


def test_apply_then_roll_then_roll_back(db):
    assert offer(db, "a", V1)
    assert offer(db, "b", V1)
    db.execute("SELECT recurring.apply('shop', %s)", [Jsonb(V2)])
    assert not offer(db, "b", V1)
    assert due(db) is None
    assert offer(db, "canary", V2)
    db.execute("SELECT recurring.unregister('canary')")
    assert due(db) == ["a", "b"]
    assert rows(db, "SELECT source FROM recurring.offer('b')") == [("shop",)]
    assert rows(db, "SELECT source FROM recurring.offer('a')") == []


def test_an_agent_that_drops_a_source_no_longer_holds_its_version(db):
    offer(db, "old", V1)
    offer(db, "new", V2)
    db.execute("SELECT recurring.offer('new', '{}')")
    assert due(db) == ["old"]


def test_a_dry_run_overrules_nobody_and_old_versions_are_forgotten(db):
    offer(db, "first", V1)
    db.execute("SELECT recurring.apply('shop', %s, dry_run => true)", [Jsonb(V2)])
    assert rows(db, "SELECT version, in_force FROM recurring.versions") == [(1, True)]
    for number in range(60):
        offer(db, "next", {"report": {"sql": f"SELECT {number}", "schedule": "@daily"}})
    assert rows(db, "SELECT count(*), min(version) FROM recurring.versions") == [(51, 1)]


@pytest.mark.parametrize("sources", [[], {"shop": 1}, {"shop": {"jobs": []}}, {"shop": {"queues": 3}}])
def test_a_malformed_offer_is_refused(db, sources):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="object of objects"):
        db.execute("SELECT recurring.offer('a', %s)", [Jsonb(sources)])


def test_a_job_that_moves_between_files_stays_the_same_job(agents, db, tmp_path):
    def start(name, **sources):
        documents = [{"source": source, "jobs": jobs} for source, jobs in sources.items()]
        (tmp_path / name).write_text(json.dumps(documents))
        return agents.start(*QUICK, "--config", name)

    start("v1", shop=V1)
    db.execute("SELECT recurring.pause('report')")
    job, job_id = "SELECT job_id, paused, source FROM recurring.jobs", value(db, "SELECT job_id FROM recurring.jobs")
    newer = start("v2", billing=V1, shop={})
    assert rows(db, job) == [(job_id, True, "billing")]
    newer.stop()
    wait_for(lambda: rows(db, job) == [(job_id, True, "shop")])


def test_a_job_that_two_live_sources_declare_stays_while_either_does(db):
    def offer_of(source, jobs):
        with db.transaction():
            db.execute("SELECT recurring.offer(%s, %s)", [source, Jsonb({source: {"jobs": jobs}})])
            db.execute("SELECT recurring.register(%s)", [source])
            return rows(db, "SELECT * FROM recurring.apply(%s, %s)", source, Jsonb(jobs))

    for source, jobs in [("shop", V1), ("shop", {}), ("billing", V1), ("shop", V1)]:
        offer_of(source, jobs)
    assert offer_of("shop", {}) == [("report", "moved")]
    assert (value(db, "SELECT source FROM recurring.jobs"), due(db)) == ("billing", ["billing"])


def test_a_rollback_keeps_the_job_that_on_problem_names(start, db):
    start(V1).stop()
    start(V2).stop()
    db.execute("SELECT recurring.configure('on_problem', 'new')")
    assert "1 kept" in start(V1).log
    assert exported(db) == V2 | V1


def test_health_tells_of_a_takeover_that_is_refused(start, db):
    db.execute("SELECT recurring.schedule('outside', '@daily', 'SELECT 1')")
    old_jobs = {"report": {"after": "outside", "sql": "SELECT 1"}}
    start(old_jobs, *QUICK)
    newer = start(V2, *QUICK)
    db.execute("SELECT recurring.unschedule('outside')")
    newer.stop()
    problem = "SELECT detail FROM recurring.health WHERE problem = 'not_applied'"
    assert 'invalid after "outside"' in wait_for(lambda: value(db, problem))
    db.execute("SELECT recurring.schedule('outside', '@daily', 'SELECT 1')")
    wait_for(lambda: exported(db) == old_jobs)
    assert value(db, problem) is None


def test_health_tells_of_a_reload_that_is_refused(start, db, tmp_path):
    agent = start(V1)
    problem = "SELECT detail FROM recurring.health WHERE problem = 'not_applied'"
    for schedule, refused in [("0 99 * * *", True), ("@daily", False)]:
        jobs = {"report": {"schedule": schedule, "sql": "SELECT 1"}}
        (tmp_path / "shop0.json").write_text(json.dumps({"source": "shop", "jobs": jobs}))
        agent.signal(signal.SIGHUP)
        wait_for(lambda refused=refused: bool(value(db, problem)) == refused)
