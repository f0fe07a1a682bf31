"""The programs behind make demo, make lint and the set-up."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import need_extension
from tools import check_sql
from tools.cluster import PROJECT, clean_environment


def test_the_demo_catches_up_and_cleans_up():
    shown = subprocess.check_output([sys.executable, "-m", "tools.demo"], cwd=PROJECT, text=True)
    lateness = re.findall(r"^ every-reading \| [\d:]+ +\| +([\d.]+) \| succeeded", shown, re.MULTILINE)
    assert max(map(float, lateness)) > 4
    assert "Hello from run" in shown
    assert re.search(r"^ latest-count \|.*\| missed$", shown, re.MULTILINE)
    assert not Path(re.search(r"server in (\S+)\.$", shown, re.MULTILINE)[1]).exists()


def test_lint_looks_inside_functions_and_triggers(admin):
    need_extension("plpgsql_check")
    admin.execute("""
        SET ROLE app; SELECT recurring.install_cron(); RESET ROLE;
        SET check_function_bodies = off;
        CREATE FUNCTION recurring._unqualified() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN _shown(NULL); END';
        CREATE FUNCTION recurring._quoted() RETURNS int LANGUAGE sql AS 'SELECT missing';
        CREATE FUNCTION recurring._fired() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.missing := 1; RETURN NEW; END';
        CREATE TRIGGER fired BEFORE INSERT ON recurring._installers FOR EACH ROW EXECUTE FUNCTION recurring._fired();
        RESET check_function_bodies""")
    faulty = {finding.partition("(")[0] for finding in check_sql.findings(admin)}
    assert faulty >= {"recurring._unqualified", "recurring._quoted", "recurring._fired"}


def test_without_apt_the_set_up_lists_what_is_missing(tmp_path):
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    environment = clean_environment() | {"PATH": str(tmp_path)}
    done = subprocess.run([PROJECT / "tools/setup.sh", "test"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Install these, then try again:\n  PostgreSQL 15 or newer")
    assert "\n  pg_prove\n" in done.stderr
