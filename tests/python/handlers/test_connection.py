"""run.connection, alone and in a transactional job."""

import pytest

from agents import Proxy, enqueue, finished, outcomes, run_row, shell
from support import value, wait_for

TRANSACTIONAL = {"transactional": True}


def test_the_connection_is_kept_and_clean(in_turn):
    spoilt, after = in_turn("spoils_session", "session")
    assert after.result == [spoilt.result, after.run_id, "4MB", None, 0]


def test_a_connection_that_has_died_is_replaced(agents, db, python):
    agents.start(handlers={"session": python("session")})
    backend = finished(db, enqueue(db, handler="session")).result[0]
    assert value(db, "SELECT application_name FROM pg_stat_activity WHERE pid = %s", backend) == "pg-recurring"
    assert value(db, "SELECT pg_terminate_backend(%s, 10000)", backend)
    assert finished(db, enqueue(db, handler="session")).result[0] != backend


def test_without_transactional_each_statement_commits(in_turn, effects):
    raised, left_open, _ = in_turn("writes_and_raises", "leaves_transaction_open", "writes_and_commits")
    assert (raised.state, left_open.state) == ("failed", "failed")
    assert "left a transaction open" in left_open.error
    assert effects() == ["writes_and_raises", "writes_and_commits"]


def test_a_transactional_handlers_writes_commit_only_with_its_success(in_turn, effects, route):
    failing = {
        "writes_and_raises": "KeyError",
        "writes_and_commits": "cannot commit or roll back",
        "writes_and_hides_an_error": "caught a database error",
        "writes_and_exits": "exited before",
    }
    written, savepoint, awaited, undone, *failed = in_turn(
        ("writes", TRANSACTIONAL),
        ("writes_around_a_savepoint", TRANSACTIONAL),
        *(("writes_async", {"args": what, **TRANSACTIONAL}) for what in ("awaited", "undone")),
        *((name, TRANSACTIONAL) for name in failing),
        dsn=route,
    )
    assert (written.state, written.result, written.output) == ("succeeded", "done", "written\n")
    assert (savepoint.state, awaited.state, undone.state) == ("succeeded", "succeeded", "failed")
    for run, error in zip(failed, failing.values(), strict=True):
        assert run.state == "failed"
        assert error in run.error
    assert effects() == ["writes", "writes_around_a_savepoint", "awaited"]


def test_a_transactional_handlers_live_output_is_kept_once(agents, db, python, tmp_path):
    agents.start("--poll=0.1s", handlers={"prints": python("prints_around_a_wait")})
    run = enqueue(db, handler="prints", args=str(tmp_path / "go"), **TRANSACTIONAL)
    assert wait_for(lambda: run_row(db, run).output) == "before\n"
    (tmp_path / "go").touch()
    wait_for(lambda: "after" in (finished(db, run).output or ""))
    assert run_row(db, run).output == "before\nafter\n"


def test_a_handler_that_swallows_its_timeout_commits_nothing(in_turn, effects, db):
    _, run = in_turn("writes", ("writes_and_ignores_the_timeout", {"timeout": "0.5 s", **TRANSACTIONAL}))
    assert (outcomes(db, run.run_id), effects()) == (["timed_out"], ["writes"])


def test_a_handler_that_sends_its_own_commit_is_not_repeated(in_turn, effects):
    [run] = in_turn(("writes_and_sends_commit", {"max_attempts": 3, "retry_delay": "0 s", **TRANSACTIONAL}))
    assert (run.state, effects()) == ("failed", ["writes_and_sends_commit"])
    assert "ended its transaction" in run.error


def test_a_command_cannot_be_transactional(in_turn):
    [run] = in_turn(("command", TRANSACTIONAL), handlers={"command": shell("echo ran")})
    assert (run.state, run.output) == ("failed", None)
    assert "only SQL and Python jobs can be transactional" in run.error


def test_a_transactional_run_waits_for_a_connection(agents, db, admin, dbname, python, effects):
    agent = agents.start(handlers={"writes": python("writes")})
    admin.execute(f"ALTER DATABASE {dbname} CONNECTION LIMIT 1")
    run = enqueue(db, handler="writes", rerun_lost=False, **TRANSACTIONAL)
    agent.wait_for_log("too many connections")
    admin.execute(f"ALTER DATABASE {dbname} CONNECTION LIMIT -1")
    finished(db, run)
    assert (outcomes(db, run), effects()) == (["succeeded"], ["writes"])


