from datetime import datetime
from zoneinfo import ZoneInfo

from django.core import mail
from django.db import connection
from django.test import TestCase, TransactionTestCase

from pg_recurring.django import app
from pg_recurring.testing import InlineAgent
from shop.models import Order, Receipt
from shop.tasks import issue_receipt, mail_report


def berlin(day, hour):
    return datetime(2030, 1, day, hour, tzinfo=ZoneInfo("Europe/Berlin"))


class ReceiptTests(TransactionTestCase):
    def test_the_function_alone(self):
        order = Order.objects.create(cents=100)
        assert issue_receipt(order.pk) == Receipt.objects.get().pk

    def test_only_an_order_with_an_amount_gets_a_receipt(self):
        for cents in (1200, 0):
            self.client.post("/orders", {"cents": cents})
        with InlineAgent(connection, app) as agent:
            runs = [run for run in agent.run_due() if run.handler == "issue_receipt"]
        assert [run.state for run in runs] == ["succeeded", "failed"]
        assert Receipt.objects.get().order.cents == 1200
        assert [message.body for message in mail.outbox] == ["Thank you for 1200 cents."]


class ReportTests(TestCase):
    def test_the_result_is_the_number_of_orders(self):
        Order.objects.create(cents=100)
        result = mail_report.enqueue("owner@example.org")
        with InlineAgent(connection, app) as agent:
            agent.run_due()
            result.refresh()
        assert result.return_value == 1


class TotalTests(TestCase):
    def test_each_morning_covers_its_own_day(self):
        Order.objects.create(cents=100, placed_at=berlin(1, 12))
        Order.objects.create(cents=250, placed_at=berlin(2, 12))
        with InlineAgent(connection, app, start=berlin(1, 8)) as agent:
            assert agent.run_due(berlin(2, 6)) == []
            agent.run_due(berlin(3, 7))
        assert [(message.subject, message.body) for message in mail.outbox] == [
            ("Sales until 02 January", "100 cents"),
            ("Sales until 03 January", "250 cents"),
        ]
