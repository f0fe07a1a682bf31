"""With SQLite in the settings. manage.py test runs this."""

from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.test import TransactionTestCase
from more import tasks
from pytest import raises  # noqa: PT013


class OnSqlite(TransactionTestCase):
    def test_the_admin_leaves_the_jobs_out_and_enqueuing_says_why(self):
        self.client.force_login(User.objects.create_superuser("boss"))
        self.assertNotContains(self.client.get("/admin/"), "pg_recurring")
        for page in ("job/", "job/add/", "job/1/change/", "job/1/delete/", "run/", "run/1/change/", "problem/"):
            assert self.client.get(f"/admin/pg_recurring/{page}").status_code in (403, 404)
        with raises(ImproperlyConfigured, match="needs PostgreSQL"):
            tasks.add.enqueue(1)
