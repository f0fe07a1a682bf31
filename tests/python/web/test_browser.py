"""The dashboard in headless Chromium, served by a real process."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psycopg
import pytest
from playwright.sync_api import expect

from agents import Agents, enqueue, shell
from tools.dashboard import dashboard
from web.browsing import press, sign_in
from web.scenes import TOKEN

MARKUP = """</title></textarea>"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""


def test_signing_in_and_every_action(scene, page):
    scene.go(hours=-3)
    job_id = scene.schedule("report", "@hourly", "SELECT 1")
    heading = page.locator("h1")
    page.goto(f"/jobs/{job_id}")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Sign in")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()

    press(page, "Pause")
    expect(heading).to_have_text("report paused")
    press(page, "Resume", confirm="Skip them")
    expect(page.locator("#skips li").first).to_have_text("Wed 10 Mar 2027, 23:00:00 paused")  # in Tokyo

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
    scene.schedule("follower", after=text, sql="SELECT 1")
    scene.set_queue(text, max_running=1)
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page)
    lists = ("/runs", "/changes", "/queues", "/agents")
    for path in (f"/?q={MARKUP}", f"/jobs/{job_id}", f"/runs/{run_id}", *lists, f"/try?schedule={MARKUP}"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_typing_shows_results_at_once(scene, page):
    scene.many_jobs(30)
    sign_in(page, "/?page=2")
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
    sign_in(page)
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


def test_the_printed_link_signs_in_to_read(scene, browser):
    job_id = scene.schedule("report", "@daily", "SELECT 'secret'")
    with dashboard(scene.dsn) as served, browser.new_context(base_url=served.url) as context:
        page = context.new_page()
        page.goto(f"/jobs/{job_id}")
        expect(page.locator("h1")).to_have_text("Sign in")
        page.goto(served.sign_in_link)
        assert page.url == f"{served.url}/"
        page.get_by_role("link", name="report").click()
        expect(page.locator("#definition")).to_contain_text("secret")
        expect(page.get_by_role("button", name="Run now")).to_be_disabled()


@pytest.mark.parametrize("width", [1280, 360])
def test_a_second_click_on_the_next_page_undoes_nothing(scene, page, width):
    page.set_viewport_size({"width": width, "height": 700})
    sign_in(page, f"/jobs/{scene.schedule('report', '@daily', 'SELECT 1')}")
    box = page.get_by_role("button", name="Pause", exact=True).bounding_box()
    middle = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
    page.mouse.click(*middle)
    expect(page.locator("h1")).to_have_text("report paused")
    assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).textContent", middle) == "Set an end…"

    page.get_by_role("button", name="Run now").dblclick()
    expect(page.locator("h1")).to_have_text("Run #1 queued")
    assert len(scene.runs()) == 1


def test_cancelling_a_run_that_fails_meanwhile(scene, page):
    scene.enqueue("SELECT 1")
    run = scene.start()
    page.clock.install()
    sign_in(page, f"/runs/{run.run_id}")
    press(page, "Cancel")
    scene.fail(run.run_id, run.token, "boom")
    page.clock.run_for(2_000)
    expect(page.locator("#attempts")).to_contain_text("boom")
    page.get_by_role("button", name="Cancel the run").click()
    expect(page.get_by_role("status")).to_contain_text("It had already failed")
    assert [found.run_id for found in scene.problems("failed")] == [run.run_id]


