"""The primary dies under load, and agents with a multi-host connection string carry on with its standby."""

import pytest

from faults import workload
from faults.chaos import Chaos, server
from support import value, wait_for
from tools.cluster import Cluster, run


class Standby(Cluster):
    def __init__(self, primary):
        # Not --write-recovery-conf: it names options that the server's own libpq, if older, does not know.
        super().__init__({**workload.SERVER, "primary_conninfo": primary.dsn()})
        self._primary = primary

    def initialise(self):
        options = ("--checkpoint=fast", "--no-sync", f"--dbname={self._primary.dsn()}")
        run(self.bin / "pg_basebackup", *options, f"--pgdata={self.data}", as_server=True)
        (self.data / "standby.signal").touch()


def set_and_reload(cluster, setting, to):
    cluster.psql(f"ALTER SYSTEM SET {setting} = '{to}'")
    cluster.pg_ctl("reload")


def replication(primary):
    return primary.psql("SELECT sync_state FROM pg_stat_replication").strip()


def wait_for_work(chaos):
    """Until a chain has run to its end again, something has been skipped, and long work is under way."""
    query = """
        SELECT bool_or(job = 'report' AND state = 'succeeded' AND finished_at > %s)
               AND bool_or(job LIKE 'long-%%' AND state = 'running') AND EXISTS (SELECT FROM recurring.skips)
        FROM recurring.runs"""
    with chaos.connect() as conn:
        since = value(conn, "SELECT now()")
        wait_for(lambda: value(conn, query, since))
        return value(conn, "SELECT max(finished_at) FROM recurring.runs")


@pytest.fixture
def pair(tmp_path):
    with server() as primary, Standby(primary) as standby:
        dsn = f"host={standby.host},{primary.host} dbname=app user=app"
        with Chaos(tmp_path, dsn, primary) as chaos:
            yield primary, standby, chaos


def fail_over(primary, standby, chaos):
    """Returns when the last run that the standby knew of had finished."""
    primary.stop("immediate")
    chaos.cluster = standby
    with chaos.connect() as conn:
        known_until = value(conn, "SELECT max(finished_at) FROM recurring.runs")
    standby.pg_ctl("promote")
    chaos.settle()
    return known_until


def test_with_a_synchronous_standby_the_whole_ledger_holds(pair):
    primary, standby, chaos = pair
    set_and_reload(primary, "synchronous_standby_names", "*")
    wait_for(lambda: replication(primary) == "sync")
    wait_for_work(chaos)
    fail_over(primary, standby, chaos)
    chaos.check_executions(primary)


def test_where_commits_are_lost_the_records_and_the_data_still_agree(pair):
    primary, standby, chaos = pair
    wait_for_work(chaos)
    set_and_reload(standby, "primary_conninfo", "")
    wait_for(lambda: not replication(primary))
    worked_until = wait_for_work(chaos)
    assert fail_over(primary, standby, chaos) < worked_until
