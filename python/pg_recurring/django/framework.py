"""What the rest of the package learns from Django."""

from __future__ import annotations

from datetime import datetime

from django.conf import settings as django_settings
from django.utils import timezone

from pg_recurring.base.errors import ConnectionFailed
from pg_recurring.base.framework import Framework
from pg_recurring.django import settings


class Django(Framework):
    def aware(self, instant: datetime) -> datetime:
        if django_settings.USE_TZ or instant.tzinfo:
            return instant
        return timezone.make_aware(instant, timezone.get_default_timezone())

    def renewed(self, dsn: str) -> str:
        """A database back end may make a short-lived password each time that it is asked, as for RDS IAM."""
        from psycopg.conninfo import make_conninfo

        from pg_recurring.base.connection import parse_dsn

        if not settings.MARK.items() <= parse_dsn(dsn).items():
            return dsn
        try:
            fresh = settings.connection_parameters()
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise ConnectionFailed(f"Django's database back end gave no login: {reason}") from error
        return make_conninfo(dsn, user=fresh.get("user"), password=fresh.get("password"))
