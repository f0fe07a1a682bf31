"""Installing a released version, from the script that was kept of it."""

from pg_recurring.install.scripts import Scripts
from tools.cluster import PROJECT

RELEASES = sorted(path.stem.split("--")[1] for path in PROJECT.glob("sql/releases/*") if path.stem.count("--") == 1)


class Released(Scripts):
    def __init__(self, version):
        self.version = version

    def install(self):
        return (PROJECT / f"sql/releases/pg_recurring--{self.version}.sql").read_text()
