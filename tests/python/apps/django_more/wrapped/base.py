"""A database back end as projects write them: its password changes, and it sets up each session."""

from pathlib import Path

from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    def get_connection_params(self):
        return super().get_connection_params() | {"password": Path("password").read_text()}

    def init_connection_state(self):
        super().init_connection_state()
        with self.cursor() as cursor:
            cursor.execute("SET search_path = tenant, public")
