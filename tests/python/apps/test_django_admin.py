"""The Django admin of examples/django_shop, in headless Chromium, with a real server and a real agent."""

import re
import socket
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from agents import enqueue, finished
from apps.django_project import Project
from support import rows, value, wait_for
from tools.dashboard import chromium

MARKUP = """"'><img src=x onerror=alert(1)>{{7*7}}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def project(cluster, tmp_path_factory):
    with Project.migrated(cluster, tmp_path_factory.mktemp("admin")) as project:
        yield project


@pytest.fixture(scope="module")
def db(project):
    with project.connect() as db:
        yield db


def answers(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture(scope="module")
def signed_in(project, db):
    project.env["DJANGO_SUPERUSER_PASSWORD"] = "secret"
    project.manage("createsuperuser", "--noinput", "--username=boss", "--email=boss@example.org")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with project.running("runserver", "--noreload", f"127.0.0.1:{port}"), project.agent(), chromium() as browser:
        wait_for(lambda: answers(port) and value(db, "SELECT count(*) FROM recurring.jobs"))
        context = browser.new_context(base_url=f"http://127.0.0.1:{port}")
        page = context.new_page()
        page.goto("/admin/")
        page.get_by_label("Username").fill("boss")
        page.get_by_label("Password:").fill("secret")
        press(page, "Log in")
        expect(page.get_by_role("link", name="Problems")).to_be_visible()
        yield context


@pytest.fixture
def page(signed_in):
    """Fails its test on a script error, an alert, or a file that is missing."""
    faults = []
    with signed_in.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("response", lambda got: got.status >= 400 and "favicon" not in got.url and faults.append(got.url))
        yield page
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_its_rules_inside_the_project(project):
    assert "Ran 0 tests" not in project.manage("test", "more.inside.admin")


def test_staff_schedule_a_task_and_run_it(page, db):
    preview = page.locator("#recurring-preview")
    page.goto("/admin/pg_recurring/job/add/")
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("Task:").select_option("shop.tasks.mail_report")
    page.get_by_label("Schedule").fill(f"0 8 * * {MARKUP}")
    expect(preview).to_contain_text("schedule")
    page.get_by_label("Schedule").fill("0 8 29 2 *")
    expect(preview).to_contain_text(value(db, "SELECT recurring.describe('0 8 29 2 *', time_zone => 'Europe/Berlin')"))
    expect(preview.locator("div")).to_have_text([re.compile(r"-02-29 08:00 CET$")] * 5)
    typed = preview.inner_text()

    press(page, "Save and continue editing")
    expect(page.locator(".field-args .errorlist")).to_contain_text("'to'")
    page.get_by_label("Arguments").fill('{"to": "boss@example.org"}')
    press(page, "Save and continue editing")
    expect(page.locator(".messagelist")).to_contain_text("added successfully")
    assert preview.inner_text() == typed

    page.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(preview).to_contain_text("08:00 JST")
    press(page, "Save and continue editing")
    expect(page.locator(".messagelist")).to_contain_text("changed successfully")
    assert rows(db, "SELECT name, time_zone FROM recurring.jobs WHERE source IS NULL") == [(MARKUP, "Asia/Tokyo")]

    press(page, "Run now")
    expect(page.locator(".messagelist")).to_contain_text("Enqueued run")
    run = finished(db, value(db, "SELECT run_id FROM recurring.runs WHERE job = %s", MARKUP))
    page.get_by_role("link", name="Show its runs").click()
    page.get_by_role("link", name=str(run.run_id), exact=True).click()
    expect(page.locator(".recurring-attempt")).to_contain_text("To: boss@example.org")


def test_a_job_of_the_code_can_only_be_paused_or_run(page, db):
    page.goto("/admin/pg_recurring/job/")
    page.get_by_role("link", name="daily_total", exact=True).click()
    expect(page.locator(".recurring-note")).to_contain_text("declared in code")
    expect(page.locator("#content button, #content input:visible, .deletelink")).to_have_text(["Run now", "Pause"])
    press(page, "Pause")
    expect(page.locator(".field-status")).to_contain_text("paused")
    press(page, "Resume")
    expect(page.locator(".field-status")).to_contain_text("active")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#change-history tbody td:last-child")).to_have_text(["Paused.", "Resumed."])


def test_from_a_problem_to_a_retry(page, db):
    failed = finished(db, enqueue(db, handler="more.tasks.add", args={"a": MARKUP, "b": 1})).run_id
    page.goto("/admin/pg_recurring/problem/")
    page.get_by_role("link", name=str(failed), exact=True).click()
    expect(page.locator(".recurring-attempt")).to_contain_text("TypeError")
    expect(page.locator(".field-arguments")).to_contain_text("<img src=x")
    page.goto("/admin/pg_recurring/run/?state=failed")
    page.locator(f".action-select[value='{failed}']").check()
    page.locator("select[name=action]").select_option("retry")
    page.locator("button[name=index]").click()
    expect(page.locator(".messagelist")).to_contain_text("Retried as run")
    assert value(db, "SELECT count(*) FROM recurring.runs WHERE retry_of = %s", failed) == 1
