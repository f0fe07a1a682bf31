"""The admin's rules, without a browser. manage.py test runs these."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test import Client as Browser
from django.test import TestCase
from more import tasks

from pg_recurring import Client
from pg_recurring.base import jsontext
from pg_recurring.django import app
from pg_recurring.testing import InlineAgent

ADMIN = "/admin/pg_recurring"
NEW = {"name": "weekly", "handler": "shop.tasks.mail_report", "args": '{"to": "a"}', "schedule": "0 8 * * mon"}


class Admin(TestCase):
    def setUp(self):
        self.db = Client(connection, json_loads=jsontext.loads)
        self.agent = InlineAgent(connection, app, raise_errors=False)
        self.addCleanup(self.agent.close)
        self.client.force_login(User.objects.create_superuser("boss"))

    def as_staff(self, *permissions):
        user = User.objects.create_user("-".join(("staff", *permissions)), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        self.client.force_login(user)

    def errors(self, page, form):
        response = self.client.post(f"{ADMIN}/{page}/", form)
        return {} if response.status_code == 302 else response.context["adminform"].form.errors

    def edit(self, name, **changes):
        page = f"job/{self.db.job(name).job_id}/change"
        form = self.client.get(f"{ADMIN}/{page}/").context["adminform"].form
        shown = {field.name: "" if field.value() is None else field.value() for field in form}
        return self.errors(page, shown | changes)

    def act(self, model, action, *ids):
        form = {"action": action, "_selected_action": ids, "index": 0}
        return self.client.post(f"{ADMIN}/{model}/", form, follow=True)

    def listed(self, model, **query):
        return [row.pk for row in self.client.get(f"{ADMIN}/{model}/", query).context["cl"].result_list]

    def log(self):
        return [entry.get_change_message() for entry in LogEntry.objects.order_by("id")]


class Editing(Admin):
    def test_a_new_job_has_its_tasks_options(self):
        assert self.errors("job/add", NEW) == {}
        job = self.db.job("weekly")
        assert (job.queue, job.max_attempts, job.time_zone, job.source) == ("mail", 3, "Europe/Berlin", None)
        assert LogEntry.objects.get().object_id == str(job.job_id)

    def test_a_second_job_for_the_function_of_a_job(self):
        assert self.errors("job/add", NEW | {"handler": "mail_total", "args": "", "schedule": "@daily"}) == {}
        assert (self.db.job("weekly").after, self.db.job("weekly").max_attempts) == (None, 5)

    def test_a_single_run(self):
        assert self.errors("job/add", NEW | {"schedule": "", "start_at_0": "2100-01-01", "start_at_1": "9:00"}) == {}
        assert self.db.job("weekly").next_run_at == datetime(2100, 1, 1, 8, tzinfo=timezone.utc)

    def test_each_mistake_is_shown_at_its_field(self):
        mistakes = [
            ("name", "daily_total"),
            ("name", "x" * 501),
            ("name", "a\0"),
            ("handler", "os.system"),
            ("args", "{"),
            ("args", '{"to": NaN}'),
            ("args", '{"too": 1}'),
            ("args", "[]"),
            ("schedule", "61 * * * *"),
            ("schedule", ""),
            ("time_zone", "Mars/Olympus"),
            ("timeout", "5"),
            ("timeout", "-5 minutes"),
            ("max_attempts", 0),
            ("priority", 2**40),
        ]
        for field, value in mistakes:
            assert list(self.errors("job/add", NEW | {field: value})) == [field], (field, value)
        assert "Unicode" in str(self.errors("job/add", NEW | {"args": r'{"to": "\u0000"}'}))
        typed = NEW | {"handler": "issue_receipt", "args": '{"order_id": "x"}'}
        assert "order_id" in self.errors("job/add", typed)["args"][0]
        assert self.db.jobs(containing="weekly") == self.log() == []

    def test_an_edit_changes_only_its_fields(self):
        args = {"a": Decimal("12345678901.1234567891")}
        app.schedule("sum", "@daily", tasks.add, args=args, jitter="1 hour", timeout="90 minutes", max_attempts=9)
        self.db.pause("sum")
        assert self.edit("sum", schedule="@hourly", max_attempts="", retry_delay="2 min", handler="issue_receipt") == {}
        job = self.db.job("sum")
        assert (job.schedule, job.max_attempts, job.retry_delay) == ("@hourly", 3, timedelta(minutes=2))
        assert (job.args, job.jitter, job.paused, job.handler) == (args, timedelta(hours=1), True, "more.tasks.add")
        assert self.log() == ["Changed Schedule, Max attempts and Retry delay."]
        assert list(self.edit("sum", schedule="often")) == ["schedule"]
        assert self.edit("sum", args='{"a": 1.50}', timeout="", time_zone="Asia/Tokyo", missed="") == {}
        job = self.db.job("sum")
        assert (str(job.args["a"]), job.timeout, job.time_zone, job.missed) == ("1.50", None, "Asia/Tokyo", "latest")

    def test_what_staff_did_not_make_cannot_be_edited(self):
        ids = self.db.job("daily_total").job_id, self.db.schedule("vacuum", "@daily", "VACUUM")
        for job_id, reason in zip(ids, ("declared in code", "runs SQL"), strict=True):
            self.assertContains(self.client.get(f"{ADMIN}/job/{job_id}/change/"), reason)
            assert self.client.post(f"{ADMIN}/job/{job_id}/change/", NEW).status_code == 403

    def test_deleting(self):
        first = app.schedule("first", "@daily", tasks.echo)
        second = app.schedule("second", None, tasks.echo, after="first")
        coded = self.db.job("new_year").job_id
        assert self.client.post(f"{ADMIN}/job/{coded}/delete/", {"post": "yes"}).status_code == 403
        self.assertContains(self.client.post(f"{ADMIN}/job/{first}/delete/", {"post": "yes"}), "second")
        before = len(self.db.jobs())
        for ids, removed in (([second, coded], 0), ([first, second], 2)):
            self.client.post(f"{ADMIN}/job/", {"action": "delete_selected", "_selected_action": ids, "post": "yes"})
            assert len(self.db.jobs()) == before - removed


class Operating(Admin):
    def test_each_operation_needs_its_permission_and_is_logged(self):
        job = self.db.job("new_year").job_id
        failed, dismissed = (int(tasks.refuse.enqueue().id) for _ in range(2))
        self.agent.run_due()
        waiting = int(tasks.add.enqueue(1).id)
        steps = [
            ("job", "pause", job, "pause_job", lambda: self.db.job("new_year").paused),
            ("job", "resume", job, "pause_job", lambda: not self.db.job("new_year").paused),
            ("job", "run", job, "run_job", lambda: self.db.runs("new_year")),
            ("run", "retry", failed, "retry_run", lambda: self.db.run(failed).retried_as),
            ("run", "cancel", waiting, "cancel_run", lambda: self.db.run(waiting).state == "cancelled"),
            ("run", "dismiss", dismissed, "cancel_run", lambda: self.db.run(dismissed).dismissed),
        ]
        everything = {"view_job", "view_run", "change_job", *(step[3] for step in steps)}
        for model, action, key, permission, is_done in steps:
            button = f"{ADMIN}/{model}/{key}/operate/{action}/"
            self.as_staff(action, *sorted(everything - {permission}))
            self.assertNotContains(self.client.get(f"{ADMIN}/{model}/{key}/change/"), button)
            assert self.client.post(button).status_code == 403
            self.act(model, action, key)
            self.as_staff(action, f"view_{model}", permission)
            assert self.client.get(button).status_code == 405
            assert not is_done()
            self.act(model, action, key)
            assert is_done()
        assert [entry.split()[0].strip(".") for entry in self.log()] == (
            "Paused Resumed Enqueued Retried Cancelled Dismissed".split()  # noqa: SIM905
        )

    def test_a_button_needs_the_csrf_token(self):
        strict = Browser(enforce_csrf_checks=True)
        strict.force_login(User.objects.get())
        assert strict.post(f"{ADMIN}/job/{self.db.job('new_year').job_id}/operate/run/").status_code == 403

    def test_a_row_that_does_not_fit_is_left_out(self):
        done = int(tasks.add.enqueue(1).id)
        self.agent.run_due()
        waiting = int(tasks.add.enqueue(1).id)
        self.assertContains(self.act("run", "cancel", done, waiting), "was left as it is")
        assert (self.db.run(waiting).state, self.log()) == ("cancelled", ["Cancelled."])

    def test_staff_with_no_permission_see_nothing(self):
        self.as_staff()
        for page in ("job/", "job/add/", "job/preview/?schedule=@daily", "run/", "problem/"):
            assert self.client.get(f"{ADMIN}/{page}").status_code == 403


class Listing(Admin):
    def test_search_and_filters(self):
        job = app.schedule("Grüße 100%", "@yearly", tasks.refuse)
        failed = self.db.run_now("Grüße 100%")
        self.agent.run_due()
        waiting = self.db.enqueue("SELECT 1", queue="slow", run_at=datetime(9999, 1, 1, tzinfo=timezone.utc))
        assert self.listed("job", q="GRÜ %") == self.listed("job", last_state="failed") == [job]
        assert self.listed("run") == [waiting, failed]
        assert self.listed("run", q="never") == self.listed("run", job="Grüße 100%") == [failed]
        assert self.listed("run", q=str(waiting)) == self.listed("run", queue="slow", state="queued") == [waiting]
        assert self.listed("run", q="9" * 30) == []
        assert self.listed("problem", q="grüße", problem="failed") == ["failed"]
        for run_id in (failed, waiting):
            assert self.client.get(f"{ADMIN}/run/{run_id}/change/").status_code == 200

    def test_no_page_takes_stored_text_for_markup(self):
        text = "\"'><blink>"
        job = app.schedule(text, "@yearly", tasks.echo, args={text: text}, comment=text, queue=text)
        runs = [self.db.run_now(text), self.db.enqueue(f"SELECT $${text}$$::integer", key=text)]
        self.agent.run_due()
        viewed = ["job/", f"job/{job}/change/", "run/", *(f"run/{run}/change/" for run in runs), "problem/"]
        edited = [f"job/{job}/delete/", f"job/preview/?schedule={text}"]
        shown = [self.act("job", "pause", job), *(self.client.get(f"{ADMIN}/{page}") for page in viewed + edited)]
        self.as_staff("view_job", "view_run", "view_problem")
        for response in (*shown, *(self.client.get(f"{ADMIN}/{page}") for page in viewed)):
            self.assertContains(response, "&lt;blink&gt;")
            self.assertNotContains(response, "<blink>")
