"""Django's kinds of test. manage.py test runs these."""

from datetime import datetime, timedelta

from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone
from more import tasks
from more.jobs import other
from pytest import raises  # noqa: PT013
from shop.models import Order
from shop.tasks import issue_receipt

from pg_recurring import Client, InvalidValue
from pg_recurring.django import app
from pg_recurring.testing import InlineAgent


class Flushing(TransactionTestCase):
    def test_one(self):
        db = Client(connection)
        assert (db.runs(), db.jobs()) == ([], [])
        tasks.add.enqueue(1)
        db.schedule("left", "@daily", "SELECT 1")

    test_two = test_one


class FlushingWithNoSignal(Flushing):
    available_apps = ("pg_recurring.django", "shop", "more")


class Committing:
    """The same in both kinds of test."""

    def test_on_commit(self):
        transaction.on_commit(lambda: tasks.heard.append("the test's own"))
        for transactional, fails, expected in [
            (True, False, ["end", "committed"]),
            (True, True, ["end"]),
            (False, False, ["committed", "end"]),
            (False, True, ["committed", "end"]),
        ]:
            tasks.heard.clear()
            with InlineAgent(connection, app) as agent:
                app.enqueue(connection, "after_commit", fails, transactional=transactional)
                agent.run_due()
            assert tasks.heard == expected
            assert Order.objects.all().delete()[0] == expected.count("committed")

    def test_a_callback_that_raises_leaves_the_run_succeeded(self):
        with InlineAgent(connection, other, raise_errors=False) as agent:
            other.enqueue(connection, "late_error")
            [run] = agent.run_due()
        assert run.state == "succeeded"


class CommittingInATransaction(Committing, TestCase):
    pass


class CommittingForReal(Committing, TransactionTestCase):
    pass


class NaiveTimes(TestCase):
    @override_settings(USE_TZ=False)
    def test_without_use_tz_they_are_in_the_projects_zone(self):
        now = datetime(2100, 2, 1, 12)
        later = now + timedelta(minutes=10)
        with InlineAgent(connection, app, start=now) as agent:
            result = tasks.add.using(run_after=later).enqueue(1)
            run_id = app.enqueue(connection, "in_tasks_py", run_at=later)
            assert Client(connection).run(run_id).scheduled_for == timezone.make_aware(later)
            assert agent.run_due(later - timedelta(seconds=1)) == []
            agent.run_due(later)
            result.refresh()
        assert (result.enqueued_at, result.started_at, result.finished_at) == (now, later, later)

    def test_with_use_tz_they_are_refused(self):
        with raises(InvalidValue, match="no time zone"):
            issue_receipt.using(run_at=datetime(2100, 1, 1)).enqueue(1)
