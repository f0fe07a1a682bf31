"""The application: its routes, behind the guard."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from pg_recurring.web import actions, api, signing_in
from pg_recurring.web.access import Access
from pg_recurring.web.database import Database, Session
from pg_recurring.web.endpoints import route
from pg_recurring.web.guard import Guard
from pg_recurring.web.job_page import job_page
from pg_recurring.web.metrics import metrics
from pg_recurring.web.overview import overview
from pg_recurring.web.preview import preview
from pg_recurring.web.problems import Problem, explain
from pg_recurring.web.rendering import render
from pg_recurring.web.run_pages import run_page, runs_page


def agents_page(request: Request, db: Session) -> Response:
    return render(request, "agents", agents=db.agents())


def create_app(dsn: str | None, access: Access) -> Starlette:
    app = Starlette(
        routes=[
            route("/", overview),
            route("/jobs/{id}", job_page),
            route("/runs", runs_page),
            route("/runs/{id}", run_page),
            route("/agents", agents_page),
            route("/try", preview),
            route("/metrics", metrics),
            *api.ROUTES,
            *actions.ROUTES,
            *signing_in.ROUTES,
            Mount("/static", StaticFiles(packages=[("pg_recurring.web", "static")])),
        ],
        middleware=[Middleware(Guard)],
        exception_handlers={Problem: explain, HTTPException: explain},
    )
    app.state.access = access
    app.state.database = Database(dsn)
    return app
