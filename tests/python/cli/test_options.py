"""Options that are read with no database."""

import click
import pytest

from pg_recurring.cli.options import seconds


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0.2", 0.2), ("500ms", 0.5), ("2m", 120), ("2 minutes", 120), ("1 hour 30 Seconds", 3630), ("PT1H15M", 4500)],
)
def test_a_duration_as_people_write_it(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "PT", "-1", "nan", "1 month", "P1M", "1h30", "1:30"])
def test_what_is_no_duration_or_is_ambiguous(text):
    with pytest.raises(click.BadParameter, match="not a duration"):
        seconds(text)
