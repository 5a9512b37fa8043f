"""The page of each command opens on what that is about, and has nothing that is not."""

import re
from itertools import cycle

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from served import blobs, eventually, served

from stream_cluster import (
    Detector,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    Patterns,
    Topics,
)

from .pages import MARKUP, MIDNIGHT, go, hosts, latencies, tile, until

pytestmark = pytest.mark.slow

SERIES = {"features": ["latency"], "time": "time"}
# Each word of a panel's tables that is laid out on more than one line.
BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(byId("panels"), NodeFilter.SHOW_TEXT);
  const broken = [];
  for (let node; (node = walker.nextNode()); )
    for (const { 0: word, index } of node.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(node, index);
      range.setEnd(node, index + word.length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(word);
    }
  return broken;
}"""


def panels(page):
    return page.locator("#panels section:visible h2").all_inner_texts()


def metrics(count=2000):
    """Forty of them. The 37th leaps for ten minutes."""
    values = np.random.default_rng(0).normal(100, 2, (count, 40))
    values[count - 500 : count - 490, 36] += 400
    frame = pl.DataFrame(values, schema=[f"metric_{n}" for n in range(1, 41)])
    return frame.with_columns(time=MIDNIGHT + 60 * np.arange(count))


def log():
    """One kind of line is steady, one grows common, and one comes only at the end."""
    lines = [f"request took {n} ms" for n in range(3000)]
    for n in [*range(0, 2500, 100), *range(2500, 3000, 5)]:
        lines[n] = f"retrying job {n}"
    lines[2801::50] = [f"ERROR disk {n} is full {MARKUP}" for n in range(4)]
    return pl.DataFrame({"time": MIDNIGHT + np.arange(3000), "message": lines})


@pytest.mark.parametrize("model", [OnlineKMeans(3), IncrementalDBSCAN(7.0), IncrementalHDBSCAN()])
def test_a_clusterer_opens_on_profiles_of_all_features_and_several_examples(page, report, model):
    names = [f"feature_{n}" for n in range(17)]
    frame = blobs(900, names=names).with_columns(
        plan=pl.when(pl.col("feature_0") > 18).then(pl.lit(MARKUP)).otherwise(pl.lit("free"))
    )
    report(model, frame, features=names, profile="plan")
    assert panels(page)[:3] == ["Clusters", "Recent events", "Profiles"]
    rows = page.locator("#profiles tbody tr")
    expect(rows.locator("td:first-child")).to_have_text([*names, "plan"])
    centres = sorted(map(float, rows.nth(16).locator("td").all_inner_texts()[2:]))
    assert centres == pytest.approx([0, 12, 24], abs=0.3)
    expect(rows.last).to_contain_text(f"{MARKUP} 100%")
    _, centre, *examples = page.locator("#cluster tbody tr").last.locator("td").all_inner_texts()
    assert len(set(examples)) > 1 and len(examples) == 3
    for example in map(float, examples):
        assert abs(example - float(centre)) < 5
        assert (frame["feature_16"] - example).abs().min() < 0.06


def test_clusters_of_embeddings_have_texts_and_no_single_numbers(page, report):
    vectors = np.eye(40)[np.arange(900) % 2] + np.random.default_rng(0).normal(0, 0.05, (900, 40))
    texts = [f"refund number {n}" if n % 2 else f"lost card {n}" for n in range(900)]
    frame = pl.DataFrame({"embedding": vectors, "text": texts})
    report(OnlineKMeans(2, alert_rate=0), frame, features="embedding", describe="text")
    for row in page.locator("#clusters tbody tr").all():
        examples = row.locator(".example").all_inner_texts()
        assert len(set(examples)) == 3 and len({text.split()[0] for text in examples}) == 1
    assert "embedding[" not in page.locator("main").inner_text()


@pytest.mark.parametrize("model", [Patterns, Detector])
def test_a_log_has_its_patterns_to_search_and_sort(page, report, model):
    report(model(), log(), time="time")
    assert "Patterns" in panels(page) and not {"Clusters", "Recent events"} & {*panels(page)}
    assert not re.search("SSE|NaN|null|undefined|Score", page.locator("main").inner_text())
    rows = page.locator("#texts tbody tr")
    expect(rows.locator("td:nth-child(2)")).to_have_text(["2,871", "125", "4"])
    expect(rows.nth(1)).to_contain_text(re.compile(r"retrying job <\*>retrying job 0.*rising"))
    expect(rows.nth(2)).to_contain_text(re.compile("new.*2023-11-15 00:46:41"))
    page.locator("#texts th button", has_text="First seen").click()
    expect(rows.first).to_contain_text(MARKUP)
    page.fill("#text-search", "RETRY")
    expect(rows).to_have_count(1)
    rows.click()
    expect(page.locator("#text .example")).to_have_text(
        [f"retrying job {n}" for n in (0, 100, 200)]
    )
    bars = page.evaluate("countsChart.bars")
    assert sum(bars) == 125 and sum(bars[len(bars) * 5 // 6 :]) >= 100
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("field", ["text", "vector"])
def test_topics_have_a_list_and_nothing_else(page, report, field):
    texts = [f"disk {n} is full" if n % 2 else f"took {n} seconds" for n in range(600)]
    frame = pl.DataFrame({"text": texts, "vector": np.eye(8)[np.arange(600) % 2]})
    report(Topics(), frame, features=[field])
    assert panels(page) == ["Topics"]
    expect(page.locator("#texts tbody .spark")).to_have_count(2)
    text = page.locator("main").inner_text()
    assert "disk" in text and "seconds" in text
    assert not re.search(r"NaN|null|undefined|SSE|vector\[", text)


def test_a_live_search_finds_a_pattern_that_is_not_listed(page):
    words = ["".join(word) for word in np.random.default_rng(0).choice(list("ghkmpqr"), (1200, 8))]
    lines = [" ".join(words[n : n + 3]) for n in range(0, 1200, 3)]
    with served(Patterns(), features="line") as run:
        run.frames.put(pl.DataFrame({"line": lines}))
        page.goto(run.engine.url)
        expect(page.locator("#texts-note")).to_contain_text("200 of 400")
        listed = page.evaluate("chosenView().texts.rows.map((row) => row.description)")
        page.fill("#text-search", unlisted := min({*lines} - {*listed}))
        expect(page.locator("#texts tbody a")).to_have_text([unlisted])


def test_watch_opens_on_its_incidents_and_charts_the_feature_of_one_live(page):
    with served(Detector(), time="time") as run:
        run.frames.put(metrics())
        page.goto(run.engine.url)
        page.locator("#incidents a", has_text="metric_37").first.click()
        expect(page.locator("#readings-title")).to_have_text("metric_37 over the whole run")
        expect(page.locator("#readings-note")).to_have_text("by event time, UTC")
        assert panels(page)[0] == "Incidents"
        highest = "Math.max(...readingsChart.stretches.map(({ high }) => high))"
        until(page, f"{highest} > 490")
        page.select_option("#reading", "metric_40")
        until(page, f"100 < {highest} && {highest} < 120")


def test_one_incident_is_printed_on_one_page_with_its_chart(page, report):
    frame = metrics().with_columns(pl.exclude("time") * (1 + 5 * (pl.int_range(2000) >= 1900)))
    report(Detector(), frame, time="time", records=True)
    page.locator("#incidents a").first.click()
    expect(page.locator("#incident .news li")).to_have_count(40)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(margin={"top": "1cm", "bottom": "1cm"}))) == 1
    page.emulate_media(media="print")
    expect(page.locator("#panels section:visible")).to_have_count(2)
    expect(page.locator("#readings canvas")).to_be_visible()


@pytest.mark.parametrize("model", [OnlineKMeans(20), Patterns()])
def test_no_word_is_broken_or_cut_off_on_paper(page, report, model):
    names = [f"temperature_of_bearing_{n}" for n in range(6)]
    report(model, log() if model.kind == "patterns" else blobs(2000, names=names))
    page.emulate_media(media="print")
    until(page, "isPrinting()")
    assert page.evaluate(BROKEN_WORDS) == []
    for table in page.locator("table:visible").all():
        assert table.bounding_box()["width"] < 700


def test_the_worst_of_fifty_keys_has_its_scatter(page, report):
    frame = hosts(50, events=560, outages={49: slice(550, None)})
    frame = frame.with_columns(size=np.random.default_rng(0).normal(size=len(frame)))
    report(Detector(), frame, key="host", time="time")
    page.locator("#keys a").first.click()
    expect(page.locator("#trail h2")).to_have_text("web-49")
    expect(page.locator("#shown")).to_have_text("the latest 375 of 560 events")


@pytest.mark.parametrize("silence", [120, 900])
def test_nothing_is_drawn_through_a_silence(page, report, silence):
    frame, began = latencies(20_000), MIDNIGHT + 15_001
    frame = frame.filter(~pl.col("time").is_between(began, began + silence))
    report(Detector(), frame, **SERIES)
    expect(page.locator("#incidents")).to_contain_text("no events for")
    runs = page.evaluate("readingsChart.unbrokenRuns().map((run) => [run[0].x, run.at(-1).x])")
    assert len(runs) == 2 and runs[0][1] < began and runs[1][0] > began + silence


def test_a_silent_key_has_its_own_rate(page):
    with served(Detector(), key="host", **SERIES) as run:
        frame = hosts(2, events=400)
        run.frames.put(frame[:200])
        page.goto(run.engine.url + "#key=web-1")
        parts = cycle(frame[200:].filter(host="web-0").iter_slices(3))

        def is_still_while_the_stream_moves():
            run.frames.put(next(parts))
            is_moving = page.evaluate("feed.status?.rate > 1")
            return is_moving and tile(page, "Rate").inner_text() == "0"

        eventually(is_still_while_the_stream_moves)


def test_an_incident_opens_after_a_keyed_run_has_ended(page):
    outages = {n: slice(540 + n, 543 + n) for n in range(26)}
    with served(Detector(), key="host", **SERIES) as run:
        run.frames.put(hosts(26, events=570, outages=outages))
        page.goto(run.engine.url)
        expect(tile(page, "Events")).to_have_text("14,820")
    expect(page.locator("#connection")).to_have_text("Finished")
    keys = page.locator("#keys tbody a").all_inner_texts()
    for key, has_chart in (keys[0], True), (keys[-1], False):
        go(page, "")
        page.locator("#incidents a", has=page.get_by_text(key, exact=True)).first.click()
        expect(page.locator("#incident .facts")).to_contain_text(key)
        expect(page.locator("#readings canvas")).to_be_visible(visible=has_chart)


def test_a_record_has_one_number_a_radius_its_unit_and_the_theme_is_remembered(page, report):
    places = np.random.default_rng(0).normal([48, 16], 0.1, (1300, 2))
    places[1199] += 20
    frame = pl.DataFrame(places, schema=["latitude", "longitude"])
    report(OnlineKMeans(1, metric="haversine"), frame)
    expect(page.locator("#cluster")).to_contain_text(re.compile(r"Radius[\d.]+ km"))
    page.locator("#incidents a", has_text="record 1,199").click()
    expect(page.locator("#incident")).to_contain_text("Beganrecord 1,199")
    expect(page.locator("#incident")).not_to_contain_text("1,200")
    page.click("#theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
