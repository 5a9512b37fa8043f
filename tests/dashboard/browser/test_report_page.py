"""Keys, incidents and anomalies in a report, on a screen and on paper; and the page of `tune`."""

import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from served import blobs
from toy_models import Powers

from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans

from .pages import MARKUP, MIDNIGHT, command, go, hosts, latencies, pixels, point_at, tile, until

pytestmark = pytest.mark.slow

SERIES = {"features": ["latency"], "time": "time"}


def test_the_overview_comes_first_with_the_worst_key_on_top(page, report, tmp_path):
    frame = hosts(40, outages={33: slice(695, None), 7: slice(600, 603)})
    report(OnlineKMeans(1), frame, key="host", anomalies=tmp_path / "flagged", **SERIES)
    flagged, names = pl.read_ndjson(tmp_path / "flagged"), page.locator("#keys tbody a")
    expect(tile(page, "Events")).to_have_text("28,000")
    expect(tile(page, "Anomalies")).to_have_text(str(len(flagged)))
    still_open = flagged.filter(pl.col("position") >= flagged["position"].max() - 40 * 45)["host"]
    assert int(tile(page, "Open incidents").inner_text()) >= still_open.n_unique() >= 1
    expect(names.first).to_have_text("web-33")
    page.locator("#keys th button", has_text="Key").click()
    assert names.all_inner_texts() == [f"web-{number}" for number in range(40)]
    page.keyboard.press("Enter")
    expect(names.first).to_have_text("web-39")
    page.fill("#search", "B-33")
    expect(page.locator("#keys-note")).to_have_text("1 found in all 40")
    names.click()
    count = len(flagged.filter(host="web-33"))
    expect(tile(page, "Anomalies")).to_have_text(str(count))
    expect(page.locator("#anomalies details")).to_have_count(count)
    expect(page.locator("#changes")).to_contain_text("Cluster 0 was born")
    assert page.evaluate("Math.max(...readingsChart.stretches.map(({ high }) => high))") > 850
    go(page, "key=nobody")
    expect(page.locator("#waiting")).to_have_text("No event has the key nobody.")


@pytest.mark.parametrize(
    "model", [OnlineKMeans(1), IncrementalDBSCAN(0.3, window=1000), Detector()]
)
def test_an_old_incident_of_a_long_log_is_listed_and_charted(page, report, model, tmp_path):
    frame = latencies(60_000, outage=slice(36_000, 36_300))
    frame.write_parquet(path := tmp_path / "api.parquet")
    report(model.clone(), path, records=True, **SERIES)
    expect(page.locator("#model")).to_contain_text("api.parquet")
    expect(page.locator("#incidents li").first).to_contain_text("2023-11-15 10:00:00")
    page.touchscreen.tap(*point_at(page, "#readings", page.evaluate("readingsChart.places[0]")))
    card = page.locator("#incident")
    expect(card).to_contain_text("2023-11-15 10:00:00 UTC")
    expect(card.locator("h2")).to_have_text(
        re.compile(r"latency is (89|90)\d, usually about [45]\d")
    )
    expect(card.locator("pre")).to_contain_text('"time": 17000')
    mark = page.evaluate("readingsChart.marks[0]")
    assert 850 < mark["value"] < 950 and 40 < mark["expected"] < 60
    assert pixels(page, [[37, 99, 235]], "#readings")[0] > 100
    title = card.locator("h2").inner_text()
    card.locator(".facts a").click()
    page.reload()
    expect(card.locator("h2")).to_have_text(title)
    go(page, "incident=unheard-of")
    expect(card).to_contain_text("not among the incidents that are kept")


def test_cut_lists_say_so_and_records_stay_out_unless_asked_for(page, report):
    frame = blobs(60_000).with_columns(secret=pl.lit("hunter2"))
    report(OnlineKMeans(3, alert_rate=0.02), frame, features=["x", "y"])
    total = tile(page, "Anomalies").inner_text()
    expect(page.locator("#anomalies-note")).to_have_text(f"the latest 50 of {total}")
    count = page.locator("#incidents li").count()
    expect(page.locator("#incidents-note")).to_contain_text(f"the worst and latest {count} of ")
    expect(page.locator("#shown")).to_have_text("the latest 3,000 of 60,000 events")
    page.locator("#incidents a").first.click()
    expect(page.locator("#incident")).to_contain_text("--with-records")
    assert "hunter2" not in page.content()


