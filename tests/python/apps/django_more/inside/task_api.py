"""What Django's reference promises of a back end. manage.py test runs these."""

from contextlib import suppress
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from importlib import import_module

import django
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.test import TestCase, override_settings
from more import tasks
from pytest import raises  # noqa: PT013
from shop.models import Order
from shop.tasks import issue_receipt

from pg_recurring import Client, InvalidValue
from pg_recurring.django import app
from pg_recurring.django.tasks import Backend
from pg_recurring.django.tasks.api import InvalidTask, TaskResultDoesNotExist, signals
from pg_recurring.testing import InlineAgent

API = import_module("django.tasks" if django.VERSION >= (6, 0) else "django_tasks")
START = datetime(2100, 2, 1, 12, tzinfo=timezone.utc)
MINUTE = timedelta(minutes=1)


class WithAgent(TestCase):
    def setUp(self):
        self.db = Client(connection)
        self.agent = InlineAgent(connection, app, start=START, raise_errors=False)
        self.addCleanup(self.agent.close)

    def work(self, *results, at=None):
        ran = self.agent.run_due(at)
        for result in results:
            result.refresh()
        return ran


class Results(WithAgent):
    def test_from_ready_to_successful(self):
        result = tasks.add.enqueue(1, b=2)
        for seen in (result, tasks.add.get_result(result.id)):
            assert (seen.status, seen.args, seen.kwargs, seen.attempts) == ("READY", [1], {"b": 2}, 0)
            assert (seen.task, seen.backend, seen.started_at, seen.is_finished) == (tasks.add, "default", None, False)
        self.work(result)
        assert (result.status, result.return_value, result.worker_ids, result.errors) == ("SUCCESSFUL", 3, ["test"], [])
        assert result.enqueued_at == result.started_at == result.last_attempted_at == result.finished_at == START

    def test_arguments_are_json(self):
        result = tasks.echo.enqueue((1, 0.1), None, {"*": "é"}, args=b"x", self_=[])
        self.work(result)
        assert result.return_value == [[[1, 0.1], None, {"*": "é"}], {"args": "x", "self_": []}]
        with raises(TypeError):
            tasks.echo.enqueue(START)
        with raises(TypeError):
            tasks.echo.enqueue(**{"*": []})
        assert len(self.db.runs()) == 1

    def test_errors(self):
        refused, unfit = tasks.refuse.enqueue(), tasks.not_json.enqueue()
        self.work(refused, unfit)
        assert (refused.status, unfit.status) == ("FAILED", "FAILED")
        assert [each.errors[0].exception_class for each in (refused, unfit)] == [tasks.Refusal, TypeError]
        assert 'raise Refusal("no: never")' in refused.errors[0].traceback
        with raises(ValueError, match="Task failed"):
            _ = refused.return_value

    def test_a_retry_and_the_context(self):
        result = tasks.second_time.enqueue()
        self.work(result)
        assert (result.status, result.attempts, result.errors[0].exception_class) == ("READY", 1, KeyError)
        self.work(result, at=START + MINUTE)
        assert result.return_value == [2, result.id, "RUNNING", 1]
        assert (result.started_at, result.last_attempted_at) == (START, START + MINUTE)

    def test_postponing_is_no_failure(self):
        heard = []

        def hear(task_result, **_):
            heard.append(task_result.status)

        signals.task_finished.connect(hear)
        result = tasks.patient.enqueue()
        self.work(result)
        assert (result.status, result.errors) == ("READY", [])
        self.work(result, at=START + MINUTE)
        assert (heard, result.status) == (["SUCCESSFUL"] * 2, "SUCCESSFUL")
        assert [run.result for run in self.db.runs() if run.handler == "more.tasks.add"] == [2]

    def test_a_cancelled_run_has_failed(self):
        result = tasks.add.enqueue(1)
        self.db.cancel(int(result.id))
        result.refresh()
        assert (result.status, result.errors[0].exception_class.__name__) == ("FAILED", "Interrupted")

    def test_other_ids(self):
        others = [self.db.enqueue("SELECT 1"), issue_receipt.enqueue(1), self.db.enqueue(handler="os.getpid")]
        for absent in (*map(str, others), "0", "999999", "9" * 40, "", "x", "٣", "1 OR true"):
            with raises(TaskResultDoesNotExist):
                API.default_task_backend.get_result(absent)
        with raises(Exception, match="Task does not match"):
            tasks.echo.get_result(tasks.add.enqueue(1).id)

    async def test_async(self):
        result = await tasks.count_orders.aenqueue()
        await issue_receipt.enqueue_async(1)
        await result.arefresh()
        assert (await tasks.count_orders.aget_result(result.id)).status == result.status == "READY"

    def test_an_async_task(self):
        Order.objects.create(cents=1)
        result = tasks.count_orders.enqueue()
        self.work(result)
        assert result.return_value == 1

    def test_signals(self):
        heard = []

        def hear(signal, sender, task_result, **_):
            heard.append((signal, sender, task_result.status, len(task_result.errors)))

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(hear)
        for each in (tasks.echo, tasks.refuse):
            self.work(each.enqueue())
        begun = [(signals.task_enqueued, Backend, "READY", 0), (signals.task_started, Backend, "RUNNING", 0)]
        ended = [(signals.task_finished, Backend, *how) for how in (("SUCCESSFUL", 0), ("FAILED", 1))]
        assert heard == [*begun, ended[0], *begun, ended[1]]


