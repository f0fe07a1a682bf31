"""What reaches a terminal, a pipe and a shell."""

import os
import pty
import re
import signal
import subprocess
import sys

import psutil
import pytest
from rich.cells import cell_len

from pg_recurring.cli import terminal
from support import value, wait_for

COMMAND = [sys.executable, "-m", "pg_recurring"]
HOSTILE = "[bold]x[/oops] :smile: \x1b]0;title\x07\x9b31m\u202e\r"
SHOWN = r"[bold]x[/oops] :smile: \x1b]0;title\x07\x9b31m\u202e\r"


def on_a_terminal(*words, **environ):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "200"} | environ
    with subprocess.Popen([*COMMAND, *words], stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        # cat ends with an I/O error when the command closes the terminal.
        output = subprocess.run(["cat"], stdin=ours, capture_output=True).stdout
    os.close(ours)
    return output.decode()


def test_users_text_is_shown_and_never_obeyed(cli, db, write):
    cli("schedule", HOSTILE, "@daily", "--handler", HOSTILE, "--comment", HOSTILE, "--queue", HOSTILE)
    cli("run", HOSTILE)
    db.execute("SELECT recurring.fail(run_id, token, %s, %s) FROM recurring.claim(%s)", (HOSTILE,) * 3)
    commands = [["jobs"], ["runs"], ["show", HOSTILE], ["show", "--run", 1], ["next"], ["status"], ["pause", HOSTILE]]
    for words in commands:
        output = cli(*words, code=2 if words == ["status"] else 0).output
        assert SHOWN in output, words
        assert not re.search("[\x1b\x07\x9b\u202e\r]", output), words
    assert SHOWN in cli("show", HOSTILE + "?", code=1).stderr
    assert "\x07" not in cli("jobs", "a", HOSTILE, code=2).stderr
    assert cli("jobs", "--json").stdout.isascii()
    assert cli.json("jobs")[0]["name"] == HOSTILE

    waiting = on_a_terminal("run", HOSTILE, "--wait-timeout", "0.3")
    assert "0:00:00" in waiting
    assert "Traceback" not in waiting
    assert "\x07" not in waiting


@pytest.mark.parametrize("width", [60, 80, 120])
def test_tables_fit_the_terminal(cli, db, monkeypatch, width):
    for name in ("short", "日本語の名前" * 20, "long-" * 50):
        cli("schedule", name, "0 7 * * mon-fri America/Argentina/Buenos_Aires", f"SELECT '{'x' * 200}'::int")
        cli("run", name)
    db.execute("CALL recurring.work()")
    assert "long-" * 50 in cli("jobs").stdout
    monkeypatch.setattr(terminal, "width", lambda: width)
    for command in ("jobs", "runs"):
        lines = cli(command).stdout.splitlines()
        assert len(lines) == 4
        assert max(map(cell_len, lines)) <= width
        assert "STATE" in lines[0]


def test_output_taller_than_the_screen_goes_through_the_pager(cli):
    output = on_a_terminal("next", "@daily", "-n", "30", LINES="20", PAGER="sed s/^/paged:/")
    assert output.count("paged:") == 31


def test_a_closed_pipe_ends_quietly(cli):
    with subprocess.Popen([*COMMAND, "next", "@daily"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_full_disk_is_an_error(cli):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*COMMAND, "export"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.stderr, done.returncode) == ("error: No space left on device\n", 1)


def test_ctrl_c_during_an_apply_changes_nothing(cli, write, db, admin):
    cli("apply", write("{source: a, jobs: {held: {schedule: '@daily', sql: SELECT 1}}}"))
    file = write("{source: a, calendars: {bank: []}, jobs: {held: {sql: SELECT 2}}}")
    with db.transaction(force_rollback=True):
        db.execute("SELECT recurring.pause('held')")
        with subprocess.Popen([*COMMAND, "apply", file], stderr=subprocess.PIPE) as process:
            wait_for(lambda: value(admin, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
            # psycopg cancels a statement only if the signal finds it waiting for the answer.
            wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
            process.send_signal(signal.SIGINT)
            assert (process.stderr.read(), process.wait()) == (b"\n", 130)
    assert value(db, "SELECT count(*) FROM recurring.calendars") == 0


def test_a_file_can_come_through_a_pipe(cli, db):
    subprocess.run([*COMMAND, "apply", "-"], input=b"{source: a, jobs: {piped: {sql: SELECT 1}}}", check=True)
    assert value(db, "SELECT name FROM recurring.jobs") == "piped"


def test_bash_completes_job_names(cli):
    for name in ("nightly", "night; reboot", "other"):
        cli("schedule", name, "@daily", "SELECT 1")
    script = cli("completion", "bash").stdout + (
        "\nCOMP_WORDS=(pg-recurring show ni); COMP_CWORD=2; "
        '_pg_recurring_completion pg-recurring; echo "${COMPREPLY[@]}"'
    )
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.stdout == "nightly\n"


def test_the_frame_imports_nothing_heavy():
    code = "import sys, pg_recurring.cli, pg_recurring.config; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"rich", "yaml", "pg_recurring.client", "pg_recurring.convert", "pg_recurring.web"} & set(loaded)
