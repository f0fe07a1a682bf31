"""An operator's and an auditor's work in Chromium, on a desktop and on a small phone."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from web.browsing import DESKTOP, PHONE, assert_fits, press, refresh, sign_in
from web.scenes import NOW


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def device(request):
    return request.param | {"timezone_id": "Europe/Berlin"}


def test_a_stale_tab_does_what_its_button_says(scene, page):
    path = f"/jobs/{scene.schedule('report', '@daily', 'SELECT 1')}"
    scene.run_now("report")
    sign_in(page, path)
    stale = page.context.new_page()
    stale.route(f"**{path}", lambda route: route.abort() if "x-tab" in route.request.headers else route.continue_())
    stale.goto(path)
    press(page, "Pause")
    press(page, "Resume")
    expect(page.locator("h1")).to_have_text("report active")
    press(stale, "Pause")
    expect(stale.locator("h1")).to_have_text("report paused")

    press(page, "Unschedule", confirm="Unschedule")
    expect(page.locator("h1")).to_have_text("report unscheduled")
    assert len(scene.runs()) == 1
    press(stale, "Unschedule", confirm="Erase its history too")
    expect(stale.get_by_role("status")).to_contain_text("its history is erased")
    assert scene.runs() == []

    scene.schedule("old", sql="SELECT 1")
    scene.finish()
    scene.unschedule("old")
    page.goto("/runs")
    page.get_by_role("link", name="old").click()
    press(page, "Erase its history", confirm="Erase for good")
    expect(page.get_by_role("status")).to_contain_text("its history is erased")
    assert scene.runs() == []


def test_arguments_and_the_end_of_a_pause(scene, page):
    path = f"/jobs/{scene.schedule('report', '@daily', handler='h', args={'region': 'us'})}"
    sign_in(page, path)
    press(page, "Run with…")
    arguments = page.get_by_label("Arguments, as JSON")
    expect(arguments).to_have_value('{"region": "us"}')
    arguments.fill("{region: eu}")
    assert "not JSON" in arguments.evaluate("field => field.validationMessage")
    arguments.fill('{"region": "eu"}')
    refresh(page)
    expect(page.locator("#stale")).to_be_hidden()
    press(page, "Run with these")
    expect(page.locator("h1")).to_have_text("Run #1 queued")
    assert (scene.run(1).args, scene.job("report").args) == ({"region": "eu"}, {"region": "us"})

    page.goto(path)
    for button, typed, hours in (("Pause until…", "2027-03-10T17:07", 2), ("Change end…", "2027-03-11T15:07", 24)):
        press(page, button)
        page.get_by_label("Until, in Europe/Berlin").fill(typed)
        assert_fits(page)
        press(page, "Pause until then")
        expect(page.locator(".notice.paused")).to_contain_text(typed[-5:])
        assert scene.job("report").paused_until == NOW + timedelta(hours=hours)
    press(page, "Change end…", confirm="No end")
    expect(page.get_by_role("button", name="Set an end…")).to_be_visible()
    assert (scene.job("report").paused, scene.job("report").paused_until) == (True, None)


def test_skipping_a_pause_keeps_what_came_before_it(scene, page):
    scene.go(hours=-30)
    scene.schedule("ledger", "@hourly", "SELECT 1", missed="all", pause_on_failure=True)
    scene.go(hours=-4)
    failed = scene.finish(error="no", hours=-4)
    sign_in(page, f"/runs/{failed}")
    expect(page.locator("#heading")).to_contain_text("This failure paused its job. Resuming the job retries it first.")
    page.get_by_role("link", name="its job").click()
    scene.go()
    press(page, "Resume")
    expect(page.get_by_role("alertdialog")).to_contain_text("since Wed 10 Mar, 12:00")
    press(page, "Skip them")
    expect(page.locator("#skips li")).to_have_text(re.compile(r"12:00:00\s+to Wed 10 Mar 2027, 15:00:00\s+paused"))
    assert len(scene.runs(states=["queued"])) == 25 + 1
    assert scene.start().scheduled_for == scene.run(failed).scheduled_for


def test_searching_history_while_typing(scene, page):
    scene.enqueue(handler="mail", key="early", run_at="2027-10-31 00:30Z")
    scene.enqueue(handler="mail", key="late", run_at="2027-10-31 01:30Z")
    scene.enqueue(handler="mail", key="after", run_at="2027-10-31 02:30Z")
    for days in (30, 3):
        scene.schedule("poll-suppliers", "@manual", f"SELECT {'1, ' * 200}{days}")
    scene.run_now("poll-suppliers")
    sign_in(page, "/runs")
    times = page.locator("tbody time:visible")
    page.get_by_label("Since").fill("2027-10")
    expect(page.get_by_role("alert")).to_contain_text("not a date")
    page.keyboard.type("-31 02:00")  # in Berlin
    expect(times).to_have_text(["Sun 31 Oct, 03:30", "Sun 31 Oct, 02:30 UTC+1", "Sun 31 Oct, 02:30 UTC+2"])
    assert_fits(page)
    page.get_by_label("Key").fill("late")
    expect(page.locator("tbody tr")).to_have_text([re.compile("key late")])

    page.goto("/runs")
    page.get_by_label("Job", exact=True).fill("Poll ")
    expect(page.locator("tbody tr")).to_have_text([re.compile("poll-suppliers")])
    page.get_by_role("link", name="Changes").click()
    expect(page.locator("del")).to_have_text("30")
    expect(page.locator("del")).to_be_visible()
    page.get_by_role("link", name="Whole text").first.click()
    expect(page.locator("pre")).to_have_text([f"SELECT {'1, ' * 200}{days}" for days in (30, 3)])
    assert_fits(page)


def test_a_refresh_leaves_the_reader_in_place(scene, page, served):
    def keeps_focus(element, change, shows):
        element.focus()
        change()
        refresh(page)
        expect(page.locator("main")).to_contain_text(shows)
        expect(element).to_be_focused()

    def prints(last):
        output = "".join(f"line {n}\n" for n in range(last))
        scene.conn.execute("SELECT recurring.set_output(%s, %s, %s)", [run.run_id, run.token, output])

    scene.schedule("report", sql="SELECT 1")
    run = scene.start()
    sign_in(page)
    keeps_focus(page.locator("#totals a").first, lambda: scene.schedule("new", "@daily", "SELECT 1"), "new")
    page.goto("/changes")
    keeps_focus(page.get_by_role("link", name="report").last, lambda: scene.pause("report"), "Paused")

    prints(1000)
    page.goto(f"/runs/{run.run_id}")
    output = page.locator(".output")
    keeps_focus(output, lambda: prints(2000), "line 1999")
    output.evaluate("output => output.scrollBy(0, -3000)")
    in_view = """output => [
        output.textContent.slice(0, 20),
        output.getBoundingClientRect().top - output.firstChild.getBoundingClientRect().top,
    ]"""
    place = output.evaluate(in_view)
    for last in (3000, 20_000):
        prints(last)
        refresh(page)
        assert output.evaluate(in_view) == [place[0], pytest.approx(place[1], abs=1)]
    expect(page.locator("#stale")).to_contain_text("output is scrolled back")
    expect(page.locator("#stale")).to_be_in_viewport()
    output.evaluate("output => output.scrollTo(0, 0)")
    refresh(page)
    expect(output).to_contain_text("line 19999")

    page.route("**/runs/*", lambda route: route.abort())
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator("#stale")).to_contain_text("does not answer")
    page.get_by_role("link", name="Queues").click(timeout=5000)
    expect(page.locator("h1")).to_have_text("Queues")


def test_what_matters_is_on_the_screen(scene, page):
    chain = {f"step-{n}": {"after": f"step-{n - 1}", "sql": "SELECT 1"} for n in range(1, 9)}
    scene.apply("chain", {"step-0": {"schedule": "@daily", "sql": "SELECT 1"}, **chain})
    scene.run_now("step-0")
    scene.finish(error="no")
    sign_in(page)
    assert_fits(page)
    page.goto(f"/jobs/{scene.job('step-6').job_id}")
    page.locator("#pipeline h2").evaluate("heading => heading.scrollIntoView()")
    expect(page.locator(".pipeline [aria-current]")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#why-kept")).to_contain_text("step-7 depends on it")
    assert_fits(page)

    page.goto("/try")
    page.locator("textarea").fill("0 7 * * *")
    expect(page.locator("#outcome li").first).to_be_in_viewport(ratio=1)
    assert_fits(page)
