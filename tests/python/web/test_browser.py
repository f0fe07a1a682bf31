"""The dashboard in headless Chromium, served by a real process."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psycopg
import pytest
from playwright.sync_api import expect

from tools.dashboard import chromium, dashboard
from web.scenes import TOKEN

MARKUP = """</title></textarea>"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def served(scene):
    with dashboard(scene.dsn, token=TOKEN) as served:
        yield served


@pytest.fixture
def page(browser, served):
    """Fails its test on a script error, an alert, a breach of the policy, or a file that is missing or foreign."""
    faults = []
    with browser.new_context(base_url=served.url, timezone_id="Asia/Tokyo") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("response", lambda got: "/static/" in got.url and got.status >= 400 and faults.append(got.url))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert faults == []


def press(page, name, *, confirm=None):
    page.get_by_role("button", name=name, exact=True).click()
    if confirm:
        page.get_by_role("alertdialog").get_by_role("button", name=confirm).click()


def sign_in(page):
    page.get_by_role("link", name="Sign in to act").click()
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Sign in")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_signing_in_and_every_action(scene, page):
    scene.go(hours=-3)
    job_id = scene.schedule("report", "@hourly", "SELECT 1")
    heading = page.locator("h1")
    page.goto(f"/jobs/{job_id}")
    expect(page.get_by_role("button", name="Run now")).to_be_disabled()
    sign_in(page)

    press(page, "Pause")
    expect(heading).to_have_text("report paused")
    press(page, "Resume", confirm="Skip them")
    expect(page.locator("#skips")).to_contain_text("10 Mar 2027, 21:00:00 to 10 Mar 2027, 23:00:00")  # in Tokyo

    press(page, "Run now")
    expect(heading).to_have_text("Run #1 queued")
    press(page, "Cancel", confirm="Cancel the run")
    expect(heading).to_have_text("Run #1 cancelled")
    press(page, "Retry")
    expect(heading).to_have_text("Run #2 queued")
    scene.go()
    scene.finish(error="no")
    page.reload()
    press(page, "Dismiss", confirm="Dismiss")
    expect(page.get_by_role("status")).to_contain_text("health does not report it")
    assert "failed" not in [found.problem for found in scene.health()]

    page.get_by_role("link", name="report").click()
    press(page, "Unschedule", confirm="Keep it")
    assert len(scene.jobs()) == 1
    press(page, "Unschedule", confirm="Unschedule")
    expect(page.get_by_role("status")).to_contain_text("unscheduled")
    assert scene.jobs() == []


def test_another_sites_form_does_nothing(scene, page, served, tmp_path):
    job_id = scene.schedule("report", "@daily", "SELECT 1")
    page.goto("/")
    sign_in(page)
    form = f'<form method="post" action="{served.url}/jobs/{job_id}/unschedule"><button>Go</button></form>'
    (tmp_path / "index.html").write_text(form)
    # Another port of the same host is the hard case: the browser sends our cookie.
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
    press(page, "Go")
    expect(page.locator("h1")).to_contain_text("another site")
    assert len(scene.jobs()) == 1


def test_users_text_stays_text_and_fits_a_phone(scene, page):
    text = MARKUP + "W" * 100
    job_id = scene.schedule(text, "@daily", handler=text, args=[text], queue=text, comment=text)
    scene.register(text, host=text, queues=[text], handlers=[text])
    scene.run_now(text)
    run_id = scene.finish(error=text, output=text)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in (f"/?q={MARKUP}", f"/jobs/{job_id}", "/runs", f"/runs/{run_id}", "/agents", f"/try?schedule={MARKUP}"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_typing_shows_results_at_once(scene, page):
    scene.many_jobs(30)
    page.goto("/?page=2")
    page.keyboard.type("/job-01")
    expect(page.locator("#jobs .name")).to_have_text([f"job-01{n}" for n in range(10)])
    expect(page.get_by_label("Search by name")).to_be_focused()
    expect(page.locator("#totals")).to_contain_text("30")
    assert page.url.endswith("/?q=job-01")

    page.get_by_role("link", name="Try a schedule").click()
    page.wait_for_load_state()
    page.locator("textarea").fill("0 7 * *")
    expect(page.locator("#outcome")).to_contain_text("Invalid schedule")
    page.locator("textarea").fill("0 7 * * *")
    page.get_by_label("Time zone").fill("America/New_York")
    expect(page.locator("#outcome")).to_contain_text("Sun 2027-03-14 07:00 EDT 23 h later")


def test_a_page_left_open_follows_the_database(scene, page, served, cluster, dbname):
    def refreshed(shows, where="main"):
        page.clock.run_for(10_000)
        expect(page.locator(where)).to_contain_text(shows, use_inner_text=True)

    page.clock.install()
    page.goto("/")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light

    scene.schedule("newcomer", "@daily", "SELECT 1")
    refreshed("newcomer")
    with psycopg.connect(cluster.dsn(), autocommit=True) as conn:
        conn.execute(f"ALTER DATABASE {dbname} ALLOW_CONNECTIONS false")
        refreshed("The database cannot be reached")
        conn.execute(f"ALTER DATABASE {dbname} ALLOW_CONNECTIONS true")
    refreshed("newcomer")
    served.process.terminate()
    served.process.wait()
    refreshed("does not answer", "body")
