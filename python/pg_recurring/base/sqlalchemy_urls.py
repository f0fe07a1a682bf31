"""SQLAlchemy's URLs, read as SQLAlchemy reads them. libpq's rules for a URL differ, and SQLAlchemy may be absent."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol
from urllib.parse import parse_qs, unquote

_URL = re.compile(
    r"postgres(?:ql)?\+\w+://(?:(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<host>[^/?]*)(?:/(?P<database>[^?]*))?(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_WITH_PORT = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<name>[^:]*))(?::(?P<port>.*))?", re.DOTALL)
# asyncpg's own parameters, by libpq's names. None: libpq has no such thing.
_RENAMED = {"ssl": "sslmode", "prepared_statement_cache_size": None, "async_fallback": None}


class Url(Protocol):
    """sqlalchemy.URL"""

    @property
    def username(self) -> str | None: ...
    @property
    def password(self) -> object: ...
    @property
    def host(self) -> str | None: ...
    @property
    def port(self) -> int | None: ...
    @property
    def database(self) -> str | None: ...
    @property
    def query(self) -> Mapping[str, str | Sequence[str]]: ...


class _Parsed(NamedTuple):
    username: str
    password: str
    host: str
    port: None
    database: str
    query: Mapping[str, Sequence[str]]


def parse(text: str) -> Url | None:
    """None unless the text names a driver, as in postgresql+psycopg://."""
    if not (found := _URL.fullmatch(text)):
        return None
    user, password, host, database = (unquote(found[part] or "") for part in ("user", "password", "host", "database"))
    return _Parsed(user, password, host, None, database, parse_qs(found["query"] or ""))


def parameters(url: Url) -> dict[str, str]:
    """libpq's parameters for a URL. What stands in its query wins."""
    given = {"user": url.username, "password": url.password, "port": url.port, "dbname": url.database}
    found = {key: str(value) for key, value in given.items() if value} | _hosts(url.host or "")
    query = {key: value if isinstance(value, str) else ",".join(value) for key, value in url.query.items()}
    found |= _hosts(query.pop("host", ""))
    return found | {name: value for key, value in query.items() if (name := _RENAMED.get(key, key))}


def _hosts(listed: str) -> dict[str, str]:
    """From a list such as "a:5432,b", the parameters host and port."""
    hosts, ports = [], []
    for entry in listed.split(","):
        # An IPv6 address has a port only after brackets.
        split = _WITH_PORT.fullmatch(entry) if entry.startswith("[") or entry.count(":") == 1 else None
        hosts.append(split["ipv6"] or split["name"] if split else entry)
        ports.append((split and split["port"]) or "")
    return {key: ",".join(values) for key, values in (("host", hosts), ("port", ports)) if any(values)}
