"""The SQL interface as typed Python.

Each call is written once, in jobs.py, runs.py, queries.py or worker.py, as a function that returns a Statement.
calls.py makes it a method of both clients, and sends it through the adapter in drivers/ that fits the connection.
"""

from pg_recurring.client.calls import Awaiting, Blocking
from pg_recurring.client.jobs import JobCalls
from pg_recurring.client.queries import Queries
from pg_recurring.client.runs import RunCalls
from pg_recurring.client.worker import WorkerCalls

__all__ = ["AsyncClient", "Client"]


class Client(JobCalls, RunCalls, Queries, WorkerCalls, Blocking):
    """A method for each SQL function and view, on a connection of yours.

    It takes a connection of psycopg 3, psycopg2 or Django, or SQLAlchemy's Connection or Session. Calls join its
    transaction: the Client never commits, rolls back or closes. An argument that is None takes the SQL function's
    default. What the database refuses is raised as a subclass of `pg_recurring.Refused`, and leaves the transaction
    usable. A lost connection or a serialization failure stays the driver's own error. `json_loads` reads `args`.

        Client(conn).enqueue(handler="remind", args={"user": 42}, run_at=when, key="remind-42")
    """


class AsyncClient(JobCalls, RunCalls, Queries, WorkerCalls, Awaiting):
    """As Client, on psycopg's AsyncConnection, asyncpg's Connection, or SQLAlchemy's AsyncConnection or AsyncSession.

    await AsyncClient(session).enqueue(handler="remind", args={"user": 42})
    """
