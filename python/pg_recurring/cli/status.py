"""status: the health view, with the exit codes of a Nagios or Icinga plugin."""

from __future__ import annotations

from collections.abc import Sequence

import click

from pg_recurring.base.text import counted, visible
from pg_recurring.cli import tables, terminal
from pg_recurring.cli.failures import reported
from pg_recurring.cli.options import dsn_option, examples, json_option
from pg_recurring.cli.session import connected
from pg_recurring.client.rows import HealthProblem

OK, WARNING, ERROR, UNKNOWN = range(4)


@click.command(epilog=examples("pg-recurring status", "pg-recurring status --strict --json"))
@click.option("--strict", is_flag=True, help="Exit with code 1 when there are only warnings.")
@click.option("--owner", metavar="ROLE", help="Only this role's. Default: all that you can see.")
@dsn_option
@json_option
def status(strict: bool, owner: str | None, dsn: str | None, as_json: bool) -> None:
    """Say what is wrong, and what to do about it.

    The first line sums it up. Exit codes: 0 no error, 1 warnings (only with --strict), 2 an error,
    3 the database could not be asked.
    """
    try:
        with reported(), connected(dsn) as client:
            problems = client.health(owner=owner)
            agents = [agent for agent in client.agents(owner=owner) if agent.alive]
    except click.exceptions.Exit:
        # The reason has gone to standard error, which monitoring does not read.
        click.echo('{"status": "unknown"}' if as_json else "UNKNOWN: the database could not be asked")
        raise click.exceptions.Exit(UNKNOWN) from None
    errors = sum(problem.severity == "error" for problem in problems)
    verdict = "error" if errors else "warning" if problems else "ok"
    if as_json:
        terminal.print_json({"status": verdict, "problems": problems, "agents": agents})
    else:
        counts = [counted(n, noun) for n, noun in ((errors, "error"), (len(problems) - errors, "warning")) if n]
        summary = f"{verdict.upper()}: {', '.join(counts) or 'no problems'}; {counted(len(agents), 'live agent')}"
        click.echo("\n".join([summary, *_explained(problems)]))
    raise click.exceptions.Exit(ERROR if errors else WARNING if problems and strict else OK)


def _explained(problems: Sequence[HealthProblem]) -> list[str]:
    several_owners = len({problem.owner for problem in problems}) > 1
    lines = []
    for problem in problems:
        job = "" if problem.job is None else f' "{problem.job}"'
        owner = f" (owner {problem.owner})" if several_owners and problem.owner else ""
        lines += ["", f"{tables.coloured(problem.severity)}: {problem.problem}{visible(job + owner)}"]
        lines += tables.wrapped(problem.detail, "  ") + tables.wrapped(f"hint: {problem.hint}", "  ")
    return lines
