"""One job's trouble stays its own: beside it, a job of every second goes on."""

import fcntl
import json
import signal

import psycopg
import pytest
from psycopg.types.json import Jsonb

from agents import Proxy, enqueue, finished, outcomes, pids_in, run_row, shell
from support import rows, value, wait_for

GATED = "echo $$ >> pids; while [ ! -e open ]; do sleep 0.02; done"
QUICK = {"quick": shell("true")}


def start_pulse(db):
    db.execute("SELECT recurring.schedule('pulse', '* * * * * *', 'SELECT 1')")


def pulse_goes_on(db):
    """Waits for two more runs, one second apart: none was skipped for a late tick."""
    query = """SELECT max(scheduled_for) - min(scheduled_for) = interval '1 second' FROM (
                   SELECT scheduled_for FROM recurring.runs WHERE job = 'pulse' AND state = 'succeeded'
                     AND scheduled_for > %s ORDER BY scheduled_for DESC LIMIT 2) latest"""
    since = value(db, "SELECT now()")
    wait_for(lambda: value(db, query, since), timeout=20)


def test_an_open_transaction_that_has_cancelled_running_handlers(agents, db, dsn, tmp_path):
    start_pulse(db)
    runs = [enqueue(db, handler="gated") for _ in range(3)]
    agent = agents.start(handlers={"gated": shell(GATED), **QUICK})
    pids_in(tmp_path / "pids", 3)
    with psycopg.connect(dsn) as other:
        other.execute("SELECT recurring.cancel(id) FROM unnest(%s::bigint[]) id", [runs])
        other.execute("SELECT FROM recurring._runs WHERE run_id = %s FOR UPDATE", [runs[0]])
        (tmp_path / "open").touch()
        agent.wait_for_log("cannot record")
        pulse_goes_on(db)
        assert finished(db, enqueue(db, handler="quick")).state == "succeeded"
    assert [finished(db, run).attempt for run in runs] == [1, 1, 1]


@pytest.mark.parametrize("moment", ["start", "reload"])
def test_an_apply_that_meets_an_open_transaction(agents, db, dsn, tmp_path, moment):
    """The pulse changes too. It comes first by name, so the apply has locked it by the time that it must wait."""

    def write(sql):
        jobs = {"pulse": {"schedule": "* * * * * *", "sql": sql}, "report": {"schedule": "@daily", "sql": sql}}
        (tmp_path / "shop.json").write_text(json.dumps({"source": "shop", "jobs": jobs}))
        return jobs

    def start():
        return agents.spawn("--config=shop.json", "--poll=500ms", handlers=QUICK)

    db.execute("SELECT recurring.apply('shop', %s)", [Jsonb(write("SELECT 1"))])
    if moment == "reload":
        agent = start()
        agent.wait_for_log("connected to")
    with psycopg.connect(dsn) as other:
        other.execute("SELECT recurring.pause('report')")
        changed = write("SELECT 2")
        if moment == "reload":
            agent.signal(signal.SIGHUP)
        else:
            agent = start()
        wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        run = enqueue(db, handler="quick")
        pulse_goes_on(db)
        assert finished(db, run).state == "succeeded"
        assert agent.log.count("cannot apply the jobs yet") == 1
        other.rollback()
    wait_for(lambda: value(db, "SELECT recurring.export('shop')") == changed, timeout=20)
    assert agent.stop() == 0


def test_with_once_the_work_is_done_and_the_exit_status_tells_of_it(agents, db, dsn, tmp_path):
    db.execute("""SELECT recurring.apply('shop', '{"report": {"schedule": "@daily", "sql": "SELECT"}}')""")
    (tmp_path / "shop.yml").write_text("{source: shop, jobs: {}}")
    run = enqueue(db, "SELECT")
    with psycopg.connect(dsn) as other:
        other.execute("SELECT recurring.pause('report')")
        agent = agents.spawn("--once", "--config=shop.yml")
        assert (agent.wait(), run_row(db, run).state) == (1, "succeeded")
    assert "could not be applied" in agent.log
    assert value(db, "SELECT state FROM recurring.agents") == "stopped"


