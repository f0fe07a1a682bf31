import logging
from datetime import timedelta

from django.core.mail import send_mail
from django.utils import timezone

from pg_recurring import Fail
from pg_recurring.django import app
from shop.models import Order, Receipt

try:
    from django.tasks import task
except ImportError:  # before Django 6
    from django_tasks import task

logger = logging.getLogger(__name__)


@app.task(transactional=True, max_attempts=3, timeout="1 minute")
def issue_receipt(order_id: int) -> int:
    """The receipt, and the task that mails it, commit with this run's success. So no crash can issue it twice."""
    receipt = Receipt.objects.create(order_id=order_id)
    mail_receipt.enqueue(receipt.pk)
    if receipt.order.cents <= 0:
        raise Fail(f"order {order_id} has no amount")
    logger.info("issued receipt %d", receipt.pk)
    return receipt.pk


@task(queue_name="mail", priority=10)
def mail_receipt(receipt_id):
    order = Order.objects.get(receipt=receipt_id)
    send_mail(f"Receipt {receipt_id}", f"Thank you for {order.cents} cents.", None, ["customer@example.org"])


@task(queue_name="mail")
def mail_report(to, days=7):
    """Staff give this one a schedule in the admin."""
    count = Order.objects.filter(placed_at__gte=timezone.now() - timedelta(days=days)).count()
    send_mail(f"The last {days} days", f"{count} orders", None, [to])
    return count
