"""OpenTelemetry, for an application that has imported it. Nothing here imports it otherwise."""

from __future__ import annotations

import sys


def in_use() -> bool:
    return "opentelemetry.trace" in sys.modules


def current_traceparent() -> str | None:
    """The current span as W3C Trace Context names it. Baggage stays behind, since it may hold personal data."""
    if not in_use():
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")
