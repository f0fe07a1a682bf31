"""Among many quick SQL jobs, which are sent in batches, each run still gets what is its own."""

from agents import finished, gone, outcomes, run_row, sleeping_backend
from pg_recurring import Client
from support import rows, value, wait_for

QUICK = "INSERT INTO effects (what) VALUES (recurring.run_id())"
ALL_ENDED = "SELECT count(*) = 0 FROM recurring.runs WHERE finished_at IS NULL"


def burst(db, count, sql=QUICK, options=""):
    query = f"SELECT array_agg(recurring.enqueue(%s {options})) FROM generate_series(1, %s)"
    return value(db, query, sql, count)


def test_notices_and_errors_stay_with_their_run(db, agents, effects, route):
    db.execute("""
        CREATE FUNCTION odd_job() RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO effects (what) VALUES (recurring.run_id());
            IF recurring.run_id() % 7 = 0 THEN RAISE NOTICE 'from %', recurring.run_id(); END IF;
            IF recurring.run_id() % 50 = 0 THEN RAISE 'failed %', recurring.run_id(); END IF;
        END $$""")
    run_ids = burst(db, 1500, "SELECT odd_job()")
    agents.once("--concurrency=2", dsn=route)
    assert sorted(map(int, effects())) == [run_id for run_id in run_ids if run_id % 50]
    for run_id, attempt, output, error in rows(db, "SELECT run_id, attempt, output, error FROM recurring.runs"):
        assert attempt == 1
        assert (output or "").count("NOTICE") == (f"from {run_id}\n" in f"{output}\n") == (run_id % 7 == 0)
        assert (error or "").partition("\n")[0] == (f"failed {run_id}" if run_id % 50 == 0 else "")


def test_a_slow_job_holds_up_no_other_and_is_cancelled_alone(db, agents, effects):
    burst(db, 1000)
    (slow,) = burst(db, 1, "SELECT pg_sleep(600)")
    burst(db, 1000)
    agents.start()
    backend = sleeping_backend(db)
    wait_for(lambda: len(effects()) == 2000)
    db.execute("SELECT recurring.cancel(%s)", [slow])
    assert finished(db, slow).state == "cancelled"
    wait_for(lambda: gone(backend))
    assert rows(db, "SELECT outcome, count(*) FROM recurring.attempts GROUP BY 1 ORDER BY 2") == [
        ("cancelled", 1),
        ("succeeded", 2000),
    ]


def test_the_rest_of_a_batch_goes_back_when_the_jobs_turn_slow(db, agents, effects):
    burst(db, 1000)
    burst(db, 300, "SELECT pg_sleep(600)")
    agents.start("--concurrency=2", "--stop-timeout=0s")
    waiting = "SELECT count(*) FROM recurring.runs WHERE state = 'queued' AND attempt = 0"
    wait_for(lambda: len(effects()) == 1000 and value(db, waiting) == 298)
    assert value(db, "SELECT count(*) FROM recurring.runs WHERE state = 'running'") == 2


def test_a_job_that_ends_its_backend_costs_the_others_nothing(db, agents, effects):
    before = burst(db, 700)
    (fatal,) = burst(db, 1, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(1)")
    after = burst(db, 700)
    agents.start()
    wait_for(lambda: value(db, ALL_ENDED))
    assert sorted(map(int, effects())) == before + after
    assert (run_row(db, fatal).state, outcomes(db, fatal)) == ("failed", ["lost"] * 5)


def test_each_attempt_has_its_own_times(db, agents, effects):
    burst(db, 1000)
    agents.once("--concurrency=1")
    gaps = "SELECT started_at - lag(finished_at) OVER (ORDER BY finished_at) AS gap FROM recurring.attempts"
    assert rows(db, f"SELECT count(*), min(gap) >= '0' FROM ({gaps}) gaps") == [(1000, True)]


def test_a_batch_leaves_each_job_its_statement_timeout(db):
    burst(db, 2, "SELECT pg_sleep(0.03)")
    claimed = rows(db, "SELECT array_agg(run_id), array_agg(token) FROM recurring.claim('a', 2)")[0]
    db.execute("SET statement_timeout = '2s'")
    db.execute("CALL recurring.execute_each(%s, %s)", claimed)
    assert [run_row(db, run_id).state for run_id in claimed[0]] == ["succeeded", "running"]


def test_only_runs_that_a_loss_cannot_harm_are_batched(db):
    patient = burst(db, 3)
    (fragile,) = burst(db, 1, options=", rerun_lost => false")
    (timed,) = burst(db, 1, options=", timeout => '1 hour'")
    claim = "SELECT array_agg(run_id) FROM recurring.claim('a', %s, spare => 9)"
    assert [value(db, claim, count) for count in (1, 0, 1, 1)] == [patient, None, [fragile], [timed]]


def test_a_batch_of_the_clients_own(db, effects):
    burst(db, 1)
    client = Client(db)
    (claim,) = client.claim("a", 0, spare=5)
    client.execute_each([claim.run_id], [claim.token])
    assert effects() == [str(claim.run_id)]


def test_a_burst_keeps_to_the_concurrency(db, agents, effects):
    """Uneven jobs make batches end early and return their rest, while a claim for the empty slots is under way."""
    job = "INSERT INTO effects (what) SELECT pg_backend_pid() FROM pg_sleep((recurring.run_id() % 97 = 0)::int * 0.03)"
    burst(db, 3000, job)
    agents.once("--concurrency=3")
    assert (len(effects()), len(set(effects())) <= 3) == (3000, True)


def test_a_run_that_goes_back_is_not_overtaken(db, agents):
    """Each slow job outlasts its batch, whose rest is handed back while later runs are at hand."""
    run_ids = burst(db, 4000, "SELECT pg_sleep((recurring.run_id() % 500 = 0)::int * 0.21)")
    agents.once("--concurrency=1")
    assert value(db, "SELECT array_agg(run_id ORDER BY finished_at) FROM recurring.runs") == run_ids
