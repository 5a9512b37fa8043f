"""The pages, in headless Chromium."""

import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from served import PATIENCE, blobs, served

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "stream_cluster"]
MARKUP = "</script><img src=x onerror=alert(1)>"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
# How many pixels of the scatter have the colours of clusters 0, 1 and 2.
COLOURED_PIXELS = """() => {
  const canvas = document.querySelector("#scatter canvas");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const isAt = (rgb, at) => rgb.every((value, i) => Math.abs(data[at + i] - value) < 6);
  return [[59, 130, 246], [245, 158, 11], [16, 185, 129]].map(
    (rgb) => data.filter((_, at) => at % 4 === 0 && isAt(rgb, at)).length);
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A script error, a breach of the page's policy or a request elsewhere fails the test."""
    page, faults, hosts = browser.new_page(), [], set()
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.close()
    assert not faults and hosts <= {"127.0.0.1", None}


def events_shown(page):
    return page.locator("#figures dd").first


def test_the_page_follows_the_stream_and_reconnects_after_a_restart(page):
    with served(OnlineKMeans(3), serve_token="sesame") as run:
        page.goto(f"{run.engine.url}?token=sesame")
        expect(page.locator("#waiting")).to_be_visible()
        run.frames.put(blobs(800))
        expect(events_shown(page)).to_have_text("800")
        run.frames.put(blobs(1600))
        expect(events_shown(page)).to_have_text("2,400")
        expect(page.locator("#clusters tbody tr")).to_have_count(3)
        expect(page.locator("#anomalies")).to_contain_text("y is ")
        expect(page.locator("#changes")).to_contain_text("Cluster 2 was born")
        assert min(page.evaluate(COLOURED_PIXELS)) > 200
        port = urlsplit(run.engine.url).port
    expect(page.locator("#connection")).to_have_text("Finished")
    with served(OnlineKMeans(2), serve=port) as run:
        run.frames.put(blobs(300))
        expect(events_shown(page)).to_have_text("300")
        expect(page.locator("#connection")).to_have_text("Live")


def marked_up():
    frame = blobs(2000, names=("x", "y", MARKUP))
    keyed = [
        frame.with_columns(site=pl.lit("plain")),
        frame[:1600].with_columns(site=pl.lit(MARKUP)),
    ]
    return pl.concat(keyed).with_columns(note=pl.lit(f"<b>{MARKUP}"))


def check_keys_and_markup(page):
    expect(events_shown(page)).to_have_text("2,000")
    page.select_option("#key", MARKUP)
    expect(events_shown(page)).to_have_text("1,600")
    expect(page.locator("#anomalies")).to_contain_text(f"{MARKUP} is ")
    expect(page.locator("#anomalies")).to_contain_text(f"note: <b>{MARKUP}")
    expect(page.locator("#clusters th").last).to_have_text(MARKUP)
    page.select_option("#y-axis", label=MARKUP)
    for _ in range(10 * PATIENCE):
        if page.evaluate("scatter.names[1]") == MARKUP:
            break
        page.wait_for_timeout(100)
    assert page.evaluate("scatter.points[1]") == marked_up()[MARKUP][1600 + 2000 - 750 :].to_list()
    assert page.locator("img").count() == 0


def test_picking_a_key_and_markup_as_text_on_the_live_page(page):
    with served(OnlineKMeans(3), key="site", keep=["note"]) as run:
        run.frames.put(marked_up())
        run.report_at(3600)
        page.goto(run.engine.url)
        check_keys_and_markup(page)


def test_the_report_does_the_same_from_a_file_in_both_themes_and_on_a_phone(page, tmp_path):
    Engine(IncrementalDBSCAN(1.5), key="site", keep=["note"], state=tmp_path / "s").run(marked_up())
    subprocess.run([*COMMAND, "inspect", "s", "--html", "s.html"], cwd=tmp_path, check=True)
    page.goto((tmp_path / "s.html").as_uri())
    check_keys_and_markup(page)
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.locator("#scatter .uplot")).to_have_css("width", "314px")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_zooming_and_the_tip_on_a_point(page, tmp_path):
    Engine(OnlineKMeans(3), state=tmp_path / "s").run(blobs(900))
    subprocess.run([*COMMAND, "inspect", "s", "--html", "s.html"], cwd=tmp_path, check=True)
    page.goto((tmp_path / "s.html").as_uri())
    plot = page.locator("#scatter .u-over")
    box = plot.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x - 40, y - 40)
    page.mouse.down()
    page.mouse.move(x + 40, y + 40, steps=4)
    page.mouse.up()
    page.mouse.move(x, y)
    expect(page.locator("#scatter .tip")).to_contain_text("Cluster")
    assert sum(count > 200 for count in page.evaluate(COLOURED_PIXELS)) == 1
    plot.dblclick()
    assert min(page.evaluate(COLOURED_PIXELS)) > 200


def test_the_page_of_tune(page, tmp_path):
    blobs(1000, names=("x", MARKUP)).write_parquet(tmp_path / "log.parquet")
    arguments = ["tune", "log.parquet", "--features", f"x,{MARKUP}", "--html", "t.html"]
    subprocess.run([*COMMAND, *arguments], cwd=tmp_path, check=True)
    page.goto((tmp_path / "t.html").as_uri())
    expect(page.locator("canvas")).to_have_count(2)
    expect(page.locator("#kmeans-command")).to_contain_text(f"-k 3 --features 'x,{MARKUP}'")
    expect(page.locator("#trials tbody tr")).to_have_count(5)


def test_the_demo_serves_until_it_is_stopped(page):
    command = [*COMMAND, "demo", "--serve", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(next(line for line in demo.stderr if "Dashboard at" in line).split()[-1])
            expect(events_shown(page)).to_be_visible()
            expect(events_shown(page)).not_to_have_text(events_shown(page).inner_text())
        finally:
            demo.send_signal(signal.SIGINT)
            demo.communicate()
    assert demo.returncode == 0
