from support import rows


def test_contexts_are_handlers(command, fixtures, db):
    converted = command("convert", fixtures / "qbt_config.yml", "--time-zone", "Europe/Dublin")
    converted.apply(db)
    assert sorted(rows(db, "SELECT handler, schedule, missed, time_zone FROM recurring.jobs")) == [
        ("overnight", "30 16 * * 6", "skip", "Europe/Dublin"),
        ("overnight", "30 4 * * *", "skip", "Europe/Dublin"),
        ("sweep", "*/20 * * * *", "skip", "Europe/Dublin"),
    ]
    assert converted.errors == ""


def test_bad_entries_are_named(convert):
    converted = convert(
        "schedule:\n"
        "  - {cron: '@daily', context: no, hash: abc}\n"
        "  - {cron: '@daily'}\n"
        "  - {cron: '${WHEN}', context: late}\n"
    )
    assert converted.job["handler"] == "no"
    for said in (':2: "no": "hash" is not carried over', ":3: left out", ':4: "late": left out'):
        assert said in converted.errors


def test_the_zone_is_required(command, fixtures):
    assert command("convert", fixtures / "qbt_config.yml").refused("--time-zone")