def test_a_merged_state_has_each_keys_anomalies_and_names_its_sources(page, tmp_path):
    for name, outage in (("east", slice(600, 602)), ("west", slice(650, 653))):
        hosts(2, outages={1: outage}).write_csv(tmp_path / f"{name}.csv")
        engine = Engine(OnlineKMeans(1), key="host", state=tmp_path / name, **SERIES)
        engine.run(tmp_path / f"{name}.csv")
    command(tmp_path, "merge", "east", "west", "--into", "both")
    html = command(tmp_path, "inspect", "both", "--html", "-", "--with-records")
    assert html.endswith("</html>\n") and not (tmp_path / "-").exists()
    (tmp_path / "page.html").write_text(html)
    page.goto((tmp_path / "page.html").as_uri() + "#key=web-1")
    expect(page.locator("#model")).to_contain_text("merged from east.csv, west.csv")
    count = int(tile(page, "Anomalies").inner_text())
    assert count >= 5
    expect(page.locator("#anomalies summary")).to_have_count(count)
    for summary in page.locator("#anomalies summary").all():
        summary.click()
    expect(page.locator("#anomalies pre")).to_have_count(count)
    expect(page.locator("#incidents li").first).to_contain_text("flagged")


def test_an_outage_that_ends_in_silence_keeps_its_reason_and_is_in_the_picture(page, report):
    frame = hosts(3, events=900, outages={1: slice(500, 700)})
    frame = frame.filter((pl.col("host") != "web-1") | (pl.col("time") < MIDNIGHT + 700))
    report(Detector(), frame, key="host", records=True, **SERIES)
    page.locator("#incidents a").first.click()
    card = page.locator("#incident")
    expect(card.locator("h2")).to_contain_text("usually about 50")
    expect(card.locator(".news")).to_contain_text("no events for 3 minutes")
    expect(card.locator(".facts")).to_contain_text("Silent since2023-11-15 00:11:39 UTC")
    expect(card.locator("pre")).to_contain_text("web-1")
    assert page.evaluate("Math.max(...readingsChart.stretches.map(({ high }) => high))") > 850


def test_an_input_that_is_sorted_by_entity_is_charted_by_events(page, report):
    frame = hosts(20, outages={9: slice(600, 603)}).sort("host", "time")
    report(IncrementalDBSCAN(1.0), frame, entity="host", **SERIES)
    expect(page.locator("#readings-note")).to_have_text("by events")
    expect(page.locator("#curve-note")).to_have_text("by events")


def test_a_state_in_warm_up_says_that_nothing_has_been_scored(page, report):
    report(OnlineKMeans(1), hosts(2, events=50), key="host", **SERIES)
    expect(page.locator("#keys tbody tr").first).to_contain_text("warming up")
    for fragment, events in (("", "100"), ("key=web-1", "50")):
        go(page, fragment)
        expect(tile(page, "Events")).to_have_text(events)
        expect(tile(page, "Anomalies")).to_have_text("\N{EN DASH}")
        expect(page.locator("#figures")).to_contain_text("nothing has been scored yet")


def test_close_values_get_enough_digits_to_differ(page, report):
    values = np.random.default_rng(0).normal(0, 0.001, 1000) + np.tile([1013.2, 1013.1], 500)
    report(OnlineKMeans(2), pl.DataFrame({"pressure": [*values, 1013.45]}))
    item = page.locator("#anomalies li").first
    expect(item).to_contain_text(re.compile(r"pressure is 1,013\.[45]+, usually about 1,013\.2"))
    item.click()
    expect(item.locator("td")).to_have_text(
        ["pressure", re.compile(r"1,013\.[45]"), "1,013.2", "100%"]
    )
    centres = page.locator("#profiles td:nth-child(n + 3)").all_inner_texts()
    assert sorted(centres) == ["1,013.1", "1,013.2"]


