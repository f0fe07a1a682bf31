"""The dashboard as the docs deploy it: behind nginx with TLS, through PgBouncer, and scraped by Prometheus."""

import re
import shutil
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import httpx2
import pytest
import yaml
from playwright.sync_api import expect

from agents import PgBouncer
from pg_recurring import Client
from support import wait_for
from tools.cluster import PROJECT
from tools.dashboard import dashboard
from web.browsing import press, refresh
from web.scenes import TOKEN
from web.servers import certificate, free_port, nginx, prometheus

NAME = "jobs.localhost"  # Chromium takes any such name for loopback, without a look-up


def example(page, language):
    return re.search(rf"^```{language}\n(.*?)^```", (PROJECT / "docs" / page).read_text(), re.M | re.S)[1]


@pytest.fixture
def site(cluster, dbname, tmp_path):
    port = free_port()
    signed, key = certificate(tmp_path, NAME)
    with ExitStack() as stack:
        pooler = stack.enter_context(PgBouncer(cluster, pool_size=1))
        served = stack.enter_context(dashboard(pooler.dsn(dbname), f"--allow-host={NAME}", token=TOKEN))
        block = example("dashboard.md", "nginx")
        for documented, ours in {
            "443": f"127.0.0.1:{port}",
            "/etc/ssl/jobs.pem": signed,
            "/etc/ssl/private/jobs.key": key,
            "http://127.0.0.1:8432": served.url,
        }.items():
            assert documented in block
            block = block.replace(documented, str(ours), 1)
        stack.enter_context(nginx(tmp_path, block, port))
        yield SimpleNamespace(port=port, certificate=signed, pooler=pooler, served=served)


def test_a_browser_signs_in_acts_and_signs_out(site, db, browser):
    client = Client(db)
    job_id = client.schedule("report", "@daily", handler="h")
    url = f"https://{NAME}:{site.port}"
    with browser.new_context(base_url=url, ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"/jobs/{job_id}")
        page.get_by_label("Token").fill(TOKEN)
        press(page, "Sign in")
        expect(page.locator("h1")).to_have_text("report active")
        [cookie] = context.cookies()
        assert (cookie["secure"], cookie["httpOnly"]) == (True, True)

        press(page, "Run now")
        expect(page.locator("h1")).to_have_text("Run #1 queued")
        assert page.url == f"{url}/runs/1"
        page.wait_for_load_state()
        client.cancel(1)
        refresh(page)
        expect(page.locator("h1")).to_have_text("Run #1 cancelled")
        page.goto("/runs/")
        assert page.url.startswith(url)

        press(page, "Sign out")
        expect(page.locator("h1")).to_have_text("Sign in")
        context.add_cookies([cookie])
        page.goto("/runs")
        expect(page.locator("h1")).to_have_text("Sign in")


def test_a_program_pages_and_acts(site, db, dbname):
    client = Client(db)
    job_id = client.schedule("report", "@daily", handler="h")
    trust = ssl.create_default_context(cafile=site.certificate)
    trust.check_hostname = False
    with httpx2.Client(base_url=f"https://127.0.0.1:{site.port}", verify=trust, trust_env=False) as http:
        http.headers["Host"] = f"{NAME}:{site.port}"
        assert {http.get(path).status_code for path in ("/metrics", "/api/jobs")} == {401}
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        assert http.get("/api/jobs", headers={"Host": "other.example"}).status_code == 400
        for _ in range(2):
            assert http.post(f"/jobs/{job_id}/run?form=same").status_code == 303
        assert http.post(f"/api/jobs/{job_id}/run", json={"args": "x" * 1_040_000}).json() == {"run_id": 2}
        first = http.get("/api/runs?limit=1")
        assert [run["run_id"] for run in first.json() + http.get(first.links["next"]["url"]).json()] == [2, 1]
    # The pooler has one server connection, so this client gets the one that the dashboard has used.
    with site.pooler.connect(dbname) as next_client:
        Client(next_client).pause("report")
    named = db.execute("SELECT request_id IS NOT NULL FROM recurring.changes ORDER BY change_id").fetchall()
    assert named == [(False,), (True,), (False,), (False,)]


def test_prometheus_scrapes_it_and_the_example_rules_fire(site, db, tmp_path):
    def alerts():
        answer = http.get(f"{address}/api/v1/alerts")
        found = answer.json()["data"]["alerts"] if answer.status_code == 200 else []
        return {alert["labels"]["alertname"].removeprefix("Recurring"): alert for alert in found}

    client = Client(db)
    client.register("worker", alive_for="1 hour")
    client.schedule("nightly-backup", "@manual", "SELECT 1", succeed_within="1 second")
    client.run_now("nightly-backup")
    [run] = client.claim("worker")
    client.fail(run.run_id, run.token, "no room")

    shutil.copy(PROJECT / "examples" / "prometheus-alerts.yml", tmp_path)
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    configuration = yaml.safe_load(example("monitoring.md", "yaml"))
    configuration["global"] = {"scrape_interval": "2s", "evaluation_interval": "200ms"}
    [job] = configuration["scrape_configs"]
    job["authorization"]["credentials_file"] = "token"
    job["static_configs"] = [{"targets": [f"127.0.0.1:{site.port}"]}]
    job["tls_config"] = {"ca_file": str(site.certificate), "server_name": NAME}
    with prometheus(tmp_path, configuration) as address, httpx2.Client(trust_env=False) as http:
        wait_for(lambda: alerts().keys() == {"JobFailed", "JobHasNotSucceeded"})
        failed = alerts()["JobFailed"]
        assert (failed["state"], failed["annotations"]["summary"]) == ("firing", "nightly-backup has failed.")
        [group] = http.get(f"{address}/api/v1/rules").json()["data"]["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}

        db.execute("UPDATE recurring.jobs SET succeed_within = '26 hours'")
        client.retry(run.run_id)
        [run] = client.claim("worker")
        client.complete(run.run_id, run.token)
        wait_for(lambda: not alerts())
        site.pooler.process.kill()
        wait_for(lambda: "Unreachable" in alerts())
