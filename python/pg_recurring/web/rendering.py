"""Turning a template into a response. Everything is escaped; no template marks a user's text as safe."""

from __future__ import annotations

import secrets
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from pg_recurring.web import formats

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("pg_recurring.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(formats.FILTERS)


def render(request: Request, page: str, status: int = 200, /, **context: object) -> HTMLResponse:
    path = quote(request.scope["path"])

    def link(**changed: object) -> str:
        """This page's address with some parameters changed, or dropped by None."""
        query = urlencode({name: value for name, value in {**request.query_params, **changed}.items() if value})
        return f"{path}?{query}" if query else path

    html = _templates.get_template(f"{page}.html").render(
        page=page,
        path=path,
        # A refresh gives its tab's id back, so that it changes no form. See from_form in actions.py.
        tab=request.headers.get("x-tab", "")[:32] or secrets.token_hex(8),
        link=link,
        asked=request.query_params,
        reading=request.method != "POST",
        access=request.app.state.access,
        admitted=request.state.admitted,
        can_act=request.state.admitted and request.app.state.access.allows_actions,
        **getattr(request.state, "context", {}),
        **context,
    )
    return HTMLResponse(html, status)
