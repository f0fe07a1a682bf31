"""Options that several commands share."""

import click

dsn_option = click.option(
    "--dsn",
    metavar="DSN",
    help="The database: a connection string or URL. Default: PG_RECURRING_DSN, then libpq's PG* variables.",
)
"""Passes `dsn: str | None`, for `pg_recurring.connection.connect`."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

owner_option = click.option("--owner", metavar="ROLE", help="The role that owns the job, if it is not you.")


def examples(*lines: str) -> str:
    """An epilog whose lines Click leaves as they are."""
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)])
