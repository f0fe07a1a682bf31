"""Django's kinds of test. manage.py test runs these."""

from django.db import connection
from django.test import TransactionTestCase
from more import tasks

from pg_recurring import Client


class Flushing(TransactionTestCase):
    def test_one(self):
        db = Client(connection)
        assert (db.runs(), db.jobs()) == ([], [])
        tasks.add.enqueue(1)
        db.schedule("left", "@daily", "SELECT 1")

    test_two = test_one


class FlushingWithNoSignal(Flushing):
    available_apps = ("pg_recurring.django", "shop", "more")
