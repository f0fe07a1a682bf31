"""status: the health view of one or more databases, with the exit codes of a Nagios or Icinga plugin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import click

from pg_recurring.base.text import counted, visible
from pg_recurring.cli import tables, terminal
from pg_recurring.cli.databases import Databases, databases_options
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
        "pg-recurring status",
        "pg-recurring status --strict --json",
        "pg-recurring status --dsn shop --dsn billing",
        "pg-recurring status --all-databases",
    )
)
@click.option("--strict", is_flag=True, help="Exit with code 1 when there are only warnings.")
@click.option("--owner", metavar="ROLE", help="Only this role's. Default: all that you can see.")
@databases_options
@json_option
def status(strict: bool, owner: str | None, dsns: tuple[str, ...], all_databases: bool, as_json: bool) -> None:
    """Say what is wrong, and what to do about it.

    The first line sums it up. Exit codes: 0 no error, 1 warnings (only with --strict), 2 an error,
    3 a database could not be asked, or shows this role no owner's jobs.
    """
    databases = Databases(dsns, all_databases)
    # The reason for a failure has gone to standard error, which monitoring does not read.
    unasked = Report("", "unknown", "the database could not be asked")
    reports = [
        replace(report or unasked, database=name) for name, report in databases.visit(lambda dsn: _check(dsn, owner))
    ]
    verdict = max((report.status for report in reports), key=list(EXIT_CODES).index)
    if as_json:
        problems = [problem for report in reports for problem in report.problems]
        agents = [agent for report in reports for agent in report.agents]
        terminal.print_json({"status": verdict, "problems": problems, "agents": agents, "databases": reports})
    elif not databases.several:
        click.echo("\n".join(_lines(reports[0])))
    else:
        tally = {name: sum(report.status == name for report in reports) for name in reversed(EXIT_CODES)}
        shares = ", ".join(f"{count} {name}" for name, count in tally.items() if count)
        click.echo(f"{verdict.upper()}: of {counted(len(reports), 'database')}, {shares}")
        for report in reports:
            terminal.say(f"{report.database}: {_lines(report)[0]}")
        for report in (report for report in reports if report.problems):
            click.echo("\n".join(["", f"== {visible(report.database)}", *_lines(report)[1:]]))
    raise click.exceptions.Exit(0 if verdict == "warning" and not strict else EXIT_CODES[verdict])


def _check(dsn: str, owner: str | None) -> Report:
    with connected(dsn) as client:
        problems = client.problems(owner=owner)
        agents = [agent for agent in client.agents(owner=owner) if agent.alive]
    if any(problem.problem == "no_access" for problem in problems):
        return Report("", "unknown", "this role sees no owner's jobs", problems)
    totals = {name: _total([one for one in problems if one.severity == name]) for name in ("error", "warning")}
    counts = ", ".join(counted(count, name) for name, count in totals.items() if count) or "no problems"
    worst = next((name for name, count in totals.items() if count), "ok")
    return Report("", worst, f"{counts}; {counted(len(agents), 'live agent')}", problems, agents)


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
