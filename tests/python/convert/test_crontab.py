"""Reading crontabs. test_crontab_runs.py runs what comes out."""

import os
import pwd
import socket
import subprocess
import sys

import pytest

from support import rows

HOST = socket.gethostname()


@pytest.fixture
def crontab(convert):
    return lambda text, *options, name="crontab", **more: convert(text, *options, name=name, **more)


def commands(converted):
    return [handler.command[-1] for handler in converted.config.handlers.values()]


def test_a_system_crontab(command, fixtures, db):
    converted = command("convert", fixtures / "system.crontab", "--user", "root", "--time-zone", "Europe/Oslo")
    converted.apply(db)
    query = "SELECT schedule, time_zone, missed, overlap, rerun_lost, handler = name FROM recurring.jobs ORDER BY 1"
    assert rows(db, query) == [
        ("11 * * * *", "Europe/Oslo", "skip", "allow", False, True),
        ("2-52/10 * * * sat,sun", "Europe/Oslo", "skip", "allow", False, True),
    ]
    assert commands(converted)[0] == "cd / && run-parts --report /srv/hourly"
    handler = next(iter(converted.config.handlers.values()))
    assert handler.cwd == handler.env["HOME"] == pwd.getpwnam("root").pw_dir
    assert (handler.env["LOGNAME"], handler.env["PATH"]) == ("root", "/usr/local/bin:/usr/bin:/bin")
    for said in (":4: MAILTO", "on_failure", ":8: left out: @reboot warm-up", ":10: left out", "it is www-data's"):
        assert said in converted.errors


def test_users_are_not_merged(command, fixtures):
    assert command("convert", fixtures / "system.crontab").refused("root, www-data", "--user")
    assert command("convert", fixtures / "system.crontab", "--user", "www-data").job["time_zone"] == "Asia/Kolkata"


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("~/bin/back_up --password=hunter2 >> ~/log 2>&1", "back_up"),
        ("cd /srv/app && /usr/bin/php8.2 artisan schedule:run", "php8.2-artisan"),
        ("TOKEN=hunter2 nice -n 19 python3 -u /srv/sync.py hunter2", "python3-sync.py"),
        ("curl -fsS https://user:hunter2@example.com/hunter2", "curl"),
        ("/bin/sh -c 'mysql -phunter2; true'", "sh"),
        ("test -x /usr/sbin/a || { cd / && run-parts --report /srv/daily; }", "run-parts-daily"),
    ],
)
def test_a_name_shows_the_program_and_no_argument(crontab, line, title):
    (name,) = crontab(f"@daily {line}\n").jobs
    assert name.rpartition("-")[0] == f"{HOST}:{title}"


def test_names_do_not_depend_on_order_or_time(crontab):
    lines = ["0 1 * * * /bin/a 1", "0 2 * * * /bin/a 2", "0 3 * * * /bin/b", "0 4 * * * /bin/b"]
    jobs = crontab("\n".join(lines)).jobs
    assert len(jobs) == 4
    assert crontab("\n".join(["# new", *reversed(lines)])).jobs == jobs
    assert crontab("30 9 * * * /bin/a 1").jobs.keys() < jobs.keys()


def test_a_line_that_is_there_twice_runs_twice(crontab):
    converted = crontab("@daily /bin/a\n@daily /bin/a\n")
    assert commands(converted) == ["/bin/a", "/bin/a"]
    assert len({job["handler"] for job in converted.jobs.values()}) == 2
    assert "both will run" in converted.errors


def test_only_a_shared_crontab_leaves_out_the_host(crontab, monkeypatch):
    def identity(host, *options):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        config = crontab("@daily /bin/a\n", *options).config
        return {config.source, *config.jobs, *config.handlers}

    assert identity("web1").isdisjoint(identity("web2"))
    assert identity("web1", "--shared") == identity("web2", "--shared")


