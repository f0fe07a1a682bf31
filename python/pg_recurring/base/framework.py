"""What a web framework knows, and a plain program must say itself. The Django app puts its own in `current`."""

from __future__ import annotations

from datetime import datetime


class Framework:
    def aware(self, instant: datetime) -> datetime:
        """The instant with a time zone, if it has none and the framework works with such times."""
        return instant

    def renewed(self, dsn: str) -> str:
        """The connection string with the user and the password of this moment, if it came from the framework.

        It is asked for each new connection, and may block.
        """
        return dsn


current = Framework()
