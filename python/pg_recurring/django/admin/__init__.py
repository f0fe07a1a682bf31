"""Jobs, runs and problems in Django's admin. They are registered on the default site."""

from django.contrib import admin

from pg_recurring.django.admin.jobs import JobAdmin
from pg_recurring.django.admin.runs import ProblemAdmin, RunAdmin
from pg_recurring.django.models import Job, Problem, Run

__all__ = ["JobAdmin", "ProblemAdmin", "RunAdmin", "register"]


def register(site: admin.AdminSite) -> None:
    site.register(Job, JobAdmin)
    site.register(Run, RunAdmin)
    site.register(Problem, ProblemAdmin)


register(admin.site)
