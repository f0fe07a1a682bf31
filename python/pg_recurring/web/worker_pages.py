"""Queues and agents."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.web import listings, parameters
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render

MAX_QUEUES = 1000

QUEUES = f"SELECT * FROM recurring.queues ORDER BY paused DESC, ready DESC, name, owner LIMIT {MAX_QUEUES}"


def queues_page(request: Request, db: Session) -> Response:
    parameters.only(request, ())
    queues = db.rows(QUEUES)
    return render(request, "queues", queues=queues, most=MAX_QUEUES, no_access=None if queues else db.no_access())


def agents_page(request: Request, db: Session) -> Response:
    agents = listings.agents(request, db, "*")
    return render(request, "agents", agents=agents, no_access=None if agents else db.no_access())