def test_files_converted_apart_do_not_remove_each_others_jobs(crontab, db):
    for name in ("one", "two"):
        crontab(f"@daily root /bin/{name}\n", name=f"cron.d/{name}").apply(db)
    assert len(rows(db, "SELECT FROM recurring.jobs")) == 2


def test_zones(crontab, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Chatham")
    converted = crontab(
        "TZ=UTC\n@daily /bin/a\nCRON_TZ='Asia/Tokyo'\n@daily /bin/b\nCRON_TZ=Nowhere\n@daily /bin/c\n"
        "CRON_TZ=\n@daily /bin/d\n",
        zone=None,
    )
    assert [job["time_zone"] for job in converted.jobs.values()] == ["Pacific/Chatham", "Asia/Tokyo", "Pacific/Chatham"]
    assert ":1: TZ is the commands' zone only" in converted.errors
    assert ":6: left out" in converted.errors
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    assert crontab("@daily /bin/a\n", zone=None).refused("--time-zone")


def test_as_people_save_it(crontab):
    clean = crontab("A=1\n5 4 * jan mon /bin/echo é\n").path.read_text()
    assert crontab("\ufeff  # Zürich\r\n\r\n\tA = 1 \r\n 5\t4  * JAN\tMON   /bin/echo é \t").path.read_text() == clean
    assert "/bin/echo é" in clean


@pytest.mark.parametrize(
    ("line", "name", "options", "expected"),
    [
        ("root /bin/a", "crontab", (), "/bin/a"),
        ("php /srv/a.php", "crontab", (), "php /srv/a.php"),
        ("backup --full", "crontab", (), "backup --full"),
        ("acme-tool renew", "crontab", (), "acme-tool renew"),
        ("acme /bin/a", "cron.d/acme", (), "/bin/a"),
        ("acme /bin/a", "crontab", ("--from", "system-crontab"), "/bin/a"),
        ("root /bin/a", "crontab", ("--from", "user-crontab"), "root /bin/a"),
    ],
)
def test_the_sixth_field(crontab, line, name, options, expected):
    assert commands(crontab(f"0 1 * * * {line}\n", *options, name=name)) == [expected]


def test_a_sixth_field_that_could_be_either(crontab):
    assert crontab("0 1 * * * acme /bin/a\n").refused('"acme" could be a user or a program', "--from system-crontab")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("export A=1", "left out"),
        ("0 1 * * *", "no command"),
        ("0 25 * * * /bin/b", "not a valid hour"),
        ("0 1 * * /bin/b c", "not a valid weekday"),
        ("@daily /bin/b \0", "NUL"),
        (f"@daily /bin/b {'x' * 32000}", "32,000 characters"),
        ("LOGNAME=other", "not carried over"),
        ("PATH=$PATH:/opt/bin", "nothing in it is expanded"),
        ("A=1 # one", "comment is part of"),
        ("@daily /bin/date +%F", "ends at its first %"),
        ("@daily -n /bin/b", "option -n"),
    ],
)
def test_each_doubtful_line_is_named(crontab, line, said):
    (warning, *_) = crontab(f"@daily /bin/a\n{line}\n").errors.splitlines()
    assert "crontab:2: " in warning
    assert said in warning


def test_random_delay_is_jitter(crontab):
    assert crontab("RANDOM_DELAY=10\n@daily /bin/a\n").job["jitter"] == "10 minutes"


def test_leftovers_in_cron_d_are_not_brought_to_life(crontab):
    assert crontab("@daily root /bin/a\n", name="cron.d/a.dpkg-old").refused("cron does not read")


def test_standard_input():
    done = subprocess.run(
        [sys.executable, "-m", "pg_recurring", "convert", "-", "--shared"],
        input="@daily /bin/echo é\n".encode(),
        env=os.environ | {"TZ": "UTC", "PYTHONIOENCODING": "ascii"},
        capture_output=True,
        check=True,
    )
    assert "/bin/echo é" in done.stdout.decode()
    assert f"{pwd.getpwuid(os.getuid()).pw_name}:crontab" in done.stdout.decode()
