"""Sentry and OpenTelemetry, in an application that has imported them: each attempt gets its own scope and span."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from pg_recurring.base import tracing
from pg_recurring.outcomes import Postpone

_LABELS = ("job", "handler", "queue", "run_id", "attempt")


def observed(claim: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Surrounds a whole attempt, with its commit and the report of its error."""
    return _observed(claim) if _has_sentry() or tracing.in_use() else nullcontext()


def mark_span_failed(error: BaseException) -> None:
    if tracing.in_use() and not isinstance(error, Postpone):
        from opentelemetry.trace import StatusCode, get_current_span

        get_current_span().record_exception(error)
        get_current_span().set_status(StatusCode.ERROR, type(error).__name__)


def _has_sentry() -> bool:
    """Before its version 2, sentry-sdk had no isolation scopes."""
    return hasattr(sys.modules.get("sentry_sdk"), "isolation_scope")


@contextmanager
def _observed(claim: Mapping[str, Any]) -> Iterator[None]:
    labels = {f"pg_recurring.{name}": claim[name] for name in _LABELS if claim[name]}
    name = claim["job"] or claim["handler"]
    with (
        _sentry_scope(name, labels) if _has_sentry() else nullcontext(),
        _span(claim["handler"], labels, claim["traceparent"]) if tracing.in_use() else nullcontext(),
    ):
        try:
            yield
        except Exception as error:
            mark_span_failed(error)
            raise


@contextmanager
def _sentry_scope(name: str, labels: Mapping[str, Any]) -> Iterator[None]:
    """It starts as a copy of the process's scope, so what the application set while it was imported stays."""
    import sentry_sdk

    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        scope.set_transaction_name(name)
        for label, value in labels.items():
            scope.set_tag(label, str(value))
        yield


def _span(name: str, labels: Mapping[str, Any], traceparent: str | None) -> AbstractContextManager[object]:
    """Named after the handler, since there may be a job for each tenant."""
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanKind, get_tracer
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""}, Context())
    return get_tracer("pg_recurring").start_as_current_span(
        f"run {name}", parent, SpanKind.CONSUMER, labels, record_exception=False, set_status_on_exception=False
    )
