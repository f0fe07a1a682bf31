"""django.db.connection, or one of django.db.connections. Django logs the queries, and wraps the errors."""

from __future__ import annotations

from pg_recurring.client.drivers import Driver, joins_transaction


class Django(Driver):
    def in_transaction(self) -> bool:
        self.conn.ensure_connection()
        return joins_transaction(self.conn.connection)
