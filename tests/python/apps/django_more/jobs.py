"""Handlers that try the ORM's connection."""

import asyncio
import os

from django.db import connection, transaction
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
