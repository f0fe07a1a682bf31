"""The benchmark's command line."""

from __future__ import annotations

import compileall
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click
import psycopg

from tests.bench import agent_costs, bulk, bursts, growth, lookups, python_jobs, scan, statements, upkeep
from tests.bench.figures import HEADINGS, Figure
from tests.bench.harness import Bench, Broken, private_server
from tests.bench.results import Results
from tools.cluster import PROJECT

# The first ends on a whole minute, which suits the second. Those that fill gigabytes come last, so that the others
# do not run in their wake.
MEASURES: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "lateness": agent_costs.lateness,
    "burst": bursts.burst,
    "work": bursts.work,
    "storage": bursts.storage,
    "python": python_jobs.burst,
    "async": python_jobs.async_burst,
    "commands": agent_costs.commands,
    "tick": bulk.tick,
    "pending": scan.pending,
    "backlog": lookups.backlog,
    "next": bulk.next_occurrence,
    "schedule": bulk.schedule,
    "statements": statements.many_statements,
    "slow-disk": bursts.slow_disk,
    "slow-network": bursts.slow_network,
    "memory": agent_costs.memory,
    "running-costs": upkeep.running_costs,
    "all-databases": upkeep.all_databases,
    "large-burst": bursts.large_burst,
    "growth": growth.growth,
    "history": bursts.history,
    "million": lookups.million,
    "health": lookups.health,
}
REPEATS = 3
COLUMN_WIDTHS = (70, 14, 40, 16, 16, 6)


@click.command(epilog="\b\nMeasures:\n" + "\n".join(f"  {name:13} {each.__doc__}" for name, each in MEASURES.items()))
@click.argument("names", metavar="[MEASURE]...", nargs=-1, type=click.Choice(list(MEASURES)))
@click.option("--only-ours", is_flag=True, help="Leave out the peers and the baselines.")
@click.option("--scale", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="A share of the full sizes.")
@click.option("--repeats", type=click.IntRange(1), default=REPEATS, show_default=True, help="Heats for each median.")
@click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="A setting of the server, to try it out.")
@click.option("--output", type=click.Path(path_type=Path), default=PROJECT / "build/bench.json", help="The results.")
@click.option("--publish", is_flag=True, help="Rewrite the table and the chart of docs/performance.md.")
@click.option("--saved", type=click.Path(exists=True, path_type=Path), help="Measure nothing; use these results.")
def main(
    names: tuple[str, ...],
    only_ours: bool,
    scale: float,
    repeats: int,
    settings: tuple[str, ...],
    output: Path,
    publish: bool,
    saved: Path | None,
) -> None:
    """Measure pg_recurring beside its peers, on a private server. Run nothing else meanwhile.

    The exit status is 1 if a contender did not do its work. A missed target is only reported.
    """
    is_whole = not (names or only_ours or settings) and scale == 1 and repeats >= REPEATS
    if publish and not is_whole:
        raise click.UsageError("--publish needs a whole run: every measure, with peers, at full size, as it is set up.")
    if not all("=" in setting for setting in settings):
        raise click.UsageError("--set takes NAME=VALUE.")
    if saved:
        results = Results.load(saved)
        click.echo(results.markdown())
    else:
        # As after an installation. Otherwise each Python worker might compile the package while the clock runs.
        for folder in ("python", "tests/bench"):
            compileall.compile_dir(PROJECT / folder, quiet=1)
        with private_server(dict(setting.split("=", 1) for setting in settings)) as cluster:
            bench = Bench(cluster, scale, repeats, with_peers=not only_ours)
            results = Results.begin(bench, is_whole=is_whole)
            _measure(bench, list(dict.fromkeys(names or MEASURES)), results, output)
    if results.broken:
        raise click.ClickException(f"broken: {', '.join(results.broken)}")
    if publish:
        try:
            results.publish(PROJECT / "docs/performance.md")
        except ValueError as error:
            raise click.ClickException(str(error)) from error


def _measure(bench: Bench, names: Sequence[str], results: Results, output: Path) -> None:
    _show(HEADINGS)
    for name in names:
        start = time.monotonic()
        try:
            for figure in MEASURES[name](bench):
                results.figures.setdefault(name, []).append(figure)
                _show(figure.cells())
        except (Broken, psycopg.Error) as error:
            results.broken[name] = str(error)
            click.echo(f"{name} is broken: {error}", err=True)
        results.seconds_taken[name] = round(time.monotonic() - start, 1)
        results.save(output)
    if bench.with_peers and {"burst", "work"} <= set(names) - set(results.broken):
        results.bars = bursts.chart_bars(bench)
        results.save(output)
    click.echo(f"\nTook {sum(results.seconds_taken.values()):.0f} s. The results are in {output}.")


def _show(cells: Sequence[str]) -> None:
    click.echo("  ".join(cell.ljust(width) for cell, width in zip(cells, COLUMN_WIDTHS, strict=True)).rstrip())


if __name__ == "__main__":
    main()