class Placement(WithAgent):
    def test_the_higher_priority_starts_first(self):
        results = {n: tasks.add.using(priority=n).enqueue(n) for n in (0, -100, 100, 7)}
        assert [run.result for run in self.work()] == [100, 7, 0, -100]
        assert tasks.add.get_result(results[7].id).task.priority == 7

    def test_deferral_and_queues(self):
        later = tasks.add.using(run_after=START + MINUTE, queue_name="mail")
        result = later.enqueue(1)
        assert self.work() == []
        assert tasks.add.get_result(result.id).task == later
        assert [run.queue for run in self.work(at=START + MINUTE)] == ["mail"]
        with raises(InvalidTask):
            tasks.add.using(queue_name="other")

    def test_it_joins_the_transaction(self):
        with suppress(KeyError), transaction.atomic():
            tasks.add.enqueue(1)
            raise KeyError
        assert self.db.runs() == []

    def test_sql_gives_arguments_by_name(self):
        for args in ({"a": 1, "b": 2}, {"c": 1}, [1]):
            self.db.enqueue(handler="more.tasks.add", args=args, queue="any", max_attempts=3)
        good, unknown, listed = self.work()
        assert tasks.add.get_result(str(good.run_id)).return_value == 3
        assert (unknown.state, listed.state) == ("failed", "failed")
        assert "'a'" in unknown.error
        assert tasks.add.get_result(str(listed.run_id)).args == []

    def test_sql_gives_a_number_that_a_float_would_round(self):
        amount = Decimal("12345678901.1234567891")
        self.db.enqueue(handler="more.tasks.as_text", args={"value": amount})
        [run] = self.work()
        assert (run.result, tasks.as_text.get_result(str(run.run_id)).kwargs) == (str(amount), {"value": amount})

    def test_a_task_that_no_agent_could_find(self):
        with raises(InvalidTask, match="No agent could find"):
            API.task(tasks.undeclared).enqueue()

    def test_a_schedule_in_the_code(self):
        job = self.db.job("new_year")
        assert (job.handler, job.queue, job.priority, job.max_attempts) == ("more.tasks.order_and_fail", "mail", 105, 3)
        self.db.run_now("new_year")
        [run] = self.work()
        assert (run.error, Order.objects.count()) == ("Refusal", 0)

    def test_a_schedule_at_run_time(self):
        app.schedule("tenant-7", "5 13 * * *", tasks.urgent_add, args={"a": 7}, max_attempts=2)
        [run] = self.work(at=START + 5 * MINUTE)
        assert (run.job, run.result, run.priority) == ("tenant-7", 7, 50)
        assert tasks.add.get_result(str(run.run_id)).kwargs == {"a": 7}
        with raises(InvalidValue, match="'a'"):
            app.schedule("tenant-8", "@daily", tasks.add)


class Settings(TestCase):
    def test_a_task_of_another_back_end(self):
        backends = {"default": {"BACKEND": f"{API.__name__}.backends.dummy.DummyBackend"}}
        with override_settings(TASKS=backends | {"ours": {"BACKEND": "pg_recurring.django.tasks.Backend"}}):
            result = tasks.add.using(backend="ours").enqueue(4)
            with InlineAgent(connection, app) as agent:
                agent.run_due()
                result.refresh()
        assert (result.backend, result.return_value) == ("ours", 4)

    def test_an_unknown_option(self):
        with raises(ImproperlyConfigured, match="no key 'retries'"):
            Backend("default", {"OPTIONS": {"retries": 3}})
