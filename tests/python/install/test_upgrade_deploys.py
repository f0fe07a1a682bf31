"""What agents of 0.2.0 have applied can be rolled back after the upgrade."""

from psycopg.types.json import Jsonb

from pg_recurring.config import Config, apply_configs
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from support import rows
from tests.python.install.releases import Released

JOB = {"schedule": "@daily", "sql": "SELECT 1"}
V1 = {"by hand": JOB, "by file": JOB}
V2 = {"by hand": JOB, "by file": JOB | {"paused": True}, "alert": JOB}


def test_a_rollback_after_the_upgrade_ends_only_the_declared_pauses(db, admin):
    admin.execute("DROP EXTENSION pg_recurring; DROP SCHEMA IF EXISTS recurring")
    database.install(db, Released("0.2.0"), plain=True)
    for jobs, queues in [(V1, {}), (V2, {"by file": {"paused": True}})]:
        with db.transaction():
            db.execute("SELECT recurring.offer('a', %s)", [Jsonb({"shop": {"jobs": jobs, "queues": queues}})])
            db.execute("SELECT recurring.apply('shop', %s)", [Jsonb(jobs)])
    db.execute("SELECT recurring.set_queue(name, paused => true) FROM unnest(ARRAY['by file', 'by hand']) name")
    db.execute("SELECT recurring.pause('by hand'), recurring.configure('on_problem', 'alert')")
    database.upgrade(db, Scripts())

    assert dict(apply_configs(db, [Config(source="shop", jobs=V1)])[0])["alert"] == "kept"
    paused = "SELECT name FROM recurring.jobs WHERE paused UNION ALL SELECT name FROM recurring.queues WHERE paused"
    assert rows(db, paused) == [("by hand",), ("by hand",)]
