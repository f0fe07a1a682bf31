import pytest

from agents import agents  # noqa: F401


@pytest.fixture
def db(db):
    """With the schema "cron"."""
    db.execute("SELECT recurring.install_cron()")
    return db
