"""The application: its routes, behind the guard."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from pg_recurring.web import actions, api, signing_in
from pg_recurring.web.access import Access
from pg_recurring.web.changes import change_page
from pg_recurring.web.database import Database
from pg_recurring.web.endpoints import route
from pg_recurring.web.errors import RequestError, explain
from pg_recurring.web.guard import Guard
from pg_recurring.web.history_pages import changes_page, runs_page, skips_page
from pg_recurring.web.job_page import job_page
from pg_recurring.web.metrics import metrics
from pg_recurring.web.overview import overview
from pg_recurring.web.preview import preview
from pg_recurring.web.run_page import run_page
from pg_recurring.web.worker_pages import agents_page, queues_page


def create_app(dsn: str | None, access: Access) -> Starlette:
    app = Starlette(
        routes=[
            route("/", overview),
            route("/jobs/{id}", job_page),
            route("/runs", runs_page),
            route("/runs/{id}", run_page),
            route("/skips", skips_page),
            route("/changes", changes_page),
            route("/changes/{id}", change_page),
            route("/queues", queues_page),
            route("/agents", agents_page),
            route("/try", preview),
            route("/metrics", metrics),
            *api.ROUTES,
            *actions.ROUTES,
            *signing_in.ROUTES,
            Mount("/static", StaticFiles(packages=[("pg_recurring.web", "static")])),
        ],
        middleware=[Middleware(Guard)],
        exception_handlers={RequestError: explain, HTTPException: explain},
    )
    app.router.redirect_slashes = False  # behind a proxy, that redirect would lead from https to http
    app.state.access = access
    app.state.database = Database(dsn)
    return app
