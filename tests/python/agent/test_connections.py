"""Connections that are refused, break or hang."""

import asyncio

import psycopg
import pytest

from agents import enqueue, finished, gone, outcomes, pids_in, run_row, shell, sleeping_backend
from pg_recurring.agent.db.connection import Connection, Disconnected, text
from support import value, wait_for
from tools.cluster import Cluster

ADD = "INSERT INTO effects (what) VALUES ('once')"
GATED = "echo $$ >> pids; while [ ! -e open ]; do sleep 0.02; done; echo done"


def terminate_others(db):
    db.execute("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                  WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()""")


def refusal(agent):
    """The error of an agent that could not start."""
    assert agent.wait() == 1
    [error] = agent.log.splitlines()
    return error


def test_what_cannot_get_better_is_one_line_at_start(agents, cluster, dsn, dbname, admin):
    admin.execute("CREATE ROLE stranger LOGIN")
    expected = {
        f"{cluster.dsn(dbname, 'nobody_at_all')} password=sesame": 'role "nobody_at_all" does not exist',
        cluster.dsn("no_such_database", "app"): 'database "no_such_database" does not exist',
        cluster.dsn("postgres", "app"): "not installed",
        cluster.dsn(dbname, "stranger"): "has not been let in",
        f"{dsn} sslmode=sideways": "sideways",
        "password=sesame oops": "malformed",
    }
    for target, error in expected.items():
        agent = agents.spawn(dsn=target)
        assert error in refusal(agent)
        assert "sesame" not in agent.log


def test_a_superuser_refuses_before_calling_anything(agents, cluster, db, dbname, effects):
    db.execute(
        f"CREATE OR REPLACE FUNCTION recurring.version() RETURNS text LANGUAGE sql BEGIN ATOMIC {ADD}; SELECT ''; END"
    )
    assert 'role "app" owns' in refusal(agents.spawn(dsn=cluster.dsn(dbname)))
    assert effects() == []


def test_a_superuser_looks_again_when_it_reconnects(agents, cluster):
    with cluster.database() as name, psycopg.connect(cluster.dsn(name), autocommit=True) as db:
        db.execute("CREATE EXTENSION pg_recurring")
        db.execute("CREATE ROLE backup BYPASSRLS IN ROLE pg_read_all_data; SELECT recurring.grant_access('app')")
        agent = agents.start(dsn=cluster.dsn(name))
        assert finished(db, enqueue(db, "SELECT 1")).state == "succeeded"
        db.execute("SELECT recurring.grant_access('backup')")
        terminate_others(db)
        run = enqueue(db, "SELECT 1")
        agent.wait_for_log('role "backup" has BYPASSRLS')
        assert run_row(db, run).state == "queued"
        db.execute("SELECT recurring.revoke_access('backup'); DROP ROLE backup")
        assert finished(db, run).state == "succeeded"


def test_terminated_backends_cost_one_attempt_and_no_handler(agents, db, tmp_path, effects):
    db.execute("CREATE SEQUENCE tries")
    sql = enqueue(db, f"{ADD}; SELECT pg_sleep(600) WHERE nextval('tries') = 1")
    handler = enqueue(db, handler="gated")
    agent = agents.start(handlers={"gated": shell(GATED)})
    sleeping_backend(db)
    terminate_others(db)
    agent.wait_for_log("connected to", times=2)
    (tmp_path / "open").touch()
    assert finished(db, sql).state == finished(db, handler).state == "succeeded"
    assert (outcomes(db, sql), outcomes(db, handler), effects()) == (["lost", "succeeded"], ["succeeded"], ["once"])


def test_a_backend_that_is_ended_just_after_its_answer_has_not_failed_the_statement(db, dsn):
    async def read_both_at_once():
        conn = await Connection.open(dsn)
        conn.send("SELECT 42")
        answered = "SELECT count(*) FROM pg_stat_activity WHERE (query, state) = ('SELECT 42', 'idle')"
        wait_for(lambda: value(db, answered))
        terminate_others(db)
        assert text((await conn.answer())[0]) == "42"
        with pytest.raises(Disconnected, match="administrator command"):
            await conn.query("SELECT")

    asyncio.run(read_both_at_once())


def test_a_lost_reply_is_never_guessed_at(agents, db, dsn, proxy, effects):
    agent = agents.start(dsn=proxy.dsn(dsn), handlers={"hello": shell("echo hello")})
    proxy.lose_reply(b"recurring.end_sql(")
    committed = enqueue(db, ADD)
    agent.wait_for_log("already been settled")
    assert (outcomes(db, committed), effects()) == (["succeeded"], ["once"])

    proxy.lose_request(b"recurring.end_sql(")
    assert outcomes(db, finished(db, enqueue(db, ADD)).run_id) == ["lost", "succeeded"]
    assert effects() == ["once", "once"]

    for lose in (proxy.lose_request, proxy.lose_reply):
        lose(b'"call": "complete"')
        run = finished(db, enqueue(db, handler="hello"))
        assert (run.attempt, run.output) == (1, "hello\n")
    agent.wait_for_log("already been settled", times=2)


