"""The systemd unit reaches the database that psql would, and lets handlers make the usual system calls."""

import shlex
import subprocess
import sys

import pytest

from support import value
from tools.cluster import clean_environment, run


def unit(folder, environment, *options):
    """Its settings, each as a list of words."""
    command = [sys.executable, "-m", "pg_recurring", "systemd-unit", "--user=app", *options]
    environment = clean_environment() | {"HOME": str(folder)} | environment
    text = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True).stdout
    settings = {}
    for line in text.splitlines():
        name, is_setting, words = line.partition("=")
        if is_setting and not line.startswith("#"):
            settings.setdefault(name, []).extend(shlex.split(words))
    return settings


@pytest.mark.parametrize(
    ("environment", "options"),
    [
        ({"PGSERVICE": "shop", "PGSERVICEFILE": ".pg_service.conf"}, []),
        ({"PGDATABASE": "postgres"}, ["--dsn=service=shop"]),
    ],
    ids=["a service in the shell", "a service above PGDATABASE"],
)
def test_the_units_agent_serves_the_services_database(cluster, dsn, db, tmp_path, environment, options):
    (tmp_path / ".pg_service.conf").write_text("\n".join(["[shop]", *dsn.split(), ""]))
    db.execute("SELECT recurring.enqueue('SELECT 1')")
    settings = unit(tmp_path, environment | {"PGHOST": "/nonexistent"}, *options)
    as_the_service = dict(word.split("=", 1) for word in settings["Environment"])
    subprocess.run([*settings["ExecStart"], "--once"], cwd="/", env=as_the_service, check=True)
    assert value(db, "SELECT state FROM recurring.runs") == "succeeded"


def test_files_are_named_in_full_and_secrets_left_out(tmp_path):
    environment = {"PGSSLROOTCERT": "my ca.pem", "PGPASSFILE": "pass", "PGPASSWORD": "sesame", "PGAPPNAME": "5% $of"}
    settings = unit(tmp_path, environment, "--dsn=sslcert=me.pem sslrootcert=system sslpassword=sesame")
    assert sorted(settings["Environment"]) == [
        "PGAPPNAME=5%% $of",
        f"PGPASSFILE={tmp_path}/pass",
        f"PGSSLROOTCERT={tmp_path}/my ca.pem",
    ]
    assert settings["ExecStart"][-1] == f"--dsn=sslcert={tmp_path}/me.pem sslrootcert=system"


def test_the_filter_lets_make_and_chgrp_work(tmp_path):
    def calls(group):
        names = [line.strip() for line in run("systemd-analyze", "syscall-filter", group).splitlines()[1:]]
        return {call for name in names for call in (calls(name) if name.startswith("@") else [name])}

    allowed = set()
    for word in unit(tmp_path, {})["SystemCallFilter"]:
        allowed = allowed - calls(word[1:]) if word.startswith("~") else allowed | calls(word)
    assert allowed >= {"setresuid", "setresgid", "fchownat"}
    assert not allowed & {"mount", "reboot", "init_module", "ptrace"}
