"""pause and resume say what they did, and to whom."""

from support import rows


def test_pause_all_says_whose_and_all_owners_leaves_out_none(cli, cluster, dbname, admin):
    as_superuser = ("--dsn", cluster.dsn(dbname))
    me = admin.info.user
    paused = "SELECT owner FROM recurring.health WHERE problem = 'paused_all' ORDER BY owner"
    cli("enqueue", "SELECT 1")
    said = cli("pause", "--all", *as_superuser)
    assert said.stdout.startswith(f'Paused everything of "{me}".')
    assert 'did not pause the jobs of "app"' in said.stderr
    assert rows(admin, paused) == [(me,)]

    assert cli.json("pause", "--all-owners", *as_superuser)["owners"] == ["app", me]
    assert rows(admin, paused) == [("app",), (me,)]
    cli("resume", "--all", "--all-owners", *as_superuser)
    assert rows(admin, paused) == []
    assert "not both" in cli("pause", "--all-owners", "--owner", "app", code=2).stderr
