"""Who may read, and who may act."""

import time

import pytest

from pg_recurring.base.errors import RecurringError
from pg_recurring.web.access import SESSION_SECONDS, Access
from pg_recurring.web.actions import ROUTES
from web.scenes import OWN_PAGE, TOKEN, http_client, words

ACTIONS = [route.path.format(id=1) for route in ROUTES]
READS = ["/", "/jobs/1", "/runs", "/runs/1", "/agents", "/try", "/metrics", "/skips", "/changes", "/queues"]
READS += ["/changes/1"]
READS += ["/api/jobs", "/api/runs/1", "/api/health", "/api/skips", "/api/changes", "/api/queues", "/api/agents"]
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def busy(scene):
    scene.schedule("report", "@daily", "SELECT 1")
    scene.run_now("report")
    return scene


def state(scene):
    return scene.jobs(), scene.runs()


def sign_in(client, **query):
    return client.post("/sign-in", params=query, data={"token": TOKEN}, headers=OWN_PAGE)


@pytest.mark.parametrize("token", ["", TOKEN])
def test_no_action_without_the_token(busy, token):
    before, client = state(busy), http_client(busy.dsn, token)
    for offered in ("", "Bearer", "Bearer ", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xe9"):
        for path in ACTIONS:
            assert client.post(path, headers={"Authorization": offered, **OWN_PAGE}).status_code == 403
    assert client.post("/api/jobs/1/pause", params={"token": TOKEN}).status_code == 403
    assert client.post("/sign-in", data={"token": ""}, headers=OWN_PAGE).status_code == 403
    assert state(busy) == before


def test_get_never_acts(busy, actor):
    assert {actor.get(path).status_code for path in ACTIONS} == {405}


def test_another_origin_cannot_act_even_with_credentials(busy, actor):
    before = state(busy)
    sign_in(actor)
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        for path in (*ACTIONS, "/sign-in", "/sign-out"):
            assert actor.post(path, headers=headers, data={"token": TOKEN}).status_code == 403
    assert state(busy) == before


def test_a_session_acts_only_from_our_own_page(busy, reader):
    cookie = sign_in(reader).headers["set-cookie"]
    assert TOKEN not in cookie
    assert cookie.startswith("pg_recurring_8432=")
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert reader.post("/jobs/1/pause").status_code == 403
    assert reader.post("/jobs/1/pause", headers={"Origin": OWN_PAGE["Origin"]}).status_code == 303
    assert busy.job("report").paused
    reader.post("/sign-out", headers=OWN_PAGE)
    assert reader.post("/jobs/1/resume", headers=OWN_PAGE).status_code == 403


def test_the_cookie_is_secure_behind_tls():
    client = http_client("", TOKEN, allowed_hosts=["jobs.example.com"])
    headers = {"Host": "jobs.example.com", "Origin": "https://jobs.example.com"}
    assert "Secure" in client.post("/sign-in", data={"token": TOKEN}, headers=headers).headers["set-cookie"]


def test_a_session_ends_with_its_time_or_its_token(busy, reader, monkeypatch):
    def status(session):
        headers = {"Cookie": f"pg_recurring_8432={session}", **OWN_PAGE}
        return reader.post("/api/jobs/1/pause", headers=headers).status_code

    fresh = Access(TOKEN).new_session()
    assert status(fresh) == 200
    assert status(f"9{fresh}") == status(Access("an earlier token").new_session()) == status(TOKEN) == 403
    long_ago = time.time() - SESSION_SECONDS - 1
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: long_ago)
        old = Access(TOKEN).new_session()
    assert status(old) == 403


def test_signing_out_ends_copies_of_that_session_and_no_other(busy):
    client = http_client(busy.dsn, TOKEN)
    mine, other = ({"Cookie": sign_in(client).headers["set-cookie"].partition(";")[0]} for _ in range(2))
    assert client.get("/", headers=mine).status_code == 200
    client.post("/sign-out", headers={**mine, **OWN_PAGE})
    assert [client.get("/", headers=cookie).status_code for cookie in (mine, other)] == [401, 200]


def test_a_server_without_a_token_takes_no_session():
    headers = {"Cookie": f"pg_recurring_8432={Access('').new_session()}", **OWN_PAGE}
    assert http_client("").post("/api/jobs/1/pause", headers=headers).status_code == 403


@pytest.mark.parametrize("destination", ["//other.example", "/\\other.example", "https://other.example", "/\t/x", ""])
def test_signing_in_leads_to_no_other_site(destination):
    assert sign_in(http_client("", TOKEN), next=destination).headers["location"] == "/"


def test_signing_in_leads_back():
    assert sign_in(http_client("", TOKEN), next="/runs?state=failed").headers["location"] == "/runs?state=failed"


@pytest.mark.parametrize("token", ["", TOKEN])
def test_on_this_machine_only_the_metrics_need_no_token(busy, token):
    """A proxy that rewrites Host looks just like this visitor."""
    client = http_client(busy.dsn, token)
    assert [path for path in READS if client.get(path).status_code != 401] == ["/metrics"]
    assert not any("SELECT 1" in client.get(path).text for path in READS)
    assert {client.head(path).status_code for path in ("/", "/api/jobs", "/metrics/../api/jobs")} == {401}


