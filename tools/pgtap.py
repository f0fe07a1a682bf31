"""Run pgTAP files through pg_prove, on the extension and again on the plain installation.

Each file runs as the ordinary role "app", which owns the database and has installed pg_recurring in it.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from pg_recurring.base.connection import connect
from pg_recurring.install import database
from pg_recurring.install.scripts import Scripts
from tools.cluster import PROJECT, Cluster

FORMS = ("extension", "plain")


def prove(cluster: Cluster, form: str, files: list[Path], verbose: bool) -> bool:
    print(f"pgTAP, {form} installation", flush=True)
    with cluster.database(owner="app") as name:
        cluster.psql("CREATE EXTENSION pgtap", name)
        with connect(cluster.dsn(name, "app")) as conn:
            database.install(conn, Scripts(), plain=form == "plain")
        options = ["--psql-bin", cluster.bin / "psql"]
        command = ["pg_prove", "--norc", *options, "--verbose" if verbose else "--failures", *files]
        return subprocess.run(command, env=cluster.environment(name, "app")).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.pgtap", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: all of tests/sql")
    parser.add_argument("--only", choices=FORMS, help="use just this form of installation")
    parser.add_argument("--verbose", "-v", action="store_true", help="show every assertion")
    arguments = parser.parse_args()
    files = arguments.files or sorted(PROJECT.glob("tests/sql/**/*.sql"))
    with Cluster({"fsync": "off"}) as cluster:
        cluster.psql("CREATE ROLE app LOGIN")
        forms = [arguments.only] if arguments.only else FORMS
        return 0 if all(prove(cluster, form, files, arguments.verbose) for form in forms) else 1


if __name__ == "__main__":
    sys.exit(main())
