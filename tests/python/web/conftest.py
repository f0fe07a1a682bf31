import pytest

from tools.dashboard import chromium, dashboard
from web.browsing import DESKTOP
from web.scenes import TOKEN, Scene, http_client


@pytest.fixture
def scene(db, dsn):
    return Scene(db, dsn)


@pytest.fixture
def reader(scene):
    """A visitor without the token, on a server that has one and lets anyone read."""
    return http_client(scene.dsn, TOKEN, open_reading=True)


@pytest.fixture
def actor(scene):
    return http_client(scene.dsn, TOKEN, signed_in=True)


@pytest.fixture
def device():
    return DESKTOP


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def served(scene):
    with dashboard(scene.dsn, token=TOKEN) as served:
        yield served


@pytest.fixture
def page(browser, served, device):
    """Fails its test on a script error, an alert, a breach of the policy, or a file that is missing or foreign."""
    faults = []
    with browser.new_context(base_url=served.url, **{"timezone_id": "Asia/Tokyo", **device}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("response", lambda got: "/static/" in got.url and got.status >= 400 and faults.append(got.url))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert faults == []
