"""A copy of examples/django_shop, with the app django_more added to it as "more"."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psycopg

from support import value, wait_for
from tools.cluster import PROJECT

OWNER = "shopkeeper"
SETTINGS = """
INSTALLED_APPS += ["more", "more.for_celery"]
ROOT_URLCONF = "more.views"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""


class Project:
    def __init__(self, cluster, folder, dbname, settings=""):
        self.cluster, self.dbname = cluster, dbname
        self.folder = shutil.copytree(PROJECT / "examples/django_shop", folder / "shop")
        shutil.copytree(Path(__file__).with_name("django_more"), self.folder / "more")
        self.add_settings(SETTINGS + settings)
        self.env = os.environ | {
            "SHOP_DB_NAME": dbname,
            "SHOP_DB_USER": OWNER,
            "SHOP_DB_HOST": cluster.host,
            "PG_RECURRING_DSN": "host=/nonexistent",
        }

    @classmethod
    @contextmanager
    def empty(cls, cluster, folder, settings=""):
        """On a new database."""
        if not cluster.psql(f"SELECT 1 FROM pg_roles WHERE rolname = '{OWNER}'").strip():
            cluster.psql(f"CREATE ROLE {OWNER} LOGIN CREATEDB")
        with cluster.database(OWNER) as dbname:
            yield cls(cluster, folder, dbname, settings)

    @classmethod
    @contextmanager
    def migrated(cls, cluster, folder, settings=""):
        with cls.empty(cluster, folder, settings) as project:
            assert "Brought pg_recurring up to date" in project.manage("migrate")
            yield project

    def add_settings(self, text):
        with open(self.folder / "settings.py", "a") as settings:
            settings.write(f"{text}\n")

    def connect(self):
        return psycopg.connect(self.cluster.dsn(self.dbname, OWNER), autocommit=True)

    def manage(self, *words, status=0, answer=""):
        command = [sys.executable, "manage.py", *words]
        options = {"cwd": self.folder, "env": self.env, "input": answer, "timeout": 240}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr + done.stdout

    @contextmanager
    def running(self, *words):
        with subprocess.Popen([sys.executable, "manage.py", *words], cwd=self.folder, env=self.env) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def agent(self, *options):
        with self.running("recurring", "agent", "--concurrency=1", *options) as agent, self.connect() as db:
            wait_for(lambda: agent.poll() is not None or value(db, "SELECT count(*) FROM recurring.agents"))
            assert agent.returncode is None
            yield agent
        assert agent.returncode == 0
