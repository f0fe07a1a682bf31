"""Listening, and serving until a signal."""

from __future__ import annotations

import logging
import socket

import uvicorn

from pg_recurring.base.connection import describe_dsn, resolve_dsn
from pg_recurring.base.errors import RecurringError
from pg_recurring.web.access import TOKEN_VARIABLE, Access
from pg_recurring.web.app import create_app

log = logging.getLogger(__name__)


def serve(dsn: str | None, access: Access, host: str, port: int) -> None:
    """It starts while the database is down too: saying so is part of its job."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    database = describe_dsn(resolve_dsn(dsn))
    with _listen(host, port) as listener:
        # Connections inherit this. Without it, a response's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        log.info("serving %s at %s/", database, url)
        _explain_access(access, url)
        # No access log: an address may hold whatever someone pasted into it.
        config = uvicorn.Config(
            create_app(dsn, access),
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])


def _explain_access(access: Access, url: str) -> None:
    if access.open_reading:
        log.warning("--open: anyone who can reach this address may read jobs' SQL, arguments and output")
    elif access.sign_in_link:
        log.info("to sign in, open %s%s", url, access.sign_in_link)
    if not access.allows_actions:
        log.info("read-only: set %s to allow actions", TOKEN_VARIABLE)
    elif access.token_is_short:
        log.warning("%s is short enough to be guessed: try openssl rand -hex 24", TOKEN_VARIABLE)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise RecurringError(
            f"cannot listen on {host}, port {port}: {error}", "Try another --host or --port."
        ) from error
