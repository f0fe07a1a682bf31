"""SQL jobs behind something that drops, delays or cuts what the agent sends."""

import re
import socket
import struct
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress

from agents import enqueue, finished, outcomes, run_row
from support import rows, value, wait_for


@contextmanager
def relay(target, passes):
    """A socket in front of another, which gives each message from a client to `passes`, and drops it unless told."""

    def forward_messages(client, server):
        with suppress(OSError, struct.error), client.makefile("rb") as reader:
            header = reader.read(4)  # The first message has no type.
            server.sendall(header + reader.read(struct.unpack("!i", header)[0] - 4))
            while header := reader.read(5):
                message = header + reader.read(struct.unpack("!xi", header)[0] - 4)
                if passes(message):
                    server.sendall(message)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def forward_replies(client, server):
        with suppress(OSError), client, server:
            while data := server.recv(65536):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def accept(listener):
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.socket(socket.AF_UNIX)
                server.connect(target)
                for forward in (forward_messages, forward_replies):
                    threading.Thread(target=forward, args=(client, server), daemon=True).start()

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/.s.PGSQL.5432")
        listener.listen(64)
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield f"host={folder} port=5432"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_pooler_that_drops_flush_fails_the_job_with_the_cause(agents, db, dbname, pgbouncer, effects):
    with relay(f"{pgbouncer.folder}/.s.PGSQL.6432", lambda message: message[:1] != b"H") as place:
        vacuum = enqueue(db, "VACUUM effects")
        several = enqueue(db, "SELECT 1; INSERT INTO effects (what) VALUES ('done')")
        agents.start("--concurrency=2", dsn=f"{place} dbname={dbname} user=app")
        wait_for(lambda: run_row(db, vacuum).finished_at, timeout=30)
    assert outcomes(db, vacuum) == ["failed"]
    assert "Flush" in run_row(db, vacuum).error
    assert (finished(db, several).state, effects()) == ("succeeded", ["done"])


def test_a_failed_commit_leaves_no_idle_limit_to_a_poolers_other_clients(agents, db, dbname, pgbouncer):
    fails_at_commit = "DECLARE c CURSOR WITH HOLD FOR SELECT 1 / (x - 1) FROM generate_series(1, 1) x"
    run = enqueue(db, f"SET TRANSACTION READ ONLY; RESET work_mem; {fails_at_commit}")
    agents.once(dsn=pgbouncer.dsn(dbname))
    assert "division by zero" in run_row(db, run).error
    with ExitStack() as stack:
        for _ in range(3):
            client = stack.enter_context(pgbouncer.connect(dbname))
            client.execute("BEGIN")
            assert value(client, "SHOW idle_in_transaction_session_timeout") == "0"


def test_sql_whose_first_statement_was_never_sent_is_not_lost(agents, cluster, db, dbname, effects):
    cut = []

    def passes(message):
        if b"client_encoding" in message and not cut:
            cut.append(message)
            raise OSError
        return True

    with relay(f"{cluster.host}/.s.PGSQL.{cluster.port}", passes) as place:
        run = enqueue(db, "INSERT INTO effects (what) VALUES ('once')", transactional=False, rerun_lost=False)
        agents.start(dsn=f"{place} dbname={dbname} user=app")
        finished(db, run)
    assert (len(cut), outcomes(db, run), effects()) == (1, ["succeeded"], ["once"])


def test_a_delayed_batch_does_not_make_the_log_blame_the_wrong_run(agents, cluster, db, dbname, effects):
    """A batch arrives only after the agent has tried to hand its rest back, and that request arrives later still."""
    delayed, handing_back, batch_sent, over = [], threading.Event(), threading.Event(), threading.Event()
    db.execute("CREATE TABLE doomed (run_id bigint)")

    def passes(message):
        listed = message[:1] == b"B" and re.search(rb"{([0-9,]+)}", message)
        if listed and not delayed:
            if len(run_ids := listed[1].split(b",")) > 2:
                delayed.extend(map(int, run_ids))
                db.execute("INSERT INTO doomed VALUES (%s)", [delayed[1]])
                handing_back.wait(30)
                batch_sent.set()
        elif b"release" in message and delayed and not over.is_set():
            handing_back.set()
            over.wait(30)
        return True

    job = "INSERT INTO effects (what) SELECT 1 / (count(*) - 1) FROM doomed WHERE run_id = recurring.run_id()"
    db.execute("SELECT count(recurring.enqueue(%s)) FROM generate_series(1, 1000)", [job])
    with relay(f"{cluster.host}/.s.PGSQL.{cluster.port}", passes) as place:
        agent = agents.start("--concurrency=1", dsn=f"{place} dbname={dbname} user=app")
        assert batch_sent.wait(60)
        # If the machine is so slow that the batch ends after its first job, the doomed run fails in a later one.
        wait_for(lambda: run_row(db, delayed[0]).state == "succeeded")
        with suppress(AssertionError):
            wait_for(lambda: "division by zero" in agent.log, timeout=2)
        over.set()
        wait_for(lambda: value(db, "SELECT count(*) FROM recurring.runs WHERE finished_at IS NULL") == 0)
        agent.wait_for_log("division by zero")
    assert rows(db, "SELECT run_id FROM recurring.runs WHERE state = 'failed'") == [(delayed[1],)]
    blamed = {line.split(" run ")[1].split()[0] for line in agent.log.splitlines() if "division by zero" in line}
    assert blamed == {str(delayed[1])}
    assert value(db, "SELECT count(*) FROM recurring.runs WHERE output LIKE '%INFO%'") == 0
