"""Clusters, the scatter and the map."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from served import blobs

from stream_cluster import Detector, IncrementalDBSCAN, OnlineKMeans

from .pages import go, latencies, pixels, point_at, until

pytestmark = pytest.mark.slow

# Notes each text that is drawn beyond the edge of its canvas.
WATCH_LABELS = """
  window.labels = { drawn: 0, clipped: [] };
  const { fillText } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    const size = this.measureText(text);
    const at = (x, y) => this.getTransform().transformPoint({ x, y });
    const from = at(x - size.actualBoundingBoxLeft, y - size.actualBoundingBoxAscent);
    const to = at(x + size.actualBoundingBoxRight, y + size.actualBoundingBoxDescent);
    labels.drawn++;
    if (from.x < 0 || from.y < 0 || to.x > this.canvas.width || to.y > this.canvas.height)
      labels.clipped.push(text);
    fillText.call(this, text, x, y);
  };
"""


def test_zooming_and_the_tip_on_a_point(page, report):
    report(OnlineKMeans(3), blobs(900))
    plot = page.locator("#scatter .u-over")
    box = plot.bounding_box()
    x, y = point_at(page, "#scatter", (box["width"] / 2, box["height"] / 2))
    page.mouse.move(x - 40, y - 40)
    page.mouse.down()
    page.mouse.move(x + 40, y + 40, steps=4)
    page.mouse.up()
    page.mouse.move(x, y)
    expect(page.locator("#scatter .tip")).to_contain_text("luster")
    assert "cluster" not in page.url.partition("#")[2]
    assert sum(count > 200 for count in pixels(page)) == 1
    plot.dblclick(position={"x": 3, "y": 3})
    assert min(pixels(page)) > 200


def test_a_cluster_is_chosen_by_keyboard_touch_or_click_and_has_its_own_past(page, report):
    """Two clusters merge, and then 300 others are born."""
    first = [0.0, 0.0, 2.0, 2.0, 1.0, 50.0, 50.0, 50.0]
    frame = pl.DataFrame({"x": first + [100.0 + 5 * (n // 2) for n in range(600)], "y": 0.0})
    report(IncrementalDBSCAN(1.1, 2), frame, features=["x", "y"])
    card = page.locator("#cluster")
    expect(page.locator("#clusters-note")).to_have_text("the largest 200 of 302")
    expect(page.locator("#changes-card .note")).to_have_text("the latest 200 of 304")
    page.locator("#clusters a").first.press("Enter")
    expect(card.locator("li a")).to_have_text(["Cluster 0 absorbed 1", "Cluster 0 was born"])
    description = page.locator("#clusters .description").first.inner_text()
    expect(card.locator(".facts dd").first).to_have_text(description)
    page.locator("#clusters tbody tr").nth(1).locator("td").nth(2).click()
    expect(card.locator("li a")).to_have_text(["Cluster 2 was born"])

    report(OnlineKMeans(3), blobs(900))
    ids, places = page.evaluate("[scatter.clusters.map(({ id }) => id), scatter.centrePlaces]")
    for id_, place, press in zip(
        ids, places, (page.touchscreen.tap, page.mouse.click), strict=False
    ):
        press(*point_at(page, "#scatter", place))
        expect(card.locator("h2")).to_have_text(f"Cluster {id_}")
    card.get_by_role("link", name="Close").click()
    expect(card.locator(".heading")).to_contain_text("the largest")


def test_a_chosen_cluster_has_its_birth_and_its_merges(page, report, tmp_path):
    long_tailed = np.random.default_rng(0).standard_t(2, (4000, 2))
    report(IncrementalDBSCAN(0.3), long_tailed, changes=tmp_path / "changes.jsonl")
    changes = pl.read_ndjson(tmp_path / "changes.jsonl")
    expect(page.locator("#changes-card .note")).to_have_text(f"all {len(changes)}")
    merge = changes.filter(kind="merged").row(-1, named=True)
    go(page, f"cluster={merge['cluster']}")
    life = page.locator("#cluster li a")
    expect(life.first).to_have_text(f"Cluster {merge['cluster']} absorbed {merge['others'][0]}")
    expect(life.last).to_have_text(f"Cluster {merge['cluster']} was born")


def test_places_are_drawn_on_a_map_whichever_column_comes_first(page, report):
    random = np.random.default_rng(0)
    towns = np.array([[-30.0, -20.0], [60.0, 50.0]]).repeat(50, axis=0) + random.normal(
        size=(100, 2)
    )
    report(OnlineKMeans(2), pl.DataFrame(towns[:, ::-1], schema=["latitude", "longitude"]))
    assert page.evaluate("scatter.names") == ["longitude", "latitude"]
    expect(page.locator("#shown")).to_contain_text("Natural Earth")
    is_painted = """([east, north]) => {
      const { plot } = scatter;
      const at = [plot.valToPos(east, "x", true), plot.valToPos(north, "y", true)];
      return plot.ctx.getImageData(...at, 1, 1).data[3] > 0;
    }"""
    sahara, atlantic = [13, 23], [-23, 3]
    assert page.evaluate(is_painted, sahara) and not page.evaluate(is_painted, atlantic)


def test_entities_are_drawn_where_they_are_now(page, report):
    parked = [{"ship": f"p{n}", "x": n / 100, "y": 0.0} for n in range(60)]
    moving = [{"ship": f"m{n % 10}", "x": n / 10, "y": 1.0 + n % 10} for n in range(4000)]
    report(
        IncrementalDBSCAN(0.5), pl.DataFrame(parked + moving), entity="ship", features=["x", "y"]
    )
    expect(page.locator("#shown")).to_have_text("all 70 entities")
    drawn = zip(*page.evaluate("[scatter.entities, ...scatter.points]"), strict=True)
    assert sorted(drawn) == sorted(tuple(one.values()) for one in parked + moving[-10:])


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_centres_of_directions_lie_in_their_clusters(page, report, metric):
    random = np.random.default_rng(0)
    X = np.eye(4)[random.integers(0, 3, 450)] + random.normal(0, 0.03, (450, 4))
    model = (
        OnlineKMeans(3, metric=metric)
        if metric == "cosine"
        else IncrementalDBSCAN(0.02, metric=metric)
    )
    report(model, X * random.uniform(20, 900, (450, 1)))
    for axis in ("first", "2"):
        page.select_option("#x-axis", axis)
        places, labels = map(np.array, page.evaluate("[scatter.places, scatter.labels]"))
        centres = page.evaluate(
            "scatter.clusters.map(({ id }, i) => [id, scatter.centrePlaces[i]])"
        )
        assert len(centres) == 3
        for id_, place in centres:
            np.testing.assert_allclose(place, places[labels == id_].mean(axis=0), atol=5)


def test_a_far_centre_is_marked_as_off_the_chart_and_no_label_is_clipped(page, report):
    page.add_init_script(WATCH_LABELS)
    far = pl.DataFrame({"x": [9e5] * 8, "y": [9e5] * 8})
    frame = pl.concat(
        [far, blobs(900)[:, :2], blobs(900, seed=1), blobs(900, seed=2), blobs(900, seed=3)]
    )
    report(
        IncrementalDBSCAN(1.0), frame.with_columns(time=latencies(len(frame))["time"]), time="time"
    )
    expect(page.locator("#off-chart")).to_contain_text("1 centre off the chart")
    for width in (1280, 1130, 700, 360):
        page.set_viewport_size({"width": width, "height": 800})
        until(
            page,
            "charts.every(({ plot, box }) => !box.offsetParent || plot.width === box.clientWidth)",
        )
    labels = page.evaluate("labels")
    assert labels["drawn"] > 100 and not labels["clipped"]


@pytest.mark.parametrize("model", [OnlineKMeans(2), Detector()])
def test_text_and_gaps_are_drawn_without_false_places(page, report, model):
    frame = blobs(900).with_columns(
        y=pl.when(pl.int_range(900) % 10 > 0).then("y"),
        status=pl.Series(["ok", "slow", "ok"] * 300),
        message=pl.Series(["disk is full", "user logged in"] * 450),
    )
    report(model.clone(), frame, features=["x", "y", "category(status)", "words(message)"])
    go(page, "cluster=0")
    assert not any("#" in name for name in page.locator("#x-axis option").all_inner_texts())
    page.select_option("#x-axis", label="x")
    page.select_option("#y-axis", label="y")
    drawn = page.evaluate("scatter.points[1]")
    assert drawn == frame["y"][-len(drawn) :].to_list()
