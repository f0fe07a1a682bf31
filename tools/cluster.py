"""A private, throwaway PostgreSQL server with this checkout's extension installed.

The server finds its share folder relative to its binary, so a copy of the installation under a temporary root takes
the extension without touching the machine's files. It listens on a Unix socket only.
"""

from __future__ import annotations

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
PG_CONFIG = os.environ.get("PG_CONFIG", "pg_config")
SUPERUSER = "postgres"


def pg_config(option: str) -> Path:
    return Path(run(PG_CONFIG, f"--{option}").strip())


def clean_environment() -> dict[str, str]:
    """The environment without what could point a program at another server, or at an outer Make."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PG", "MAKE"))}


def run(*command: str | Path, as_server: bool = False) -> str:
    """Run a command and return its output. PostgreSQL refuses root, so root runs server programs as nobody."""
    account = pwd.getpwnam("nobody") if as_server and os.geteuid() == 0 else None
    done = subprocess.run(
        command,
        cwd="/",
        env=clean_environment(),
        user=account and account.pw_uid,
        group=account and account.pw_gid,
        extra_groups=account and [],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Cluster:
    """Use as a context manager. With extension=False the server lacks our files, as a managed one does."""

    def __init__(self, settings: Mapping[str, str] | None = None, *, extension: bool = True) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="pg_recurring."))
        self.data = self.root / "data"
        self.log = self.root / "server.log"
        self.host = str(self.root)
        self.port = 5432
        self.settings = {"listen_addresses": "", "unix_socket_directories": self.host, **(settings or {})}
        self.extension = extension
        self.bin = self._private(pg_config("bindir"))
        self._database_numbers = itertools.count()

    def __enter__(self) -> Cluster:
        try:
            self._copy_installation()
            self.initialise()
            with (self.data / "postgresql.conf").open("a") as conf:
                conf.writelines(f"{name} = '{value}'\n" for name, value in self.settings.items())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.root)

    def dsn(self, dbname: str = "postgres", user: str = SUPERUSER) -> str:
        return f"host={self.host} port={self.port} dbname={dbname} user={user}"

    def environment(self, dbname: str = "postgres", user: str = SUPERUSER) -> dict[str, str]:
        """An environment in which libpq's defaults lead to this server."""
        target = {"PGHOST": self.host, "PGPORT": str(self.port), "PGDATABASE": dbname, "PGUSER": user}
        return clean_environment() | target

    def psql(self, command: str, dbname: str = "postgres", user: str = SUPERUSER) -> str:
        options = ("--no-psqlrc", "--no-align", "--tuples-only", "--quiet")
        return run(self.bin / "psql", *options, f"--command={command}", self.dsn(dbname, user))

    @contextmanager
    def database(self, owner: str = SUPERUSER, template: str = "template1") -> Iterator[str]:
        """Give the name of a new database, and drop it afterwards."""
        name = f"scratch_{next(self._database_numbers)}"
        self.psql(f"CREATE DATABASE {name} OWNER {owner} TEMPLATE {template}")
        try:
            yield name
        finally:
            self.psql(f"DROP DATABASE {name} WITH (FORCE)")

    def install_extension(self, checkout: Path) -> None:
        run("make", "-s", "-C", checkout, "install", f"DESTDIR={self.root}", f"PG_CONFIG={PG_CONFIG}")

    def initialise(self) -> None:
        """Fill the data folder."""
        options = ("--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", f"--username={SUPERUSER}")
        run(self.bin / "initdb", *options, self.data, as_server=True)

    def start(self) -> None:
        self.pg_ctl("start", f"--log={self.log}")

    def stop(self, mode: str = "fast") -> None:
        self.pg_ctl("stop", f"--mode={mode}")

    def pg_ctl(self, *arguments: str) -> None:
        run(self.bin / "pg_ctl", "--wait", f"--pgdata={self.data}", *arguments, as_server=True)

    def _private(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def _copy_installation(self) -> None:
        self.bin.mkdir(parents=True)
        for program in pg_config("bindir").iterdir():
            if program.name in ("postgres", "initdb", "pg_ctl"):
                shutil.copy(program, self.bin)
            else:
                (self.bin / program.name).symlink_to(program)
        libraries, share = pg_config("pkglibdir"), pg_config("sharedir")
        self._private(libraries).parent.mkdir(parents=True, exist_ok=True)
        self._private(libraries).symlink_to(libraries)
        shutil.copytree(
            share,
            self._private(share),
            copy_function=os.symlink,
            ignore=shutil.ignore_patterns("pg_recurring*", "man"),
            ignore_dangling_symlinks=True,
        )
        if self.extension:
            self.install_extension(PROJECT)
        if os.geteuid() == 0:
            shutil.chown(self.root, "nobody")
