"""psycopg2, whose connections may be shared by threads."""

from __future__ import annotations

import threading
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from pg_recurring.client.drivers import Driver

_locks: WeakKeyDictionary[object, Any] = WeakKeyDictionary()


class Psycopg2(Driver):
    def __init__(self, conn: Any) -> None:
        super().__init__(conn)
        self.lock = _locks.setdefault(conn, threading.RLock())

    def cursor(self) -> Any:
        # The connection's own factory may give rows as dicts.
        return self.conn.cursor(cursor_factory=import_module("psycopg2.extensions").cursor)
