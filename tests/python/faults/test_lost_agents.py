"""One agent is lost at a chosen moment, and another takes over."""

import psycopg
import pytest

from agents import Proxy, enqueue, finished, gone, outcomes, pids_in, shell, sleeping_backend
from faults import ledger
from faults.sessions import EFFECT
from support import rows, value, wait_for

LEASE = "--lease=2s"

# The first attempt and its child ignore SIGTERM, and hold a lock on a file. The second fails if either still does.
FAMILY = shell("""
    exec 9> lock; flock --nonblock 9 || exit 1
    [ -e pids ] && exit 0
    trap '' TERM; sleep 600 & echo $$ $! > pids; wait""")

# The same with a lock of the session's. The first attempt also traps a cancel request, and has a statement left.
STUBBORN = """
    DO $$ BEGIN
        ASSERT pg_try_advisory_lock(1), 'the earlier attempt is still at work';
        WHILE nextval('tries') = 1 LOOP
            BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(600); END;
        END LOOP;
    END $$;
    INSERT INTO effects VALUES (recurring.run_id())"""


@pytest.fixture(autouse=True)
def tables(db):
    db.execute("CREATE TABLE effects (run_id bigint); CREATE SEQUENCE tries")


def come_back(agent, db, run_id):
    """A frozen agent that wakes adds nothing to the record."""
    if agent.alive:
        agent.thaw()
        assert agent.stop() == 0
    assert outcomes(db, run_id) == ["lost", "succeeded"]


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_handler_and_its_child_are_gone_before_the_rerun(agents, db, tmp_path, fault):
    run_id = enqueue(db, handler="family", rerun_lost=True)
    lost = agents.start(LEASE, handlers={"family": FAMILY})
    pids = pids_in(tmp_path / "pids", 2)
    getattr(lost, fault)()
    agents.start(LEASE, handlers={"family": FAMILY})
    assert finished(db, run_id).state == "succeeded"
    assert gone(*pids)
    come_back(lost, db, run_id)


@pytest.mark.parametrize("transactional", [False, True])
def test_a_frozen_agents_statement_is_ended_before_the_rerun(agents, db, transactional):
    run_id = enqueue(db, STUBBORN, transactional=transactional, rerun_lost=True)
    lost = agents.start(LEASE)
    sleeping_backend(db)
    lost.freeze()
    agents.start(LEASE)
    run = finished(db, run_id)
    assert (run.state, run.error) == ("succeeded", None)
    come_back(lost, db, run_id)
    assert rows(db, "SELECT run_id FROM effects") == [(run_id,)]


@pytest.mark.parametrize("sql", ["{}", "RESET ALL; {}", "BEGIN; {}; COMMIT", "DISCARD ALL; BEGIN; {}; COMMIT"])
def test_a_frozen_agents_transaction_does_not_stop_its_own_recovery(agents, db, sql):
    """The job has a lock on our tables, VACUUM FULL waits for it, and every tick waits behind VACUUM FULL."""
    work = "SELECT recurring.enqueue('SELECT 1'); SELECT pg_sleep(1) WHERE nextval('tries') = 1"
    run_id = enqueue(db, sql.format(work), rerun_lost=True)
    lost = agents.start(LEASE)
    sleeping_backend(db)
    lost.freeze()
    db.execute("SET lock_timeout = '20s'")
    db.execute("VACUUM FULL recurring._wakeups")
    agents.start(LEASE)
    assert finished(db, run_id).state == "succeeded"
    come_back(lost, db, run_id)
    assert value(db, "SELECT count(*) FROM recurring.runs") == 2


@pytest.mark.parametrize("fault", ["kill", "stop"])
def test_half_done_work_is_not_repeated_unasked(agents, db, fault):
    db.execute("""
        CREATE TABLE accounts (id, balance) AS VALUES (1, 100), (2, 100);
        CREATE PROCEDURE take_fees() LANGUAGE plpgsql AS $$
        BEGIN
            UPDATE accounts SET balance = balance - 1 WHERE id = 1;
            COMMIT;
            PERFORM pg_sleep(600) WHERE nextval('tries') = 1;
            UPDATE accounts SET balance = balance - 1 WHERE id = 2;
        END $$;
        SELECT recurring.schedule('fees', '@manual', 'CALL take_fees()')""")
    run_id = value(db, "SELECT recurring.run_now('fees')")
    first = agents.start(LEASE, "--stop-timeout=0")
    sleeping_backend(db)
    getattr(first, fault)()
    agents.start(LEASE)
    run = finished(db, run_id)
    assert rows(db, "SELECT balance FROM accounts ORDER BY id") == [(99,), (100,)]
    assert (run.state, outcomes(db, run_id)) == ("failed", ["lost"])
    assert "may have been done in part" in value(db, "SELECT detail FROM recurring.health WHERE problem = 'failed'")


@pytest.mark.parametrize("call", ["claim", "end_sql"])
def test_a_commit_whose_reply_is_lost_is_not_done_again(agents, cluster, db, dsn, call):
    """The lost claim is also the tick that enqueued the run, and the lost end_sql added its follower."""
    job_id = value(db, "SELECT recurring.schedule('leader', sql => %s)", EFFECT)
    occurrence = value(db, "SELECT next_run_at FROM recurring.jobs")
    db.execute("SELECT recurring.schedule('follower', sql => %s, after => 'leader')", [EFFECT])
    with Proxy(cluster) as proxy:
        proxy.lose_reply(f"recurring.{call}(".encode())
        agent = agents.start(LEASE, dsn=proxy.dsn(dsn))
        wait_for(lambda: value(db, "SELECT last_state = 'succeeded' FROM recurring.jobs WHERE name = 'follower'"))
        assert proxy.lost.is_set()
        assert agent.stop() == 0
    run_id = value(db, "SELECT run_id FROM recurring.runs WHERE job = 'leader'")
    assert outcomes(db, run_id) == ["succeeded"]
    ledger.check_occurrences(db, job_id, [occurrence])
    ledger.check_effects(db)
    ledger.check_followers(db, "leader", "follower")


def test_an_agent_frozen_before_it_reads_a_large_claim_holds_up_no_job(agents, db, dsn):
    """The server cannot send the reply, and must not keep the locks of the tick and the claim meanwhile."""
    lost = agents.start("--poll=100ms", handlers={"large": shell("true")})
    ticking = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%recurring.tick(%'"
    with psycopg.connect(dsn) as gate:
        gate.execute("LOCK TABLE recurring._ticks")
        with db.transaction():
            db.execute("SELECT recurring.schedule('small', '1 second', 'SELECT 1', overlap => 'allow')")
            enqueue(db, handler="large", args="x" * 1_000_000)
        wait_for(lambda: value(db, ticking))
        lost.freeze()
    agents.start()
    wait_for(lambda: value(db, "SELECT run_count >= 2 FROM recurring.jobs"), timeout=20)
