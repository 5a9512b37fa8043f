"""The page of `--serve`."""

import errno
import re
import signal
import subprocess
import threading
from urllib.parse import urlsplit

import polars as pl
import pytest
from playwright.sync_api import expect
from served import PATIENCE, blobs, eventually, served

from stream_cluster import Detector, OnlineKMeans
from stream_cluster.dashboard.watching import Dashboard
from stream_cluster.engine import Observer

from .pages import COMMAND, MARKUP, go, hosts, latencies, marked_up, pixels, tile, until

pytestmark = pytest.mark.slow

SERIES = {"features": ["latency"], "time": "time"}


def test_it_follows_the_stream_and_after_a_restart_still_opens_a_record(page, tmp_path):
    frame = blobs(2400).with_columns(
        id=1234567890123463188, time=1_700_000_000 + pl.int_range(2400)
    )
    options = {"features": ["x", "y"], "time": "time", "state": tmp_path}
    with served(OnlineKMeans(3), **options) as run:
        page.goto(run.engine.url)
        expect(page.locator("#waiting")).to_have_text("Waiting for the first events…")
        run.frames.put(frame[:400])
        expect(tile(page, "Events")).to_have_text("400")
        expect(page.locator("#figures")).to_contain_text("nothing has been scored yet")
        run.frames.put(frame[400:2001])
        expect(tile(page, "Events")).to_have_text("2,001")
        expect(page.locator("#clusters tbody tr")).to_have_count(3)
        expect(page.locator("#changes")).to_contain_text("Cluster 2 was born")
        assert min(pixels(page)) > 200
        port = urlsplit(run.engine.url).port
    expect(page.locator("#connection")).to_have_text("Finished")
    with served(OnlineKMeans(3), serve=port, **options) as run:
        run.frames.put(frame[2001:])
        expect(tile(page, "Events")).to_have_text("2,400")
        expect(page.locator("#connection")).to_contain_text("Live")
        item = page.locator("#anomalies li", has_text="2023-11-14 22:46:40")
        item.locator("summary").click()
        expect(item.locator("pre")).to_be_visible()
        expect(item.locator("pre")).to_contain_text('"id": 1234567890123463188')


def test_an_open_record_pauses_the_list_which_says_so_and_then_catches_up(page):
    with served(OnlineKMeans(3)) as run:
        run.frames.put(blobs(1100))
        before = run.report_at(1100)["anomalies"]
        page.goto(run.engine.url)
        expect(tile(page, "Events")).to_have_text("1,100")
        page.locator("#anomalies summary").first.click()
        run.frames.put(blobs(3000)[1100:])
        after = run.report_at(3000)["anomalies"]
        expect(page.locator("#anomalies-note")).to_have_text(f"paused, {after - before} new")
        expect(page.locator("#anomalies li")).to_have_count(before)
        page.locator("#anomalies summary").first.click()
        expect(page.locator("#anomalies li")).to_have_count(after)
        expect(page.locator("#anomalies-note")).to_have_text(f"all {after}")


class Mishap(Observer):
    """Once there are 200 events, it holds up the run, which then dies of a full disk."""

    def __init__(self):
        self.released = threading.Event()

    def progressed(self, status):
        if status.tally.events >= 200:
            self.released.wait(3 * PATIENCE)
            raise OSError(errno.ENOSPC, "No space left on device")


def test_a_run_that_hangs_is_stale_and_one_that_dies_has_failed(page):
    mishap = Mishap()
    with (
        pytest.raises(OSError, match="No space"),
        served(OnlineKMeans(1), observers=[mishap]) as run,
    ):
        try:
            run.frames.put(blobs(100))
            page.goto(run.engine.url)
            expect(tile(page, "Events")).to_have_text("100")
            run.frames.put(blobs(100))
            expect(page.locator("#connection")).to_have_text(
                re.compile(r"Stale since [\d:]{8} UTC")
            )
        finally:
            mishap.released.set()
    expect(page.locator("#connection")).to_have_text("Failed")
    expect(page.locator("#trouble")).to_contain_text("No space left on device")


def test_a_pasted_token_works_and_another_is_refused_until_it_is_typed(page):
    with served(OnlineKMeans(1), serve_token="a+b/c==") as run:
        run.frames.put(blobs(100))
        page.goto(f"{run.engine.url}?token=a+b/c==")
        expect(tile(page, "Events")).to_have_text("100")
    with served(OnlineKMeans(1), serve=urlsplit(run.engine.url).port, serve_token="x+y&z") as run:
        run.frames.put(blobs(200))
        expect(page.locator("#connection")).to_have_text("Refused")
        expect(page.locator("#trouble")).to_contain_text("That token is wrong")
        page.fill("#token", "x+y&z")
        page.press("#token", "Enter")
        expect(tile(page, "Events")).to_have_text("200")


