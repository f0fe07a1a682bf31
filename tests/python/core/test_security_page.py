"""The recipes of docs/security.md keep out whom they say they do."""

import re
import subprocess

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege

from agents import finished
from support import rows, value
from tools.cluster import PROJECT

PAGE = (PROJECT / "docs/security.md").read_text()


@pytest.fixture
def recipe(admin, dbname):
    """Gives a section's blocks of code. Its roles are created, with the database's name after their own."""
    roles = "billing", "grafana", "support", "auditor"
    for role in roles:
        admin.execute(f"CREATE ROLE {role}_{dbname} LOGIN")

    def code(heading):
        section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
        section = re.sub(rf"\b({'|'.join(roles)})\b", rf"\1_{dbname}", section)
        return re.findall(r"^```\w+\n(.*?)^```", section, re.M | re.S)

    return code


def connect(cluster, dbname, role):
    return psycopg.connect(cluster.dsn(dbname, f"{role}_{dbname}"), autocommit=True)


def test_a_reader_sees_everything_and_changes_nothing(cluster, dbname, db, recipe):
    db.execute(*recipe("Letting a role in"))
    db.execute("SELECT recurring.enqueue('SELECT 1')")
    with connect(cluster, dbname, "grafana") as grafana, connect(cluster, dbname, "billing") as revoked:
        assert rows(grafana, "SELECT owner, sql FROM recurring.runs") == [("app", "SELECT 1")]
        for conn in grafana, revoked:
            with pytest.raises(InsufficientPrivilege):
                conn.execute("SELECT recurring.enqueue('SELECT 1')")


def test_a_role_starts_just_one_job(cluster, dbname, db, agents, recipe):
    db.execute("SELECT recurring.schedule('export', '@manual', 'CREATE TABLE exported AS SELECT current_user::text')")
    db.execute(*recipe("Letting a role start just one job"))
    with connect(cluster, dbname, "support") as support, connect(cluster, dbname, "billing") as other:
        run_id = value(support, "SELECT start_export()")
        for conn, statement in [
            (support, "SELECT recurring.run_now('export', owner => 'app')"),
            (support, "TABLE recurring.runs"),
            (other, "SELECT start_export()"),
        ]:
            with pytest.raises(InsufficientPrivilege):
                conn.execute(statement)
    agents.once()
    assert finished(db, run_id).state == "succeeded"
    assert value(db, "TABLE exported") == "app"


def test_the_copy_keeps_what_the_owner_rewrites_and_erases(cluster, dbname, db, recipe):
    table, script = recipe("A history that its owner cannot rewrite")
    auditor = f"auditor_{dbname}"
    db.execute(
        "SELECT recurring.grant_access(%s, read_only => true), recurring.grant_access(%s)",
        [auditor, f"billing_{dbname}"],
    )
    with cluster.database(owner=auditor) as audit, connect(cluster, dbname, "billing") as owner:
        cluster.psql(table, audit, auditor)
        script = script.replace("dbname=shop", f"dbname={dbname}").replace("dbname=audit", f"dbname={audit}")
        environment = cluster.environment()
        environment["PATH"] = f"{cluster.bin}:{environment['PATH']}"

        def copy():
            subprocess.run(["bash", "-o", "pipefail", "-c", script], env=environment, check=True)
            query = "SELECT coalesce(record ->> 'error', record ->> 'action') FROM history ORDER BY 1"
            return cluster.psql(query, audit, auditor).splitlines()

        owner.execute("SELECT recurring.schedule('pay', '@manual', 'SELECT 1'), recurring.run_now('pay')")
        owner.execute("SELECT recurring.fail(run_id, token, 'paid twice') FROM recurring.claim('test')")
        assert copy() == copy() == ["created", "paid twice", "run_now"]
        owner.execute("UPDATE recurring._history SET error = 'a mishap'")
        assert copy() == ["a mishap", "created", "paid twice", "run_now"]
        owner.execute("SELECT recurring.unschedule('pay', purge => true)")
        assert rows(owner, "TABLE recurring.runs") == []
        assert {"paid twice", "purged"} <= set(copy())
        with pytest.raises(RuntimeError, match="permission denied"):
            cluster.psql("DELETE FROM history", audit, f"billing_{dbname}")