@pytest.mark.parametrize("transactional", [True, False])
def test_a_backend_that_outlives_its_connection_is_ended_before_the_rerun(agents, db, dsn, proxy, transactional):
    run = enqueue(db, "SELECT pg_sleep(600)", transactional=transactional, rerun_lost=True)
    agents.start(dsn=proxy.dsn(dsn))
    backend = sleeping_backend(db)
    proxy.cut()
    wait_for(lambda: run_row(db, run).attempt == 2, timeout=20)
    assert value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", backend) == 0


def test_a_hung_network_stops_neither_timeouts_nor_leases_nor_sigterm(agents, db, dsn, proxy, tmp_path):
    def patient(name):
        return shell(f"trap 'echo $$ > {name}; exit' TERM; echo $$ >> pids; sleep 600 & wait")

    enqueue(db, handler="timed", timeout="1 s")
    enqueue(db, handler="leased")
    handlers = {name: patient(name) for name in ("timed", "leased")}
    agent = agents.start("--lease=3s", "--poll=50ms", "--stop-timeout=0", dsn=proxy.dsn(dsn), handlers=handlers)
    pids = pids_in(tmp_path / "pids", 2)
    proxy.hang()
    wait_for(lambda: gone(*pids))
    assert sorted(pids_in(tmp_path / "timed") + pids_in(tmp_path / "leased")) == sorted(pids)
    agent.wait_for_log("timed out after 1 s")
    agent.wait_for_log("lease could not be renewed")
    assert agent.stop() == 0
    assert "leaving 2 unrecorded" in agent.log


def test_an_outcome_that_is_blocked_costs_other_work_no_lease(agents, db, dsn, tmp_path):
    blocked, bystander = enqueue(db, handler="gated"), enqueue(db, handler="long")
    agent = agents.start("--lease=2s", handlers={"gated": shell(GATED), "long": shell("sleep 3")})
    pids_in(tmp_path / "pids")
    with psycopg.connect(dsn) as other:
        other.execute("SELECT FROM recurring._runs WHERE run_id = %s FOR UPDATE", [blocked])
        (tmp_path / "open").touch()
        agent.wait_for_log("cannot record")
        finished(db, bystander)
    assert outcomes(db, bystander) == ["succeeded"]
    finished(db, blocked)
    assert outcomes(db, blocked) == ["succeeded"]


def test_it_waits_for_a_server_that_is_down_or_a_standby_and_keeps_outcomes_meanwhile(agents, tmp_path):
    with Cluster({"fsync": "off"}) as server:
        server.psql("CREATE EXTENSION pg_recurring; SELECT recurring.enqueue(handler => 'gated')")
        server.stop()
        assert "cannot connect" in refusal(agents.spawn("--once", dsn=server.dsn()))
        two_hosts = f"{server.dsn()} host={tmp_path},{server.host}"
        agent = agents.spawn("--poll=100ms", dsn=two_hosts, handlers={"gated": shell(GATED)})
        agent.wait_for_log("trying again")
        server.start()
        pids_in(tmp_path / "pids")

        server.stop("immediate")
        (tmp_path / "open").touch()
        agent.wait_for_log("succeeded")
        (server.data / "standby.signal").touch()
        server.start()
        agent.wait_for_log("hot standby")
        assert "standby: nothing to do" in agents.once(dsn=server.dsn()).log
        server.pg_ctl("promote")
        wait_for(lambda: server.psql("SELECT state, attempt, output FROM recurring.runs") == "succeeded|1|done\n\n")
        assert agent.stop() == 0


def test_a_wrong_password_ends_it_at_start_and_is_not_shown(agents, cluster, admin, dbname):
    admin.execute("CREATE ROLE guarded LOGIN PASSWORD 'right'")
    rules = cluster.data / "pg_hba.conf"
    rules.write_text(f"local all guarded scram-sha-256\n{rules.read_text()}")
    admin.execute("SELECT pg_reload_conf()")
    wait_for(
        lambda: value(admin, "SELECT pg_conf_load_time() > backend_start FROM pg_stat_get_activity(pg_backend_pid())")
    )
    error = refusal(agents.spawn(dsn=f"{cluster.dsn(dbname, 'guarded')} password=sesame"))
    assert "password authentication failed" in error
    assert "sesame" not in error


def test_an_outcome_that_the_database_always_refuses_is_given_up(agents, db):
    db.execute("ALTER TABLE recurring._attempts ADD CHECK (outcome <> 'failed')")
    run = enqueue(db, handler="bad", rerun_lost=False)
    agents.start("--lease=1s", "--poll=100ms", handlers={"bad": shell("false")})
    finished(db, run)
    assert outcomes(db, run) == ["lost"]


def test_a_connection_that_never_answers_is_replaced(agents, db, dsn, proxy):
    agent = agents.start("--lease=1s", "--poll=50ms", dsn=proxy.dsn(dsn))
    proxy.hang()
    agent.wait_for_log("no answer in")
    proxy.resume()
    assert finished(db, enqueue(db, "SELECT 1")).state == "succeeded"
