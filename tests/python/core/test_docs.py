"""The README, the SQL reference and the troubleshooting page do what they say."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

import tutorial
from agents import Agent, enqueue, finished, sleeping_backend
from support import rows, value, wait_for
from tools.cluster import PROJECT


def pages(*patterns):
    return sorted(str(page.relative_to(PROJECT)) for pattern in patterns for page in PROJECT.glob(pattern))


MANUAL = pages("docs/*.md")
OTHER_PAGES = pages("examples/**/*.md", "tests/**/README.md")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.M | re.S)


def run_in_psql(cluster, dbname, script):
    command = [cluster.bin / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1"]
    subprocess.run(command, input=script, text=True, env=cluster.environment(dbname, "app"), check=True)


def test_the_readmes_example(cluster, tmp_path):
    (tmp_path / "jobs.py").write_text(blocks("README.md", "python")[0])
    (command,) = [shlex.split(block, comments=True) for block in blocks("README.md", "sh") if " agent " in block]
    cluster.psql("CREATE DATABASE shop OWNER app")
    run_in_psql(cluster, "shop", blocks("README.md", "sql")[0])
    agent = Agent(command[2:], tmp_path / "log", {"PGHOST": cluster.host}, tmp_path)
    try:
        with psycopg.connect(cluster.dsn("shop", "app"), autocommit=True) as db:
            agent.wait_for_log("is ready")
            ended = [
                finished(db, run_id) for (run_id,) in rows(db, "SELECT recurring.run_now(name) FROM recurring.jobs")
            ]
            assert [run.state for run in ended] == ["succeeded"] * 3
            assert any(run.output.startswith("report for 2") for run in ended)
            assert rows(db, "TABLE recurring.health") == []
    finally:
        agent.kill()


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md", *MANUAL, *OTHER_PAGES])
def test_links_lead_somewhere(page):
    broken = []
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (PROJECT / page).read_text()):
        target = (PROJECT / page).parent / link if link else PROJECT / page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(f"{link}#{anchor}")
    assert broken == []
    assert page not in MANUAL or f"({page})" in (PROJECT / "README.md").read_text()


def test_the_tutorial(cluster, tmp_path):
    tutorial.follow(cluster, Path(sys.executable).parent, tmp_path)


def test_the_examples_about_runs(cluster, dbname, db):
    run_in_psql(cluster, dbname, "\n".join(blocks("docs/runs.md", "sql")))
    assert rows(db, "SELECT key, state, scheduled_for::date::text FROM recurring.runs") == [
        ("remind-42", "cancelled", "2030-03-08")
    ]
    assert rows(db, "SELECT name, max_running, paused FROM recurring.queues") == [("heavy", 2, True)]


def test_the_protocols_worker(cluster, dbname, db):
    (program,) = blocks("docs/protocol.md", "python")
    run_id = enqueue(db, handler="greet", args="Ada")
    with subprocess.Popen([sys.executable, "-c", program], env=cluster.environment(dbname, "app")) as worker:
        try:
            assert finished(db, run_id).output == "Hello, Ada"
        finally:
            worker.kill()


def test_the_references_examples(cluster, dbname, db):
    examples = [block for page in ("sql", "history", "testing") for block in blocks(f"docs/{page}.md", "sql")]
    run_in_psql(cluster, dbname, "\n".join(examples))
    assert value(db, "SELECT count(*) FROM recurring.jobs") == 5
    (program,) = blocks("docs/sql.md", "python")
    subprocess.run([sys.executable, "-c", program], env=os.environ | cluster.environment(dbname, "app"), check=True)
    assert value(db, "SELECT make_date(extract(year FROM now())::int, 12, 25) = ANY (dates) FROM recurring.calendars")


def undocumented(db, manual):
    """The public names that the manual's text does not show as code in their own context. Examples do not count.

    A function must be written as a call. Its arguments must be in a section that has it, and a
    view's columns in a section that has the view.
    """
    sections = re.split(r"^#+ ", re.sub(r"^```.*?^```", "", manual, flags=re.M | re.S), flags=re.M)
    functions = """SELECT proname, array_remove(coalesce(proargnames, '{}'), 'owner') FROM pg_proc
                   WHERE pronamespace = 'recurring'::regnamespace AND proname !~ '^_'"""
    views = """SELECT table_name, array_remove(array_agg(column_name::text), 'owner') FROM information_schema.columns
               WHERE table_schema = 'recurring' AND table_name !~ '^_'
                 -- The reference gives these once, as the arguments of schedule.
                 AND NOT (table_name = 'jobs' AND column_name IN (
                     SELECT unnest(proargnames) FROM pg_proc WHERE oid = 'recurring.schedule'::regproc))
               GROUP BY 1"""
    missing = set()
    for query, form in (functions, r"`(CALL )?(recurring\.)?{0}\("), (views, r"`(recurring\.)?{0}`"):
        for name, parts in rows(db, query):
            about = [section for section in sections if re.search(form.format(name), section, re.M)]
            code = re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", "".join(about))))
            missing |= {f"{name}.{part}" for part in set(parts) - set(code)} if about else {name}
    return missing


@pytest.fixture(scope="module")
def reference():
    names = "sql sql-jobs runs history work schedules pipelines protocol monitoring security deploying backups testing"
    return "".join((PROJECT / f"docs/{name}.md").read_text() for name in [*names.split(), "pg_cron"])


def test_the_reference_names_every_function_argument_and_column(db, reference):
    assert undocumented(db, reference) == set()


def test_a_name_that_the_reference_has_only_elsewhere_is_missed(db, reference):
    db.execute("""
        CREATE FUNCTION recurring.timeout() RETURNS integer RETURN 1;
        CREATE FUNCTION recurring.drop_calendar(name text, priority integer) RETURNS integer RETURN 1;
        CREATE VIEW recurring.history AS SELECT 1 AS job;
        ALTER VIEW recurring.versions RENAME agents TO jitter""")
    without_a_row = re.sub(r"^\| `backfill\(.*\n", "", reference, flags=re.M).replace("`backfill(...", "`...")
    expected = {"timeout", "drop_calendar.priority", "history", "versions.jitter", "backfill"}
    assert undocumented(db, without_a_row) == expected


def test_each_troubleshooting_answer(db, agents):
    health, why_not, why_twice, running, who, stop = blocks("docs/troubleshooting.md", "sql")
    db.execute("""
        SELECT recurring.schedule('nightly', '24 hours', 'SELECT 1', start_at => now() - interval '50 hours',
                                  grace => '3 days'),
               recurring.tick()""")
    assert [row[0] for row in rows(db, health)] == ["no_agent", "missed"]
    assert [(what, why[:20]) for _, what, why in rows(db, why_not)] == [
        ("next", "active: Every 24 hou"),
        ("queued", "waiting for an agent"),
        ("skipped", rows(db, "SELECT left('missed, since ' || first_occurrence, 20) FROM recurring.skips")[0][0]),
    ]

    db.execute("SELECT recurring.release(run_id, token) FROM recurring.claim('stopped')")
    agents.start()
    wait_for(lambda: [row[7] for row in rows(db, why_twice)] == ["succeeded", "lost"])

    db.execute("UPDATE recurring.jobs SET priority = 1")
    assert rows(db, who)[0][1:] == ("app", "updated", {"priority": 100}, {"priority": 1})

    run_id = enqueue(db, "SELECT pg_sleep(600)")
    backend = sleeping_backend(db)
    assert [(row[0], row[4]) for row in rows(db, running)] == [(run_id, backend)]
    db.execute(stop)
    assert finished(db, run_id).state == "cancelled"
    assert [row[0] for row in rows(db, health)] == ["paused_all"]
