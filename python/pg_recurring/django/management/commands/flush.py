"""Django's flush, which TransactionTestCase calls after each test, also clears the project's jobs and runs."""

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
        if not settings.holds_jobs(options["database"]):
            super().handle(**options)
            return
        # Only this call shows that the user has agreed. The signal that follows it is left out for some kinds of test.
        operations: Any = connections[options["database"]].ops
        execute = operations.execute_sql_flush
        operations.execute_sql_flush = lambda statements: execute([*statements, _RESET])
        try:
            super().handle(**options)
        finally:
            operations.execute_sql_flush = execute
