"""Steps that the tests in a browser share."""

from playwright.sync_api import expect

from web.scenes import TOKEN

expect.set_options(timeout=30_000)

DESKTOP = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 320, "height": 568}, "has_touch": True, "is_mobile": True}


def press(page, name, *, confirm=None):
    page.get_by_role("button", name=name, exact=True).click()
    if confirm:
        page.get_by_role("alertdialog").get_by_role("button", name=confirm).click()


def sign_in(page, path="/"):
    """Gets the cookie without drawing the form, which has a test of its own."""
    assert page.request.post("/sign-in", form={"token": TOKEN}, max_redirects=0).status == 303
    page.goto(path)


def refresh(page):
    """Has the page fetch itself again, as its timer would, and waits until it has dealt with the answer."""
    page.evaluate("""() => new Promise((done) => {
        new MutationObserver(done).observe(document.querySelector("main"), { attributeFilter: ["data-refresh"] });
        document.dispatchEvent(new Event("visibilitychange"));
    }).then(() => {})""")


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"], page.url
