"""The form for a job. The database checks it, so the rules and their messages are those of `recurring.schedule`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib.admin import widgets
from django.db import connections, transaction
from django.forms.utils import pretty_name

from pg_recurring.app import App
from pg_recurring.base import jsontext
from pg_recurring.base.errors import InvalidValue, Refused
from pg_recurring.base.options import OPTIONS
from pg_recurring.base.refusals import refusals
from pg_recurring.base.times import duration_in_full
from pg_recurring.django import settings
from pg_recurring.django.admin.base import sentence
from pg_recurring.django.database import client
from pg_recurring.django.models import Job
from pg_recurring.django.project import find_apps

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Job]
else:
    ModelForm = forms.ModelForm

MORE_OPTIONS = (
    *("start_at", "end_at", "max_runs", "missed", "overlap"),
    *("queue", "priority", "max_attempts", "retry_delay", "timeout"),
)
# The function may be that of a job in the code. Its timing, arguments and links are not meant for another job.
_NOT_INHERITED = ("schedule", "args", "start_at", "end_at", "max_runs", "after", "after_all", "paused", "comment")
# Otherwise the second of two people who add the same name at once would replace the first one's job.
_TAKE_TURNS = "SELECT pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtextextended('pg_recurring admin ' || %s, 0))"


def handlers() -> dict[str, App]:
    """What staff can schedule: each handler that the project's code declares, and its App."""
    return {name: app for app in find_apps() for name in app.config().handlers}


def zone_for(schedule: str | None, given: str | None) -> str:
    """The zone that was given, else the one that the schedule names, else the project's."""
    return given or client().schedule_zone(schedule) or str(settings.job_defaults()["time_zone"])


@contextmanager
def trial() -> Iterator[None]:
    """The database shows whether it would refuse the block's writes, and then they are undone."""
    with transaction.atomic(using=settings.alias()), refusals():
        yield
        transaction.set_rollback(True, using=settings.alias())


class _Interval(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return duration_in_full(value) if isinstance(value, timedelta) else value

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(self.prepare_value(initial), data)

    def clean(self, value: Any) -> timedelta | None:
        try:
            return client().duration(text, "duration") if (text := super().clean(value)) else None
        except Refused as error:
            raise forms.ValidationError(sentence(error)) from error


def _field(name: str) -> forms.Field:
    option = OPTIONS[name]
    shared: dict[str, Any] = {"label": pretty_name(name), "required": False, "help_text": option.help}
    if option.choices:
        return forms.ChoiceField(choices=[("", "default"), *((each, each) for each in option.choices)], **shared)
    if option.kind == "instant":
        return forms.SplitDateTimeField(widget=widgets.AdminSplitDateTime, **shared)
    if option.kind == "integer":
        return forms.IntegerField(min_value=-(2**31), max_value=2**31 - 1, **shared)
    if option.kind == "interval":
        return _Interval(widget=forms.TextInput({"placeholder": "such as 10 minutes"}), **shared)
    return forms.CharField(**shared)


class _MainFields(ModelForm):
    name = forms.CharField(widget=widgets.AdminTextInputWidget)
    handler = forms.ChoiceField(label="Task")
    args = forms.CharField(
        label="Arguments",
        required=False,
        widget=forms.Textarea({"rows": 3, "class": "vLargeTextField recurring-text"}),
        help_text='A JSON object, with the task\'s arguments by name: {"tenant": 7}',
    )
    schedule = forms.CharField(
        label="Schedule",
        required=False,
        widget=widgets.AdminTextInputWidget,
        help_text='Cron, such as "0 7 * * mon-fri", an interval, such as "15 minutes", an RRULE, or "@manual". '
        "Leave it empty for a single run at the start time.",
    )
    time_zone = forms.CharField(
        label="Time zone", required=False, help_text="Such as Europe/Paris. By default the project's."
    )
    comment = forms.CharField(
        label="Comment", required=False, widget=forms.Textarea({"rows": 2, "class": "vLargeTextField"})
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._adding = self.instance.pk is None
        self._apps = handlers()
        if isinstance(choice := self.fields.get("handler"), forms.ChoiceField):
            choice.choices = [("", "---------"), *((name, name) for name in sorted(self._apps))]

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        with connections[settings.alias()].cursor() as cursor:
            cursor.execute(_TAKE_TURNS, [name])
        if Job.rows().filter(name=name).exists():
            raise forms.ValidationError("A job with this name exists already.")
        return name

    def clean_args(self) -> str:
        text: str = self.cleaned_data["args"]
        try:
            jsontext.loads(text or "null")
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise forms.ValidationError(f"This is not JSON: {error}") from error
        return text

    def clean(self) -> None:
        if self.errors:
            return
        given = self.cleaned_data
        if not (given["schedule"] or given["start_at"]) and (self._adding or "schedule" in self.changed_data):
            raise forms.ValidationError({"schedule": "Give a schedule, or under More options a start time."})
        handler = given.get("handler", self.instance.handler)
        try:
            self._apps[handler].check_arguments(handler, jsontext.loads(given["args"] or "null"))
        except InvalidValue as error:
            raise forms.ValidationError({"args": sentence(error)}) from error
        try:
            with trial():
                self.write()
        except Refused as error:
            self.add_error(error.field if error.field in self.fields else None, sentence(error))

    def write(self) -> int:
        """Returns the job's id. An edit sets only what was changed, so the options that the form lacks stay."""
        given: dict[str, Any] = {name: None if value == "" else value for name, value in self.cleaned_data.items()}
        name, handler = given.pop("name", self.instance.name), given.pop("handler", self.instance.handler)
        given["time_zone"] = zone_for(given["schedule"], given["time_zone"])
        own = {key: value for key, value in given.items() if value is not None}
        inherited = self._apps[handler].job_options(name, handler, own)
        job = {key: value for key, value in inherited.items() if key not in _NOT_INHERITED} | own
        if self._adding:
            return client().schedule(name, **job | {"args": jsontext.loads(given["args"] or "null")})
        if changes := {key: _column(key, job) for key in self.changed_data}:
            Job.rows().filter(pk=self.instance.pk).update(**changes)
        return int(self.instance.pk)


def _column(key: str, job: dict[str, Any]) -> object:
    """A field that was emptied gets the value that a new job would have."""
    value = job.get(key, OPTIONS[key].default)
    return client().duration(value) if OPTIONS[key].kind == "interval" and isinstance(value, str) else value


JobForm: Any = type("JobForm", (_MainFields,), {name: _field(name) for name in MORE_OPTIONS})
