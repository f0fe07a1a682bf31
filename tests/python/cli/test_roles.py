"""grant-access, revoke-access and reassign."""


def test_a_role_watches_then_takes_over_and_is_shut_out(cli, admin, cluster, dbname):
    admin.execute("CREATE ROLE cli_heir LOGIN")
    as_heir, as_superuser = ("--dsn", cluster.dsn(dbname, "cli_heir")), ("--dsn", cluster.dsn(dbname))
    cli("schedule", "a", "@daily", "SELECT 1")
    cli("grant-access", "cli_heir", "--read-only")
    assert [job["name"] for job in cli.json("jobs", *as_heir)] == ["a"]
    assert cli.json("show", "a", "--owner", "app", *as_heir)["upcoming"] != []
    cli("pause", "a", "--owner", "app", *as_heir, code=1)

    cli("grant-access", "cli_heir")
    assert cli.json("jobs", *as_heir) == []
    assert cli("reassign", "app", "cli_heir", *as_superuser).stdout == 'Gave 1 job of "app" to "cli_heir".\n'
    cli("pause", "a", *as_heir)
    cli("revoke-access", "cli_heir")
    assert "grant_access" in cli("jobs", *as_heir, code=1).stderr


def test_a_file_is_applied_for_an_owner_that_cannot_log_in(cli, write, admin):
    admin.execute("CREATE ROLE cli_nologin; GRANT cli_nologin TO app")
    try:
        cli("grant-access", "cli_nologin")
        file = write("{source: s, jobs: {a: {schedule: '@daily', sql: SELECT 1}}}")
        cli("check", file, "--role", "cli_nologin")
        cli("apply", file, "--role", "cli_nologin")
        assert [job["owner"] for job in cli.json("jobs")] == ["cli_nologin"]
        assert (cli.json("export"), list(cli.json("export", "--role", "cli_nologin")["jobs"])) == ({}, ["a"])
    finally:
        admin.execute("REVOKE cli_nologin FROM app")
