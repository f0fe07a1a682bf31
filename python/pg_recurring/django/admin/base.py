"""What the three lists share: permissions, searching, and carrying out operations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import django
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.functions import Collate, Concat
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from pg_recurring.base.errors import RecurringError, Refused
from pg_recurring.django import settings
from pg_recurring.django.admin.operations import Operation
from pg_recurring.django.database import client
from pg_recurring.django.models import View

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


def sentence(error: RecurringError) -> str:
    return " ".join(filter(None, (f"{error.message.rstrip('.')}.", error.hint)))


def badge(state: str | None) -> str | None:
    return state and format_html('<span class="recurring-state recurring-{0}">{0}</span>', state)


def preformatted(text: str | None) -> str:
    return format_html('<pre class="recurring-text">{}</pre>', text) if text else "-"


def choice_filter(field: str, choices: Callable[[], Iterable[str]]) -> type[admin.SimpleListFilter]:
    """Django's own filter would read the whole history in order to find the values."""

    class Filter(admin.SimpleListFilter):
        title = field.replace("_", " ")
        parameter_name = field

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(choice, choice) for choice in choices()]

        def has_output(self) -> bool:
            return True

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            return queryset.filter(**{field: self.value()}) if self.value() else queryset

    return Filter


class ViewAdmin(ModelAdmin):
    """Read-only, apart from its operations. On another database than PostgreSQL it is not shown."""

    model: type[View]
    operations: Sequence[Operation] = ()
    change_form_template = "admin/pg_recurring/row.html"
    show_full_result_count = False
    if django.VERSION >= (5, 0):
        show_facets = admin.ShowFacets.NEVER

    class Media:
        css = {"all": ("pg_recurring/admin.css",)}  # noqa: RUF012

    def __init__(self, model: type[View], admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        self.actions = [self._as_action(operation) for operation in self.operations]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        if not settings.on_postgresql():
            raise Http404("The jobs need PostgreSQL.")
        return self.model.rows()

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        # Names are stored with the collation "C", in which only ASCII has cases.
        parts = [part for field in self.search_fields for part in (Collate(field, "default"), Value("\n"))]
        queryset = queryset.alias(searched=Concat(*parts, output_field=TextField()))
        for word in search_term.split():
            is_id = word.isdecimal() and self.opts.pk.name.endswith("_id") and len(word) < 19
            queryset = queryset.filter(Q(searched__icontains=word) | (Q(pk=int(word)) if is_id else Q()))
        return queryset, False

    def may(self, request: Any, permission: str) -> bool:
        return bool(settings.on_postgresql() and request.user.has_perm(f"{self.opts.app_label}.{permission}"))

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return settings.on_postgresql() and super().has_view_permission(request, obj)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def address(self, page: str, *args: object) -> str:
        """`page` is, for example, "run_change"."""
        return reverse(f"admin:{self.opts.app_label}_{page}", args=args, current_app=self.admin_site.name)

    def link(self, page: str, key: object, text: object) -> str:
        return format_html('<a href="{}">{}</a>', self.address(page, key), text)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self._button_view))
        name = f"{self.opts.app_label}_{self.opts.model_name}_operate"
        return [path("<int:key>/operate/<slug:name>/", view, name=name), *super().get_urls()]

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        row = context["original"]
        context["buttons"] = [
            (operation.label, self.address(f"{self.opts.model_name}_operate", row.pk, operation.name))
            for operation in self.operations
            if row and operation.applies_to(row) and self.may(request, operation.permission)
        ]
        return super().render_change_form(request, context, *args, **kwargs)

    def _button_view(self, request: HttpRequest, key: int, name: str) -> HttpResponse:
        operation = next((each for each in self.operations if each.name == name), None)
        if not (operation and self.may(request, operation.permission) and self.has_view_permission(request)):
            raise PermissionDenied
        self.carry_out(request, operation, self.get_queryset(request).filter(pk=key))
        return HttpResponseRedirect(self.address(f"{self.opts.model_name}_change", key))

    def _as_action(self, operation: Operation) -> Any:
        setattr(self, f"has_{operation.permission}_permission", lambda request: self.may(request, operation.permission))

        @admin.action(description=operation.label, permissions=[operation.permission])
        def action(_: ViewAdmin, request: HttpRequest, rows: QuerySet[Any]) -> None:
            self.carry_out(request, operation, rows)

        action.__name__ = operation.name
        return action

    def carry_out(self, request: HttpRequest, operation: Operation, rows: QuerySet[Any]) -> None:
        """Each row stands alone: one that is refused does not hold back the others."""
        done, refused = [], []
        for row in rows:
            try:
                if not operation.applies_to(row):
                    raise Refused(f"it is {getattr(row, 'state', '')}")
                with transaction.atomic(using=rows.db):
                    entry = operation.done.format(operation.perform(client(), row))
                    self.log_change(request, row, f"{entry}.")
                done.append(f"{row}: {entry}.")
            except Refused as error:
                refused.append(f"{row} was left as it is: {sentence(error)}")
        for lines, level in ((done, messages.SUCCESS), (refused, messages.WARNING)):
            for line in lines[:3]:
                self.message_user(request, line, level)
            if lines[3:]:
                self.message_user(request, f"The same goes for {len(lines[3:]):,} more.", level)
