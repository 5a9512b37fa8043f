import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from served import PATIENCE

from stream_cluster import Engine
from stream_cluster.dashboard.page import render_report
from stream_cluster.engine import read_state

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A script error, a breach of the page's policy or a request elsewhere fails the test."""
    page, faults, hosts = browser.new_page(has_touch=True), [], set()
    page.set_default_timeout(1000 * PATIENCE)
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.close()
    assert not faults and hosts <= {"127.0.0.1", None}


@pytest.fixture
def report(page, tmp_path_factory):
    """Runs a model over a source, and opens the report of its state."""

    def run_and_open(model, source, *, records=False, **options):
        folder = tmp_path_factory.mktemp("report")
        Engine(model, state=folder / "state", **options).run(source)
        html = render_report(read_state(folder / "state"), records=records)
        (folder / "page.html").write_text(html, "utf-8")
        page.goto((folder / "page.html").as_uri())

    return run_and_open
