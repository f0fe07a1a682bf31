"""The same three operations on each kind of connection, so that one test covers them all."""

import asyncio
import inspect
from contextlib import ExitStack

import pytest
from psycopg.conninfo import conninfo_to_dict

from pg_recurring.client import AsyncClient, Client

# None of these may change what a call means.
SETTINGS = {"DateStyle": "German", "IntervalStyle": "sql_standard", "TimeZone": "Asia/Tokyo", "search_path": "public"}
OPTIONS = " ".join(f"-c {name}={value}" for name, value in SETTINGS.items())


class Caller:
    """An application's connection. Its client's methods, and its own, are awaited here if they need it."""

    def __init__(self, stack):
        self.stack = stack
        self.loop = asyncio.new_event_loop()
        stack.callback(self.loop.close)

    def wait(self, result):
        return self.loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def closing(self, close):
        self.stack.callback(lambda: self.wait(close()))

    def use(self, client, execute, commit, rollback):
        self.client = client
        self.execute = lambda sql: self.wait(execute(sql))
        self.commit = lambda: self.wait(commit())
        self.rollback = lambda: self.wait(rollback())

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.wait(getattr(self.client, name)(*args, **kwargs))


def with_psycopg(caller, dsn, autocommit, asynchronous=False):
    import psycopg
    from psycopg.rows import dict_row

    kind = psycopg.AsyncConnection if asynchronous else psycopg.Connection
    conn = caller.wait(kind.connect(dsn, autocommit=autocommit, options=OPTIONS, row_factory=dict_row))
    caller.closing(conn.close)
    caller.use((AsyncClient if asynchronous else Client)(conn), conn.execute, conn.commit, conn.rollback)


def with_psycopg2(caller, dsn, autocommit):
    import psycopg2.extras

    conn = psycopg2.connect(dsn, options=OPTIONS, cursor_factory=psycopg2.extras.RealDictCursor)
    conn.autocommit = autocommit
    caller.closing(conn.close)
    caller.use(Client(conn), conn.cursor().execute, conn.commit, conn.rollback)


def with_asyncpg(caller, dsn, autocommit):
    import asyncpg

    where = conninfo_to_dict(dsn)

    async def pool():
        return await asyncpg.create_pool(
            database=where.pop("dbname"), **where, server_settings=SETTINGS, min_size=1, max_size=1
        )

    connections = caller.wait(pool())
    caller.closing(connections.terminate)
    conn = caller.wait(connections.acquire())
    if not autocommit:
        caller.wait(conn.execute("BEGIN"))
    chained = {verb: lambda verb=verb: conn.execute(f"{verb} AND CHAIN") for verb in ("COMMIT", "ROLLBACK")}
    caller.use(AsyncClient(conn), conn.execute, *chained.values())


def with_sqlalchemy(caller, dsn, autocommit, driver, kind):
    import sqlalchemy
    from sqlalchemy import orm
    from sqlalchemy.ext import asyncio as aio

    where = conninfo_to_dict(dsn)
    url = sqlalchemy.URL.create(f"postgresql+{driver}", where.pop("user"), database=where.pop("dbname"), query=where)
    asynchronous = kind.lower().startswith("async")
    engine = (aio.create_async_engine if asynchronous else sqlalchemy.create_engine)(
        url, isolation_level="AUTOCOMMIT" if autocommit else "READ COMMITTED"
    )
    caller.closing(engine.dispose)
    conn = {
        "Connection": engine.connect,
        "Session": lambda: orm.Session(engine),
        "scoped_session": lambda: orm.scoped_session(orm.sessionmaker(engine)),
        "AsyncConnection": lambda: caller.wait(engine.connect().start()),
        "AsyncSession": lambda: aio.AsyncSession(engine),
        "async_scoped_session": lambda: aio.async_scoped_session(aio.async_sessionmaker(engine), lambda: 1),
    }[kind]()
    caller.closing(conn.close)
    client = (AsyncClient if asynchronous else Client)(conn)
    caller.use(client, lambda sql: conn.execute(sqlalchemy.text(sql)), conn.commit, conn.rollback)


KINDS = {
    "psycopg": (with_psycopg,),
    "psycopg async": (with_psycopg, True),
    "psycopg2": (with_psycopg2,),
    "asyncpg": (with_asyncpg,),
    "Connection on psycopg2": (with_sqlalchemy, "psycopg2", "Connection"),
    "Session on psycopg": (with_sqlalchemy, "psycopg", "Session"),
    "scoped_session on psycopg2": (with_sqlalchemy, "psycopg2", "scoped_session"),
    "AsyncConnection on psycopg": (with_sqlalchemy, "psycopg", "AsyncConnection"),
    "AsyncSession on asyncpg": (with_sqlalchemy, "asyncpg", "AsyncSession"),
    "async_scoped_session on asyncpg": (with_sqlalchemy, "asyncpg", "async_scoped_session"),
}


@pytest.fixture(params=KINDS)
def connect(request, dsn):
    """Opens a Caller of each kind in turn."""
    setup, *details = KINDS[request.param]
    with ExitStack() as stack:

        def connect(autocommit=False, dsn=dsn):
            caller = Caller(stack)
            setup(caller, dsn, autocommit, *details)
            return caller

        yield connect
