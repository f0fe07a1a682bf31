"""The models stand for views, so they create nothing, and Django tracks only their options."""

from django.db import migrations, models

from pg_recurring.django.migrations import Upgrade

_VIEW = {"managed": False, "base_manager_name": "objects"}


class Migration(migrations.Migration):
    initial = True

    operations = (
        Upgrade("0.3.0"),
        migrations.CreateModel(
            "Job",
            [("job_id", models.BigIntegerField(primary_key=True))],
            {
                **_VIEW,
                "db_table": '"recurring"."jobs"',
                "permissions": (("pause_job", "Can pause and resume job"), ("run_job", "Can run job")),
            },
        ),
        migrations.CreateModel(
            "Run",
            [("run_id", models.BigIntegerField(primary_key=True))],
            {
                **_VIEW,
                "db_table": '"recurring"."runs"',
                "default_permissions": ("view",),
                "permissions": (("retry_run", "Can retry run"), ("cancel_run", "Can cancel run")),
            },
        ),
        migrations.CreateModel(
            "Problem",
            [("problem", models.TextField(primary_key=True))],
            {**_VIEW, "db_table": '"recurring"."health"', "default_permissions": ("view",)},
        ),
    )
