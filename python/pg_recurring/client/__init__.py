"""The SQL interface as typed Python."""

from pg_recurring.client.jobs import JobCalls
from pg_recurring.client.queries import Queries
from pg_recurring.client.runs import RunCalls
from pg_recurring.client.worker import WorkerCalls

__all__ = ["Client"]


class Client(JobCalls, RunCalls, Queries, WorkerCalls):
    """A method for each SQL function and view, on a psycopg connection of yours.

    Calls join the connection's transaction: the Client never commits, rolls back or closes. An argument that is None
    takes the SQL function's default. What the database refuses is raised as a subclass of `pg_recurring.Refused`;
    a lost connection or a serialization failure stays psycopg's own error. `json_loads` reads `args`.

        Client(conn).enqueue(handler="remind", args={"user": 42}, run_at=when, key="remind-42")
    """