def test_a_function_that_has_begun_waits_for_its_connection(agents, db, admin, dbname, python, effects):
    agent = agents.start(handlers={"writes": python("writes")})
    admin.execute(f"ALTER DATABASE {dbname} CONNECTION LIMIT 1")
    runs = [enqueue(db, handler="writes") for _ in range(3)]
    agent.wait_for_log("too many connections")
    wait_for(lambda: value(db, "SELECT now() > started_at + '1.5 s' FROM recurring.runs WHERE run_id = %s", runs[0]))
    admin.execute(f"ALTER DATABASE {dbname} CONNECTION LIMIT -1")
    assert [outcomes(db, finished(db, run).run_id) for run in runs] == [["succeeded"]] * 3
    assert (effects(), agent.log.count("too many connections")) == (["writes"] * 3, 1)


@pytest.mark.parametrize("since", ["before the agent started", "after"])
def test_runs_wait_while_the_database_is_read_only(agents, db, admin, dbname, python, effects, since):
    read_only = f"ALTER DATABASE {dbname} SET default_transaction_read_only = on"
    if since != "after":
        admin.execute(read_only)
    agent = agents.start("--poll=100ms", handlers={"writes": python("writes")})
    admin.execute(read_only)
    sql = "INSERT INTO effects (what) VALUES ('writes')"
    with db.transaction():
        runs = [enqueue(db, work, transactional=each) for work in (sql, f"SELECT; {sql}") for each in (True, False)]
        runs += [enqueue(db, handler="writes", transactional=each) for each in (True, False)]
    agent.wait_for_log("read-only")
    wait_for(lambda: value(db, "SELECT now() > max(enqueued_at) + '1.5 s' FROM recurring.runs"))
    admin.execute(f"ALTER DATABASE {dbname} RESET default_transaction_read_only")
    assert [outcomes(db, finished(db, run).run_id) for run in runs] == [["succeeded"]] * 6
    assert (effects(), agent.log.count("warning")) == (["writes"] * 6, 1)


@pytest.mark.parametrize("concurrency", [1, 5])
@pytest.mark.parametrize("transactional", [False, True])
def test_a_connection_that_breaks_before_the_handler_has_it_is_replaced(
    agents, cluster, db, dsn, python, effects, concurrency, transactional
):
    run = enqueue(db, handler="writes", args="once", transactional=transactional)
    with Proxy(cluster) as proxy:
        proxy.lose_request(b"set_config('application_name'")
        agents.once(dsn=proxy.dsn(dsn), handlers={"writes": python("writes_async", concurrency=concurrency)})
        assert proxy.lost.is_set()
    assert (outcomes(db, run), effects()) == (["succeeded"], ["once"])


def test_a_transactional_handler_can_choose_its_isolation_level(in_turn):
    assert in_turn(("chooses_isolation", TRANSACTIONAL))[0].result == "serializable"


def test_handlers_follow_the_agents_role(agents, admin, cluster, dbname, db, python):
    login = f"login_{dbname}"
    admin.execute(f"CREATE ROLE {login} LOGIN NOINHERIT IN ROLE app")
    psql = {"command": [str(cluster.bin / "psql"), "-XAtc", "SELECT current_user"], "database": True}
    runs = [enqueue(db, handler="roles", transactional=each) for each in (False, True, False)]
    command = enqueue(db, handler="psql")
    handlers = {"roles": python("roles"), "psql": psql}
    agents.once("--role=app", "--concurrency=1", dsn=cluster.dsn(dbname, login), handlers=handlers)
    assert [finished(db, run).result for run in runs] == [["app", "app"]] * 3
    assert finished(db, command).output == "app\n"


class Renaming(Proxy):
    """As Supavisor does, it replaces the application_name that is given at connection."""

    def _requests(self, client, server, doomed):
        server.sendall(client.recv(65536).replace(b"pg_recurring run", b"Supavisor pooler"))
        super()._requests(client, server, doomed)


def test_a_new_connection_belongs_to_its_attempt_behind_a_pooler_that_renames(cluster, dsn, in_turn):
    with Renaming(cluster) as pooler:
        [run] = in_turn("asks_for_run_id", dsn=pooler.dsn(dsn))
    assert run.result == run.run_id
