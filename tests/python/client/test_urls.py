"""A SQLAlchemy URL means what it means to SQLAlchemy."""

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, make_url
from sqlalchemy.dialects.postgresql.psycopg2 import dialect

from pg_recurring import ConnectionFailed
from pg_recurring.base.connection import resolve_dsn


def as_sqlalchemy_connects(url):
    found = {key: str(value) for key, value in dialect().create_connect_args(url)[1].items()}
    return {key: value for key, value in found.items() if value.strip(",")}


@pytest.mark.parametrize(
    "rest",
    [
        "app:two words@db/shop",
        "app:a+b/c?d%40e@db:6432/my%20shop",
        "app@db/shop?options=-c search_path=a",
        "app@db/shop?options=-c+search_path%3Da%2Bb&sslmode=require",
        "app@/shop?host=a:5432&host=b:5433",
        "app@/shop?host=a&host=b:5433",
        "app@/shop?host=a&host=b",
        "app@/shop?host=a,b&port=1,2",
        "app@/shop?host=a:6432",
        "app@db:6432/shop?host=/run/a%20b",
        "app@[::1]:5433/shop",
        "app@[::1]/shop",
        "/shop?host=::1&port=5",
    ],
)
def test_as_text_and_as_an_object(rest):
    url = make_url(text := f"postgresql+psycopg2://{rest}")
    for given in (text, url, url.set(drivername="postgresql")):
        assert conninfo_to_dict(resolve_dsn(given)) == as_sqlalchemy_connects(url)


def test_a_sockets_folder_as_the_host():
    url = URL.create("postgresql", "app", "it's \\ here", host="/run/postgresql", port=5433, database="shop")
    assert conninfo_to_dict(resolve_dsn(url)) == as_sqlalchemy_connects(url)


@pytest.mark.parametrize("rest", ["app:p@hunter2@db/shop", "app:hunter2/shop", "app@db/shop?hunter2=1"])
def test_a_malformed_url_is_not_quoted(rest):
    with pytest.raises(ConnectionFailed, match="malformed") as failed:
        resolve_dsn(f"postgresql+psycopg://{rest}")
    assert "hunter2" not in f"{failed.value} {failed.value.__context__}"
