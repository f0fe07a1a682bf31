"""Handlers that try the ORM's connection."""

import asyncio
import os

from django.db import connection, transaction
from django.db.models.expressions import RawSQL
from shop.models import Order

from pg_recurring import App, Fail

other = App("other", transactional=True)


@other.handler()
def both_connections(run):
    Order.objects.create(cents=run.args)
    run.connection.execute("UPDATE shop_order SET cents = cents + 1 WHERE cents = %s", [run.args])
    transaction.on_commit(lambda: print("committed"))
    if run.args == 20:
        raise Fail("undone")
    if run.args == 30:
        transaction.set_rollback(True)


@other.handler()
async def awaited(run):
    await Order.objects.acreate(cents=run.args)
    if run.args == 50:
        raise Fail("undone")


@other.handler()
async def gathers(run):
    await asyncio.gather(Order.objects.aget(pk=-1), *(Order.objects.acreate(cents=-7) for _ in range(20)))


@other.handler()
def late_error(run):
    transaction.on_commit(lambda: 1 / 0)


@other.handler()
def session(run):
    with connection.cursor() as cursor:
        cursor.execute("SELECT recurring.run_id(), current_setting('work_mem'), current_setting('TimeZone')")
        found = cursor.fetchone()
        cursor.execute("SET work_mem = '77MB'")
    return found


@other.handler()
def backend(run):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return [os.getpid(), cursor.fetchone()[0]]


@other.handler(transactional=False)
def every_connection(run):
    with connection.cursor() as cursor, run.connect() as own:
        query = "SELECT current_user::text"
        return [each.execute(query).fetchone()[0] for each in (cursor, run.connection, own)]


@other.handler()
def set_up(run):
    with connection.cursor() as cursor:
        cursor.execute("PREPARE own AS SELECT 1")
        cursor.execute("SELECT current_setting(%s), current_user::text, pg_backend_pid()", ["search_path"])
        return cursor.fetchone()


@other.handler(concurrency=5, transactional=False)
async def side_by_side(run):
    order = await Order.objects.acreate(cents=run.args)
    while await Order.objects.filter(cents=run.args).acount() < 3:
        await asyncio.sleep(0.02)
    named = Order.objects.annotate(run=RawSQL("recurring.run_id()", ()), backend=RawSQL("pg_backend_pid()", ()))
    return await named.values_list("run", "backend").aget(pk=order.pk)
