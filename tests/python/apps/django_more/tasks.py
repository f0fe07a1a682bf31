import asyncio
import time

from django.db import transaction
from shop.models import Order
from shop.tasks import task

from pg_recurring import Fail, Postpone, current_run
from pg_recurring.django import app
from pg_recurring.django.tasks.api import signals

heard = []


class Refusal(Exception):
    pass


@task
def add(a, b=0):
    return a + b


urgent_add = add.using(priority=50)


@task
def echo(*args, **kwargs):
    return args, kwargs


@task
async def count_orders():
    return await Order.objects.acount()


@task(max_attempts=1)
def refuse():
    raise Refusal("no: never")


@task(max_attempts=1, timeout="0.2 seconds")
def dawdle():
    time.sleep(60)


@task(max_attempts=1, timeout="1 second")
async def dawdle_async():
    signals.task_finished.connect(say_finished)
    await asyncio.sleep(60)


def say_finished(task_result, **_):
    print("finished as", task_result.status)


@task
def as_text(value):
    return str(value)


@task(takes_context=True, retry_delay="1 minute")
def second_time(context):
    if context.attempt < 2:
        raise KeyError("not yet")
    return [context.attempt, context.task_result.id, context.task_result.status, len(context.task_result.errors)]


@task(max_attempts=1, transactional=True)
def patient():
    add.enqueue(current_run().attempt)
    if current_run().attempt == 1:
        raise Postpone(after=60)


@task(max_attempts=1)
def not_json():
    return {1}


@app.job("0 5 1 1 *", name="new_year", args={"cents": 5})
@task(transactional=True, queue_name="mail", priority=-5)
def order_and_fail(cents):
    Order.objects.create(cents=cents)
    raise Refusal


@app.handler()
def in_tasks_py(run):
    return "found"


@app.handler()
def after_commit(run):
    with transaction.atomic():
        Order.objects.create(cents=1)
        transaction.on_commit(lambda: heard.append("committed"))
    heard.append("end")
    if run.args:
        raise Fail("undone")


def undeclared():
    pass
