"""Who may read and who may act: the listening address, the Host header, the token and the browser's session."""

from __future__ import annotations

import hmac
import ipaddress
import re
import secrets
import time
from collections.abc import Iterable

from starlette.requests import Request

from pg_recurring.base.errors import RecurringError

TOKEN_VARIABLE = "PG_RECURRING_WEB_TOKEN"
SESSION_SECONDS = 30 * 24 * 3600

HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::(?P<port>[0-9]{1,5}))?")
SESSION = re.compile(r"(?P<name>(?P<expires>[0-9]{1,12})\.[0-9a-f]{16})\.(?P<signature>[0-9a-f]{64})")


class Access:
    """The rules of one server. It is `public` if it listens beyond loopback, or answers to a proxy's name.

    The token that it is given lets its holder read and act. With none, it makes one that only lets them read.
    """

    def __init__(
        self, token: str = "", host: str = "127.0.0.1", allowed_hosts: Iterable[str] = (), *, open_reading: bool = False
    ) -> None:
        self.allows_actions = bool(token.strip())
        self.open_reading = open_reading
        self._token = token.strip() or secrets.token_urlsafe(24)
        self._ended_sessions: set[str] = set()
        proxied = {_allowed_name(name) for name in allowed_hosts}
        self._names = {"localhost", host.lower(), *proxied}
        self.public = bool(proxied) or not _is_loopback(host)
        if not re.fullmatch(r"[ -~]*", self._token):
            raise RecurringError(
                f"{TOKEN_VARIABLE} has a character that an HTTP header cannot carry",
                "Use printable ASCII, such as the output of: openssl rand -hex 24",
            )
        # A token that changes with each start would lock out the scraper of /metrics.
        if self.public and not (self.allows_actions or open_reading):
            raise RecurringError(
                f"serving beyond this machine needs a token, and {TOKEN_VARIABLE} is not set",
                f"export {TOKEN_VARIABLE}=$(openssl rand -hex 24)",
            )

    @property
    def sign_in_link(self) -> str | None:
        """The path that signs a browser in. Addresses end up in logs, so a token that can act never goes into one."""
        return None if self.allows_actions else f"/sign-in?token={self._token}"

    @property
    def token_is_short(self) -> bool:
        return len(self._token) < 16

    def lets_anyone_read(self, path: str) -> bool:
        """The metrics hold no SQL, arguments or output, so a scraper on this machine needs no token."""
        return self.open_reading or (path == "/metrics" and not self.public)

    def knows_host(self, header: str) -> bool:
        """DNS rebinding needs a name, so a public server takes any bare address: a scraper knows it by no other."""
        name = _host_name(header)
        return name is not None and (
            name in self._names or _is_loopback(name) or (self.public and _address(name) is not None)
        )

    def is_token(self, offered: str) -> bool:
        """Digests are compared, so that the time taken shows neither the token nor its length."""
        return hmac.compare_digest(self._sign(offered.strip()), self._sign(self._token))

    def new_session(self) -> str:
        """A cookie's value. It does not hold the token, outlives a restart, and ends when the token changes."""
        name = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
        return f"{name}.{self._sign(f'session {name}')}"

    def end_session(self, cookie: str) -> None:
        """Refuses copies of the cookie too, for as long as this process lives."""
        if self._is_session(cookie):
            self._ended_sessions.add(cookie)

    def admits(self, request: Request) -> bool:
        """Whether the request carries the token, or the cookie of a browser that has signed in."""
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(offered):
            return True
        # A cookie comes with any request that a browser is tricked into, so it must be known who asked for this one.
        traceable = request.method in ("GET", "HEAD") or any(h in request.headers for h in ("origin", "sec-fetch-site"))
        return traceable and self._is_session(request.cookies.get(cookie_name(request), ""))

    def _is_session(self, cookie: str) -> bool:
        parts = SESSION.fullmatch(cookie)
        return (
            parts is not None
            and hmac.compare_digest(parts["signature"], self._sign(f"session {parts['name']}"))
            and int(parts["expires"]) > time.time()
            and cookie not in self._ended_sessions
        )

    def _sign(self, message: str) -> str:
        return hmac.new(self._token.encode(), message.encode(), "sha256").hexdigest()


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two dashboards on one host must not sign each other out."""
    return f"pg_recurring_{request.headers['host'].rpartition(']')[2].partition(':')[2]}".rstrip("_")


def is_cross_site(request: Request) -> bool:
    """Whether a browser says that another origin's page made the request. Another port is another origin."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers["host"].lower()


def _host_name(header: str) -> str | None:
    parts = HOST_HEADER.fullmatch(header.lower())
    return None if parts is None or int(parts["port"] or 0) > 65535 else parts["ipv6"] or parts["name"]


def _allowed_name(text: str) -> str:
    name = _host_name(text)
    if name is None:
        raise RecurringError(f"--allow-host {text!r} is not a host name", "Give a bare name, such as jobs.example.com.")
    return name


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"