def test_a_selection_never_keeps_a_page_green(scene, page, cluster, dbname):
    scene.configure("test_clock", "off")
    page.clock.install()
    sign_in(page)
    expect(page.locator("h1")).to_have_text("All is well")
    page.locator("h1").select_text()
    with psycopg.connect(cluster.dsn(), autocommit=True) as conn:
        conn.execute(f"ALTER DATABASE {dbname} ALLOW_CONNECTIONS false")
        page.clock.run_for(10_000)
        expect(page.get_by_role("alert")).to_have_text("This page is out of date. The database cannot be reached.")
        conn.execute(f"ALTER DATABASE {dbname} ALLOW_CONNECTIONS true")
    assert page.title().startswith("Out of date")

    scene.configure("test_clock", "on")
    scene.schedule("newcomer", "@daily", "SELECT 1")
    page.clock.run_for(10_000)
    expect(page.locator("#jobs")).to_contain_text("newcomer")
    expect(page.get_by_role("alert")).to_contain_text("text is selected")
    assert page.evaluate("getSelection().toString()") == "All is well"

    page.evaluate("getSelection().removeAllRanges()")
    page.clock.run_for(10_000)
    expect(page.locator("h1")).to_have_text("Something is wrong")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_runs_page_follows_a_real_handlers_output(browser, db, dsn, tmp_path):
    script = r"""
        printf '\033[32mstarted\033[0m\n'; until [ -e more ]; do sleep 0.05; done
        seq 20000; echo the end; until [ -e enough ]; do sleep 0.05; done"""
    last_line_in_view = """output => {
        const end = output.firstChild.getBoundingClientRect().bottom;
        return output.scrollHeight > output.clientHeight && Math.abs(end - output.getBoundingClientRect().bottom) < 2;
    }"""
    with Agents(tmp_path, dsn) as agents, dashboard(dsn, "--open") as served, browser.new_context() as context:
        agents.start("--lease=3s", handlers={"talk": shell(script)})
        page = context.new_page()
        page.goto(f"{served.url}/runs/{enqueue(db, handler='talk')}")
        output = page.locator(".output")
        expect(output).to_have_text("started")
        (tmp_path / "more").touch()
        expect(output).to_contain_text("the end")
        expect(page.locator("#attempts")).to_contain_text("The start is cut off")
        expect(page.locator("h1")).to_contain_text("running")
        assert output.evaluate(last_line_in_view)


def test_filters_stay_when_another_is_removed(scene, page):
    scene.many_jobs(30)
    sign_in(page, "/?queue=default&q=job-00")
    page.get_by_label("Search by name").fill("job-02")
    page.get_by_title("Remove this filter").click()
    page.wait_for_url("**/?q=job-02")
    expect(page.locator("#jobs")).to_contain_text("Jobs 1 to 10 of 10")


def test_a_phone_tells_runs_and_long_names_apart(scene, page):
    names = [f"refresh-materialized-view-of-monthly-revenue-by-region-{region}" for region in ("eu", "us")]
    for name in names:
        scene.schedule(name, sql="SELECT 1")
    scene.tick()
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page)
    all_of_it_shows = (
        "names => names.map(name => name.getBoundingClientRect().right < 360 && name.scrollWidth <= name.clientWidth)"
    )
    for path in ("/", "/runs"):
        page.goto(path)
        assert page.locator("main a.name").evaluate_all(all_of_it_shows) == [True, True]
    expect(page.locator("tbody time:visible")).to_have_text(["Wed 10 Mar, 23:07"] * 2)


def test_every_time_is_in_the_readers_zone(scene, page):
    scene.go(days=-100)
    job_id = scene.schedule("report", "0 20 * * *", "SELECT 1", end_at="2029-12-31 20:00Z")
    scene.run_now("report")
    scene.finish(error="no", days=-100)
    sign_in(page)
    expect(page.locator("#health")).to_contain_text("Run 1, for Mon 30 Nov 2026, 23:07, failed")
    expect(page.locator(".next time")).to_have_attribute("title", "Tue 1 Dec 2026, 05:00:00")
    page.goto(f"/jobs/{job_id}")
    expect(page.locator("#coming li").first).to_contain_text("Thu 11 Mar, 05:00")
    expect(page.locator("#definition")).to_contain_text("1 Jan 2030, 05:00:00")
    assert "Z" not in page.locator("#changes").inner_text()