def test_a_notifications_link_asks_for_the_token_and_opens_the_incident(page, tmp_path):
    options = {"key": "host", "serve_token": "sesame", "incidents": tmp_path / "lines", **SERIES}
    with served(Detector(), **options) as run:
        run.frames.put(hosts(3, outages={1: slice(690, None)}))
        run.report_at(2100, "report?token=sesame")
        eventually(lambda: "web-1" in (tmp_path / "lines").read_text())
        line = pl.read_ndjson(tmp_path / "lines").filter(key="web-1").row(-1, named=True)
        link = Dashboard(url=run.engine.url).link(line["incident"])
        assert "sesame" not in link
        page.goto(link)
        expect(page.locator("#trouble")).to_have_text("This page needs the run's token.")
        page.fill("#token", "sesame")
        page.press("#token", "Enter")
        expect(page.locator("#trail h2")).to_have_text("web-1")
        expect(page.locator("#incident h2")).to_have_text(line["text"].removeprefix("web-1: "))
        expect(page.locator("#incident pre")).to_contain_text('"host": "web-1"')
        expect(tile(page, "Open incidents")).to_have_text("1")
        run.frames.put(latencies(1000)[700:].with_columns(host=pl.lit("web-1")))
        expect(page.locator("#incident")).to_contain_text("Ended")


def test_a_key_has_its_own_figures_or_a_clear_sign(page):
    sizes = {"a": 30, "b": 20, "c": 15, " ": 10}
    frame = pl.concat(blobs(size).with_columns(site=pl.lit(key)) for key, size in sizes.items())
    with served(OnlineKMeans(1), key="site") as run:
        run.frames.put(frame)
        page.goto(run.engine.url)
        expect(tile(page, "Events")).to_have_text("75")
        page.locator("#keys a", has_text=re.compile("blank|empty")).click()
        expect(tile(page, "Events")).to_have_text("10")
        go(page, "key=nobody")
        expect(page.locator("#waiting")).to_have_text("No event has the key nobody.")
        expect(page.locator("#dashboard")).to_be_hidden()
        go(page, "key=")
        expect(page.locator("#waiting")).to_have_text("No event has the key (empty).")
        go(page, "key=b")
        expect(tile(page, "Events")).to_have_text("20")
    expect(page.locator("#connection")).to_have_text("Finished")
    page.click("#trail a")
    page.get_by_role("link", name="c", exact=True).click()
    expect(tile(page, "Events")).to_have_text("15")


def test_a_cut_table_says_so_and_a_search_finds_any_key(page):
    frame = blobs(3000).with_columns(site=pl.format("s{}", pl.int_range(3000) % 1500))
    with served(OnlineKMeans(1), key="site") as run:
        run.frames.put(frame)
        page.goto(run.engine.url)
        expect(page.locator("#keys-note")).to_have_text("the worst 200 of 1,500")
        page.fill("#search", "S1499")
        expect(page.locator("#keys-note")).to_have_text("all 1 matching")
        page.click("#keys a")
        expect(tile(page, "Events")).to_have_text("2")


def test_markup_stays_text_and_any_feature_can_be_an_axis(page):
    with served(OnlineKMeans(3), key="site", keep=["note"]) as run:
        run.frames.put(marked_up())
        run.report_at(3600)
        page.goto(run.engine.url)
        page.locator("#keys a", has_text=MARKUP).click()
        expect(tile(page, "Events")).to_have_text("1,600")
        expect(page.locator("#anomalies")).to_contain_text(f"{MARKUP} is ")
        expect(page.locator("#anomalies")).to_contain_text(f"note: <b>{MARKUP}")
        expect(page.locator("#profiles td bdi").last).to_have_text(MARKUP)
        page.select_option("#y-axis", label=MARKUP)
        until(page, "scatter.names[1].includes('img')")
        assert page.evaluate("scatter.points[1]") == marked_up()[MARKUP][-750:].to_list()
        assert page.locator("img").count() == 0


def test_the_demo_keeps_the_focus_and_tells_of_a_frozen_or_killed_process(page):
    command, pill = [*COMMAND, "demo", "--serve", "0"], page.locator("#connection")
    page.clock.install()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(next(line for line in demo.stderr if "Dashboard at" in line).split()[-1])
            expect(page.locator("#changes a").first).to_be_visible()
            focused = page.evaluate(
                "document.querySelector('#changes a').focus(), document.activeElement.textContent"
            )
            expect(tile(page, "Events")).not_to_have_text(tile(page, "Events").inner_text())
            assert page.evaluate("document.activeElement.textContent") == focused
            demo.send_signal(signal.SIGSTOP)
            eventually(
                lambda: page.clock.fast_forward(11_000) or "Stale since" in pill.inner_text()
            )
        finally:
            demo.kill()
    expect(pill).to_contain_text("Disconnected since")
