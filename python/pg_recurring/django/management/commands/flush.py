"""The flush that follows each TransactionTestCase also clears the jobs and runs.

`manage.py flush` leaves them alone: they belong to the role, which other projects in the database may share.
"""

from __future__ import annotations

from typing import Any

from django.core.management.commands import flush
from django.db import connections

from pg_recurring.django import settings

_RESET = """
    DO $$ BEGIN
        IF pg_catalog.to_regproc('recurring.reset_test_data') IS NOT NULL THEN
            PERFORM recurring.configure('test_clock', 'on');
            PERFORM recurring.reset_test_data();
        END IF;
    END $$"""


class Command(flush.Command):
    def handle(self, **options: Any) -> None:
        # TransactionTestCase always gives this option, and the command line cannot.
        after_a_test = "inhibit_post_migrate" in options
        if after_a_test and settings.holds_jobs(options["database"]):
            # First, because receivers of the post_migrate signal, which ends the flush, may schedule jobs again.
            with connections[options["database"]].cursor() as cursor:
                cursor.execute(_RESET)
        super().handle(**options)