@pytest.mark.parametrize(("encoding", "byte"), [("SQL_ASCII", "e9"), ("WIN1252", "81")])
def test_a_byte_that_does_not_convert(agents, cluster, encoding, byte):
    name = f"odd_{encoding.lower()}"
    cluster.psql(f"CREATE DATABASE {name} OWNER app ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    dsn, odd = cluster.dsn(name, "app"), f"E'caf\\x{byte}'"
    with psycopg.connect(dsn, autocommit=True, client_encoding="UTF8") as db:
        db.execute("CREATE EXTENSION pg_recurring; SET client_min_messages = warning")
        start_pulse(db)
        db.execute(f"SELECT recurring.schedule({odd}, '1 hour', 'SELECT 1', queue => {odd})")
        db.execute(f"SELECT recurring.schedule({odd} || '2', '1 hour', handler => 'echo', queue => {odd})")
        unreadable = value(db, f"SELECT recurring.enqueue(handler => 'echo', args => to_jsonb({odd}::text))")
        neighbour = value(db, """SELECT recurring.enqueue(handler => 'echo', args => '"é €"')""")
        agents.start(dsn=dsn, handlers={"echo": shell("cat; printf ' ✓'")})
        ended = "SELECT count(finished_at) = 4 FROM recurring.runs WHERE job IS DISTINCT FROM 'pulse'"
        wait_for(lambda: value(db, ended), timeout=20)
        pulse = "SELECT DISTINCT state, attempt FROM recurring.runs WHERE job = 'pulse' AND finished_at IS NOT NULL"
        assert wait_for(lambda: rows(db, pulse), timeout=20) == [("succeeded", 1)]
        others = "SELECT state, attempt FROM recurring.runs WHERE job LIKE 'caf%%'"
        assert rows(db, others) == [("succeeded", 1)] * 2
        printed = value(db, "SELECT output FROM recurring.runs WHERE run_id = %s", neighbour)
        assert printed == '"é €" ' + ("✓" if encoding == "SQL_ASCII" else "\\u2713")
        assert "not valid text" in value(db, "SELECT error FROM recurring.runs WHERE run_id = %s", unreadable)


def test_runs_wait_while_open_files_are_short(agents, db, tmp_path):
    start_pulse(db)
    db.execute("SELECT recurring.enqueue(handler => 'gated') FROM generate_series(1, 600)")
    with (tmp_path / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        handlers = {"gated": {"command": ["flock", "--shared", "gate", "true"]}}
        agent = agents.spawn("--concurrency=600", handlers=handlers, open_files=1024)
        wait_for(lambda: value(db, "SELECT count(*) FROM recurring.runs WHERE state = 'running'") > 100)
        pulse_goes_on(db)
    wait_for(lambda: not value(db, "SELECT count(*) FROM recurring.runs WHERE job IS NULL AND finished_at IS NULL"))
    assert rows(db, "SELECT DISTINCT state, attempt FROM recurring.runs WHERE job IS NULL") == [("succeeded", 1)]
    assert agent.stop() == 0


def test_runs_of_a_claim_whose_answer_was_lost_are_handed_back_unstarted(agents, db, dsn, proxy, tmp_path):
    working = enqueue(db, handler="gated", rerun_lost=False)
    agents.start("--poll=1m", dsn=proxy.dsn(dsn), handlers={"gated": shell(GATED), **QUICK})
    pids_in(tmp_path / "pids")
    with db.transaction():
        runs = [enqueue(db, handler="quick", rerun_lost=False), enqueue(db, "VACUUM pg_am", rerun_lost=False)]
        proxy.lose_reply(b"recurring.claim(")
    wait_for(lambda: all(run_row(db, run).finished_at for run in runs), timeout=20)
    assert proxy.lost.is_set()
    (tmp_path / "open").touch()
    finished(db, working)
    assert [outcomes(db, run) for run in [working, *runs]] == [["succeeded"]] * 3
    assert len(pids_in(tmp_path / "pids")) == 1


def test_so_are_those_of_a_claim_that_commits_after_the_agent_has_hung_up(agents, db, dsn, proxy):
    db.execute("""
        CREATE SEQUENCE claims;
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
        BEGIN PERFORM pg_advisory_xact_lock(7) WHERE nextval('public.claims') = 1; RETURN NEW; END $$;
        CREATE TRIGGER stall BEFORE INSERT ON recurring._leases FOR EACH ROW EXECUTE FUNCTION stall();
        SELECT pg_advisory_lock(7)""")
    run = enqueue(db, handler="quick", rerun_lost=False)
    agent = agents.start("--poll=200ms", dsn=proxy.dsn(dsn), handlers=QUICK)
    wait_for(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    proxy.cut()
    agent.wait_for_log("connected to", times=2)
    db.execute("SELECT pg_advisory_unlock(7)")
    wait_for(lambda: run_row(db, run).finished_at, timeout=20)
    assert outcomes(db, run) == ["succeeded"]
    assert value(db, "SELECT last_value FROM claims") == 2


def test_a_lost_claim_leaves_alone_what_came_by_another_dsn_to_the_same_database(
    agents, cluster, db, dsn, proxy, tmp_path
):
    working = enqueue(db, handler="gated")
    with Proxy(cluster) as first:
        proxy.hang()
        agent = agents.start("--dsn", proxy.dsn(dsn), dsn=first.dsn(dsn), handlers={"gated": shell(GATED), **QUICK})
        pids_in(tmp_path / "pids")
        # A claim that hung would keep its slots until it timed out.
        at_rest = """SELECT bool_and(state = 'idle' AND state_change < now() - interval '0.5 s') FROM pg_stat_activity
                     WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"""
        wait_for(lambda: value(db, at_rest))
        first.hang()
        proxy.resume()
        agent.wait_for_log("connected to", times=2)
        with db.transaction():
            run = enqueue(db, handler="quick")
            proxy.lose_reply(b"recurring.claim(")
        wait_for(lambda: run_row(db, run).finished_at or len(pids_in(tmp_path / "pids")) > 1, timeout=20)
        assert proxy.lost.is_set()
        first.resume()
        (tmp_path / "open").touch()
        assert finished(db, working).state == "succeeded"
    assert len(pids_in(tmp_path / "pids")) == 1


def test_a_large_backfill_is_let_go_a_little_at_a_time(agents, db):
    start_pulse(db)
    db.execute("""
        SELECT recurring.schedule('bulk', '1 second', 'SELECT pg_sleep(0.05)', overlap => 'allow',
                                  start_at => now() - interval '1 day', end_at => now());
        SELECT recurring.backfill('bulk', now() - interval '30000 seconds', now() - interval '1 minute')""")
    agents.start()
    pulse_goes_on(db)
    ready = "SELECT count(ready_at), count(*) FILTER (WHERE state = 'failed') FROM recurring.runs WHERE job = 'bulk'"
    [(let_go, failed)] = rows(db, ready)
    assert (0 < let_go < 20000, failed) == (True, 0)
