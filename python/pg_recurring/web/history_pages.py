"""The three lists of history, which share a search: runs, skips and changes."""

from __future__ import annotations

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from pg_recurring.base.errors import InvalidValue
from pg_recurring.web import changes, listings
from pg_recurring.web.columns import PRESENT_JOB, RUN_COLUMNS, SKIP_COLUMNS
from pg_recurring.web.database import Session
from pg_recurring.web.rendering import render

PAGE, MAX_PAGE = 50, 500


def runs_page(request: Request, db: Session) -> Response:
    def find() -> listings.Listing:
        return listings.runs(request, db, f"{RUN_COLUMNS}, {PRESENT_JOB}", PAGE, MAX_PAGE)

    return _page(request, db, "runs", find, states=listings.RUN_FILTERS, origins=listings.ORIGINS)


def skips_page(request: Request, db: Session) -> Response:
    def find() -> listings.Listing:
        return listings.skips(request, db, f"{SKIP_COLUMNS}, {PRESENT_JOB}", PAGE, MAX_PAGE)

    return _page(request, db, "skips", find)


def changes_page(request: Request, db: Session) -> Response:
    def find() -> listings.Listing:
        listing = listings.changes(request, db, f"{changes.COLUMNS}, {PRESENT_JOB}", PAGE, MAX_PAGE)
        changes.add_differences(db, listing.rows)
        return listing

    return _page(request, db, "changes", find)


def _page(
    request: Request, db: Session, page: str, find: Callable[[], listings.Listing], **context: object
) -> Response:
    """A half-typed time must not take the search's form away, so its error stands in the list's place."""
    try:
        listing = find()
    except InvalidValue as error:
        return render(request, page, 400, error=error, **context)
    return render(request, page, listing=listing, no_access=None if listing.rows else db.no_access(), **context)