def test_long_and_right_to_left_keys_are_whole_on_a_phone_in_both_themes(page, report):
    long, hebrew = "prod-" + "x" * 150 + "-end", "שרת"
    names = pl.col("host").replace({"web-0": long, "web-1": hebrew})
    frame = hosts(2, outages={0: slice(600, 602), 1: slice(699, None)}).with_columns(names)
    page.set_viewport_size({"width": 360, "height": 740})
    report(OnlineKMeans(1), frame, key="host", **SERIES)
    name = page.locator("#keys bdi", has_text=long)
    assert name.evaluate("(name) => name.scrollWidth <= name.clientWidth && name.offsetWidth < 200")
    lefts = page.locator("#anomalies summary small", has_text=hebrew).first.evaluate(
        """(line) => {
          const time = line.querySelector("time").firstChild;
          const left = (from) => {
            const range = new Range();
            range.setStart(time, from);
            range.setEnd(time, from + 2);
            return range.getBoundingClientRect().left;
          };
          return [line.firstChild.getBoundingClientRect().left, left(0), left(8), left(11)];
        }"""
    )
    assert lefts == sorted(lefts)  # the key, the year, the day, the hour
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    name.tap()
    expect(page.locator("#trail h2")).to_have_text(long)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")


def test_on_paper_lists_are_whole_and_dark_on_white_and_charts_fit(page, report):
    page.emulate_media(color_scheme="dark")
    report(OnlineKMeans(3), blobs(12_000))
    cut = (
        "[...document.querySelectorAll('.scroll')].some((e) => e.scrollHeight > e.clientHeight + 1)"
    )
    assert page.evaluate(cut)
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("color", "rgb(23, 32, 51)")
    assert not page.evaluate(cut) and page.evaluate("theme.text") == "rgb(23, 32, 51)"
    canvas = page.locator("#scatter canvas").bounding_box()
    assert (
        canvas["y"] + canvas["height"] <= page.locator("#scatter + .legend").bounding_box()["y"] + 1
    )
    assert canvas["width"] < 700
    page.emulate_media(media="screen")
    until(page, "theme.text === 'rgb(230, 234, 242)'")


def test_the_page_of_tune_says_what_it_is_of(page, tmp_path):
    frame = hosts(3, events=400, outages={1: slice(None)}).rename({"latency": MARKUP})
    bad = pl.DataFrame({"time": [frame["time"][0]], MARKUP: [None], "host": ["hunter2"]})
    pl.concat([bad, frame], how="vertical_relaxed").write_parquet(tmp_path / "log.parquet")
    options = ["--features", MARKUP, "--limit", "1000", "--window", "800"]
    (tmp_path / "t.html").write_text(
        command(tmp_path, "tune", "log.parquet", *options, "--html", "-")
    )
    page.goto((tmp_path / "t.html").as_uri())
    expect(page.locator("#model")).to_have_text("Tuning log.parquet")
    for fact in (MARKUP, "1,000 records, 1 rejected", "the last 800 of 999", "own units"):
        expect(page.locator("#about")).to_contain_text(fact)
    expect(page.locator("#advice")).to_contain_text("--key")
    assert "hunter2" not in page.content()
    expect(page.locator("canvas")).to_have_count(2)
    expect(page.locator("#kmeans-command")).to_contain_text(f"--features '{MARKUP}'")
    expect(page.locator("#trials tbody tr")).to_have_count(5)


@pytest.mark.parametrize(
    ("model", "has_clusters", "has_sse"),
    [(OnlineKMeans(3), True, True), (Powers(), True, False), (Detector(), False, False)],
)
def test_a_page_shows_only_the_figures_that_its_model_has(
    page, report, model, has_clusters, has_sse
):
    report(model, blobs(2000), scale="none")
    expect(page.locator("#scatter canvas")).to_be_visible()
    text = page.locator("main").inner_text()
    assert ("Clusters" in text, "Changes" in text) == (has_clusters, has_clusters)
    assert ("SSE" in text, "Sum of squared errors" in text) == (has_sse, has_sse)
    assert "NaN" not in text and "null" not in text


def test_a_card_has_all_that_went_wrong_in_order_and_how_it_ended(page, report):
    flow, temperature = np.random.default_rng(0).uniform(95, 105, (2, 4000))
    flow[2000:2012], temperature[2010:] = 150, 8 * temperature[2010:]
    frame = pl.DataFrame({"t": MIDNIGHT + 60 * np.arange(4000), "flow": flow, "heat": temperature})
    report(Detector(), frame, time="t")
    page.locator("#incidents a").first.click()
    expect(page.locator("#incident .news li")).to_have_text(
        [re.compile(" flow is"), re.compile(" heat is")]
    )
    expect(page.locator("#incident")).to_contain_text(re.compile(r"settled heat is still about \d"))
    expect(page.locator("#incident")).not_to_contain_text("Ended")
