"""examples/django_shop, through manage.py and against a real server."""

import pytest

from agents import enqueue, finished, outcomes
from apps.django_project import Project
from support import rows, value, wait_for


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    with Project.migrated(cluster, tmp_path_factory.mktemp("django")) as project, project.connect() as db:
        yield project, db


@pytest.fixture(scope="module")
def served(shop):
    project, db = shop
    with project.agent():
        yield db


def test_its_own_tests_pass(shop):
    assert "Ran 4 tests" in shop[0].manage("test", "shop")


def test_the_task_api_and_testing_inside_the_project(shop):
    assert "Ran 0 tests" not in shop[0].manage("test", "more.inside.task_api", "more.inside.testing")


def test_the_jobs_are_found_and_commands_use_the_projects_database(shop, served):
    assert rows(served, "SELECT name, source, time_zone FROM recurring.jobs WHERE schedule IS NOT NULL ORDER BY 1") == [
        ("daily_total", "django", "Europe/Berlin"),
        ("new_year", "django", "Europe/Berlin"),
        ("remove_old_orders", "django", "Europe/Berlin"),
    ]
    assert "mail_total" in shop[0].manage("recurring", "jobs", "--settings=settings")
    assert "unchanged" in shop[0].manage("recurring", "apply", "--dry-run")


def test_a_request_enqueues_a_transactional_job(shop, served):
    post = "Client(HTTP_HOST='localhost').post('/orders', {'cents': cents})"
    shop[0].manage("shell", "-c", f"from django.test import Client\nfor cents in (1200, 0): {post}")
    ids = rows(served, "SELECT run_id FROM recurring.runs WHERE handler = 'issue_receipt' ORDER BY 1")
    issued, refused = (finished(served, run_id) for (run_id,) in ids)
    assert (
        wait_for(lambda: finished(served, issued.run_id).output) == f"INFO shop.tasks: issued receipt {issued.result}\n"
    )
    assert (refused.state, refused.attempt) == ("failed", 1)
    assert rows(served, "SELECT id FROM shop_receipt") == [(issued.result,)]


def test_a_pipeline_and_a_management_command(served):
    served.execute("INSERT INTO shop_order (cents, placed_at) VALUES (70, '2010-01-01 12:00Z')")
    served.execute("SELECT recurring.backfill('daily_total', '2010-01-02Z', '2010-01-03Z')")
    mailed = """
        SELECT output FROM recurring.runs
        WHERE job = 'mail_total' AND scheduled_for < '2011-01-01' AND state = 'succeeded'"""
    assert "70 cents" in wait_for(lambda: value(served, mailed))
    removal = finished(served, value(served, "SELECT recurring.run_now('remove_old_orders', '[\"--days=0\"]')"))
    assert removal.output == "removed 1 rows older than 3650 days\n"


def test_the_orm_and_run_connection_are_one_transaction(served):
    steps = [
        ("both_connections", 10),
        ("both_connections", 20),
        ("both_connections", 30),
        ("awaited", 40),
        ("awaited", 50),
    ]
    runs = [finished(served, enqueue(served, handler=name, args=cents, transactional=True)) for name, cents in steps]
    assert [run.state for run in runs] == ["succeeded", "failed", "failed", "succeeded", "failed"]
    wait_for(lambda: finished(served, runs[0].run_id).output == "committed\n")
    assert rows(served, "SELECT cents FROM shop_order WHERE cents BETWEEN 10 AND 60 ORDER BY 1") == [(11,), (40,)]


def test_the_tasks_of_a_failed_attempt_write_nothing_afterwards(served):
    steps = ("gathers", "awaited", "late_error")
    failed, _, late = (finished(served, enqueue(served, handler=name, args=99, transactional=True)) for name in steps)
    assert (failed.state, late.state) == ("failed", "succeeded")
    assert "ZeroDivisionError" in wait_for(lambda: finished(served, late.run_id).output)
    assert rows(served, "SELECT * FROM shop_order WHERE cents = -7") == []


def test_the_orms_session_belongs_to_one_attempt(served):
    for transactional in (True, True, False, False, True):
        run = finished(served, enqueue(served, handler="session", transactional=transactional))
        assert run.result == [run.run_id, "4MB", "UTC"]


@pytest.mark.parametrize("transactional", [False, True])
def test_a_stale_connection_is_replaced_between_attempts(served, transactional):
    def where():
        run = finished(served, enqueue(served, handler="backend", transactional=transactional))
        assert outcomes(served, run.run_id) == ["succeeded"]
        return run.result

    worker, backend = where()
    assert where() == [worker, backend]
    assert value(served, "SELECT pg_terminate_backend(%s, 10000)", backend)
    assert where()[0] == worker


def test_attempts_side_by_side_take_turns_on_one_connection(served):
    db = served
    for cents in (-1, -2):
        ids = [enqueue(db, handler="side_by_side", args=cents) for _ in range(3)]
        names, backends = zip(*(finished(db, each).result for each in ids), strict=True)
        assert (list(names), len(set(backends))) == (ids, 1)
        assert value(db, "SELECT pg_terminate_backend(%s, 10000)", backends[0])
    refused = finished(db, enqueue(db, handler="side_by_side", args=-3, transactional=True))
    assert "the ORM cannot join the transaction" in refused.error
    assert rows(db, "SELECT * FROM shop_order WHERE cents = -3") == []


def in_shell(project, code):
    """What the last line prints."""
    return project.manage("shell", "-c", f"from more import tasks\n{code}").splitlines()[-1]


def test_django_tasks_through_a_real_agent(shop, served):
    calls = "[tasks.add.enqueue(1, b=2), tasks.count_orders.enqueue(), tasks.refuse.enqueue(), tasks.dawdle.enqueue()]"
    ids = in_shell(shop[0], f"print(*(result.id for result in {calls}))").split()
    *_, refused, _ = (finished(served, int(each)) for each in ids)
    assert refused.output.count("Traceback") == 1
    read = f"""
added, counted, refused, slow = map(tasks.add.get_backend().get_result, {ids})
print(added.return_value, counted.status, *(each.errors[0].exception_class.__name__ for each in (refused, slow)),
      refused.errors[0].exception_class is tasks.Refusal)"""
    assert in_shell(shop[0], read) == "3 SUCCESSFUL Refusal TimeoutError True"


def test_an_async_task_that_is_stopped_sends_task_finished(served):
    run = finished(served, enqueue(served, handler="more.tasks.dawdle_async"))
    assert outcomes(served, run.run_id) == ["timed_out"]
    assert "finished as FAILED" in run.output


def test_the_agent_offers_only_what_is_declared(served):
    offered = value(served, "SELECT handlers FROM recurring.agents")
    assert {"more.tasks.add", "more.views.from_a_view", "in_tasks_py"} <= set(offered)
    stray = [enqueue(served, handler=name) for name in ("os.getpid", "more.tasks.undeclared", "more.tasks.urgent_add")]
    assert finished(served, enqueue(served, handler="more.views.from_a_view")).result == "found"
    assert finished(served, enqueue(served, handler="in_tasks_py")).result == "found"
    assert rows(served, "SELECT DISTINCT state FROM recurring.runs WHERE run_id = ANY (%s)", stray) == [("queued",)]
