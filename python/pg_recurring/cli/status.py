"""status: the health view of one or more databases, with the exit codes of a Nagios or Icinga plugin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import click

from pg_recurring.base.connection import describe_dsn, resolve_dsn
from pg_recurring.base.text import counted, visible
from pg_recurring.cli import tables, terminal
from pg_recurring.cli.failures import reported
from pg_recurring.cli.options import examples, json_option
from pg_recurring.cli.session import connected
from pg_recurring.client.rows import AgentRecord, HealthProblem

# From the best to the worst. An error that was seen outweighs a database that could not be looked at.
EXIT_CODES = {"ok": 0, "warning": 1, "unknown": 3, "error": 2}
EXPLAINED = 20


@dataclass(frozen=True)
class Report:
    database: str
    status: str
    summary: str
    problems: Sequence[HealthProblem] = ()
    agents: Sequence[AgentRecord] = ()


@click.command(
    epilog=examples(
        "pg-recurring status", "pg-recurring status --strict --json", "pg-recurring status --dsn shop --dsn billing"
    )
)
@click.option("--strict", is_flag=True, help="Exit with code 1 when there are only warnings.")
@click.option("--owner", metavar="ROLE", help="Only this role's. Default: all that you can see.")
@click.option(
    "--dsn",
    "dsns",
    metavar="DSN",
    multiple=True,
    help="A database: a connection string or URL. Repeatable. Default: PG_RECURRING_DSN, then libpq's PG* variables.",
)
@json_option
def status(strict: bool, owner: str | None, dsns: tuple[str, ...], as_json: bool) -> None:
    """Say what is wrong, and what to do about it.

    The first line sums it up. Exit codes: 0 no error, 1 warnings (only with --strict), 2 an error,
    3 a database could not be asked, or shows this role no owner's jobs.
    """
    reports = [_check(dsn, owner, place) for place, dsn in enumerate(dsns or [None], 1)]
    verdict = max((report.status for report in reports), key=list(EXIT_CODES).index)
    if as_json:
        problems = [problem for report in reports for problem in report.problems]
        agents = [agent for report in reports for agent in report.agents]
        terminal.print_json({"status": verdict, "problems": problems, "agents": agents, "databases": reports})
    elif len(reports) == 1:
        click.echo("\n".join(_lines(reports[0])))
    else:
        tally = {name: sum(report.status == name for report in reports) for name in reversed(EXIT_CODES)}
        shares = ", ".join(f"{count} {name}" for name, count in tally.items() if count)
        click.echo(f"{verdict.upper()}: of {len(reports)} databases, {shares}")
        for report in reports:
            click.echo("\n".join(["", f"== {visible(report.database)}", *_lines(report)]))
    raise click.exceptions.Exit(0 if verdict == "warning" and not strict else EXIT_CODES[verdict])


def _check(dsn: str | None, owner: str | None, place: int) -> Report:
    database = f"database {place}"  # until its connection string has been read
    try:
        with reported():
            database = describe_dsn(resolve_dsn(dsn))
            with connected(dsn) as client:
                problems = client.problems(owner=owner)
                agents = [agent for agent in client.agents(owner=owner) if agent.alive]
    except click.exceptions.Exit:
        # The reason has gone to standard error, which monitoring does not read.
        return Report(database, "unknown", "the database could not be asked")
    if any(problem.problem == "no_access" for problem in problems):
        return Report(database, "unknown", "this role sees no owner's jobs", problems)
    totals = {name: _total([one for one in problems if one.severity == name]) for name in ("error", "warning")}
    counts = ", ".join(counted(count, name) for name, count in totals.items() if count) or "no problems"
    worst = next((name for name, count in totals.items() if count), "ok")
    return Report(database, worst, f"{counts}; {counted(len(agents), 'live agent')}", problems, agents)


def _total(problems: Sequence[HealthProblem]) -> int:
    return sum(problem.problem_count for problem in problems)


def _lines(report: Report) -> list[str]:
    """The summary, and then the first few rows of each problem in full."""
    several_owners = len({problem.owner for problem in report.problems}) > 1
    lines = [f"{report.status.upper()}: {report.summary}"]
    for (severity, name), group in groupby(report.problems, lambda problem: (problem.severity, problem.problem)):
        alike = list(group)
        heading = f"{tables.coloured(severity)}: {name}"
        for problem in alike[:EXPLAINED]:
            job = "" if problem.job is None else f' "{problem.job}"'
            owner = f" (owner {problem.owner})" if several_owners and problem.owner else ""
            lines += ["", heading + visible(job + owner)]
            lines += tables.wrapped(problem.detail, "  ") + tables.wrapped(f"hint: {problem.hint}", "  ")
        if rest := _total(alike[EXPLAINED:]):
            lines += ["", heading, f"  And {rest:,} more like these. --json and recurring.health list more."]
    return lines