def test_the_token_that_is_made_at_start_only_reads(busy):
    before, client = state(busy), http_client(busy.dsn)
    link = client.app.state.access.sign_in_link
    assert link != Access().sign_in_link
    assert client.get(f"{link}x").status_code == 403
    assert client.get(link).headers["location"] == "/"
    assert {client.get(path).status_code for path in READS} == {200}
    headers = {"Authorization": f"Bearer {link.partition('=')[2]}", **OWN_PAGE}
    assert {client.post(path, headers=headers).status_code for path in ACTIONS} == {403}
    assert state(busy) == before
    client.cookies.clear()
    assert client.get("/api/jobs", headers=headers).status_code == 200


def test_a_token_that_acts_is_never_taken_from_an_address():
    client = http_client("", TOKEN)
    assert client.app.state.access.sign_in_link is None
    answer = client.get("/sign-in", params={"token": TOKEN})
    assert "set-cookie" not in answer.headers
    assert TOKEN not in answer.text


@pytest.mark.parametrize("where", [{}, {"host": "0.0.0.0"}])
def test_open_lets_anyone_read_and_nobody_act(busy, where):
    client = http_client(busy.dsn, open_reading=True, **where)
    assert {client.get(path).status_code for path in READS} == {200}
    assert {client.post(path, headers=OWN_PAGE).status_code for path in ACTIONS} == {403}


@pytest.mark.parametrize("public", [{"host": "0.0.0.0"}, {"allowed_hosts": ["jobs.example.com"]}])
def test_beyond_loopback_reading_needs_the_token(busy, public):
    client = http_client(busy.dsn, TOKEN, **public)
    for path in READS:
        refused = client.get(path)
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        assert "report" not in refused.text
        assert client.get(path, headers=BEARER).status_code == 200
    assert client.get("/static/theme.css").status_code == 200
    assert client.get("/static/..%2Faccess.py").status_code == 404
    assert "Sign in" in words(client.get("/"), 401)
    sign_in(client)
    assert "report" in words(client.get("/"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "jobs.example.com", "127.0.0.1.example.com"])
def test_beyond_loopback_needs_a_token_to_start(host):
    with pytest.raises(RecurringError, match="PG_RECURRING_WEB_TOKEN is not set"):
        Access(" \n", host)


def test_tokens_as_people_set_them():
    assert Access(f"{TOKEN}\r\n").is_token(TOKEN)
    with pytest.raises(RecurringError, match="cannot carry"):
        Access("pässword")


@pytest.mark.parametrize(
    ("header", "private", "public"),
    [
        ("localhost:8432", 200, 200),
        ("LOCALHOST", 200, 200),
        ("[::1]:8432", 200, 200),
        ("jobs.example.com:443", 400, 200),
        ("192.0.2.7:8432", 400, 200),
        ("other.example", 400, 400),
        ("localhost.other.example", 400, 400),
        ("localhost:1@other.example", 400, 400),
        ("localhost/static", 400, 400),
        ("localhost:99999", 400, 400),
        ("", 400, 400),
    ],
)
def test_host_headers(header, private, public):
    headers = {"Host": header, **BEARER}
    assert http_client("", TOKEN).get("/sign-in", headers=headers).status_code == private
    proxied = http_client("", TOKEN, allowed_hosts=["Jobs.example.com:443"])
    assert proxied.get("/sign-in", headers=headers).status_code == public


def test_every_answer_carries_the_policy(reader):
    for response in (*map(reader.get, ("/", "/api/jobs", "/nowhere", "/static/icon.svg")), reader.post("/jobs/1/run")):
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["x-content-type-options"] == "nosniff"


def test_it_has_the_rights_of_its_role(busy, db, admin, cluster, dbname):
    role = f"guest_{dbname}"
    admin.execute(f"CREATE ROLE {role} LOGIN")
    guest = http_client(cluster.dsn(dbname, role), TOKEN, signed_in=True)
    assert "grant_access" in words(guest.get("/"), 403)
    busy.grant_access(role)
    assert guest.get("/api/jobs").json() == guest.get("/api/runs").json() == []
    assert "report" not in guest.get("/metrics").text
    assert "Health is unknown" in words(guest.get("/"))
    assert {guest.post(path, headers=BEARER).status_code for path in ACTIONS if "unsch" not in path} == {404}
    assert guest.post("/api/jobs/1/unschedule", json={"purge": True}).json() == {"unscheduled": False}
    assert len(busy.jobs()) == 1


def test_an_action_reaches_the_job_with_that_id_among_namesakes(busy, admin, cluster, dbname):
    admin.execute("SELECT recurring.schedule('report', '@daily', 'SELECT 2')")
    client = http_client(cluster.dsn(dbname), TOKEN, signed_in=True)
    assert client.post("/api/jobs/1/pause", headers=BEARER).status_code == 200
    assert [(job["owner"], job["paused"]) for job in client.get("/api/jobs").json()] == [
        ("app", True),
        ("postgres", False),
    ]
    assert {client.get(path).status_code for path in READS} == {200}
