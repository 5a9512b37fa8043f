"""What `watch` pages for with its defaults, and what it does not."""

import json

import numpy as np
import polars as pl
import pytest
from paging import DAY, fleet, having, incidents, minute_of, noise, series, stamps

pytestmark = pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])


def paged_for(frame, *spans, **options):
    """One page in each span of positions, and few others. Returns those pages, and all lines."""
    lines = incidents(frame, **options)
    pages = having("open", lines)
    inside = [[page for page in pages if start <= page["position"] < end] for start, end in spans]
    assert [len(found) for found in inside] == [1] * len(spans)
    wanted = [found[0] for found in inside]
    others = [page for page in pages if page not in wanted and page["position"] >= 2 * DAY]
    assert len(others) <= len(frame) / 3000
    return wanted, lines


def is_resolved(page, lines):
    return page["incident"] in [line["incident"] for line in having("resolved", lines)]


@pytest.mark.parametrize(
    ("draw", "most_pages"),
    [
        (lambda random, count: random.normal(100, 5, count), 1),
        (lambda random, count: random.lognormal(5, 1, count), 15),
        (lambda random, count: random.poisson(3, count), 1),
        (lambda random, count: (random.random(count) < 0.01) * random.integers(1, 10, count), 13),
    ],
    ids=["gaussian", "log-normal", "counts", "zeros"],
)
def test_clean_noise(draw, most_pages, seed):
    frame = series(value=draw(np.random.default_rng(seed), 100_000))
    assert len(having("open", incidents(frame))) <= most_pages


def test_an_outage_that_returns_at_odd_times(seed):
    starts = 500 + np.random.default_rng(seed).integers(200, 1500, 13).cumsum()
    values = noise(starts[-1] + 300, seed)
    values[(starts[:, None] + np.arange(10)).ravel()] = 400
    pages, lines = paged_for(series(value=values), *((start, start + 10) for start in starts))
    assert all(is_resolved(page, lines) for page in pages)


@pytest.mark.parametrize(("minutes", "rise"), [(5, 300), (30, 60), (180, 100)])
def test_a_daily_job(minutes, rise, seed):
    values = noise(20 * DAY, seed).reshape(20, DAY)
    values[:, 120 : 120 + minutes] += rise
    _, lines = paged_for(series(value=values.ravel()))
    days = [line["position"] // DAY for line in lines if 120 <= line["position"] % DAY < 360]
    assert days and max(days) < 3


def test_the_level_of_the_night_at_noon(seed):
    values = noise(10 * DAY, seed) - 50 * np.cos(2 * np.pi * np.arange(10 * DAY) / DAY)
    noon = 8 * DAY + 720
    values[noon : noon + 30] -= 100
    (page,), _ = paged_for(series(value=values), (noon, noon + 200))
    assert page["position"] == noon and page["text"].endswith("at this hour")
    assert page["features"][0]["expected"] == pytest.approx(150, abs=3)


def test_a_step_and_then_a_spike(seed):
    values = noise(9000, seed)
    values[4000:] += 100
    values[7000] = 240
    (step, _), lines = paged_for(series(value=values), (4000, 7000), (7000, 7100))
    assert is_resolved(step, lines)


def test_an_hour_of_zeros(seed):
    values = np.random.default_rng(seed).lognormal(np.log(150), 0.6, 9000)
    values[6000:6060] = 0
    paged_for(series(rate=values), (6000, 6200))


def test_a_counter(seed):
    rises = np.random.default_rng(seed).poisson(40, 9000)
    rises[7000:] *= 10
    total = rises.cumsum()
    total[4000:] -= total[3999]
    (page,), lines = paged_for(series(requests_total=total), (7000, 9000))
    assert "the rise of requests_total per second" in page["text"]
    assert not [line for line in having("open", lines) if 4000 <= line["position"] < 4100]


@pytest.mark.parametrize("slope", [0.002, 0.02, 1])
def test_a_slow_trend(slope, seed):
    paged_for(series(value=noise(15_000, seed) + slope * np.arange(15_000)))


def test_an_error_rate_that_was_always_zero(seed):
    errors = np.where(np.arange(6000) < 5000, 0, 0.9)
    frame = series(latency=30 * noise(6000, seed), error_rate=errors)
    (page,), _ = paged_for(frame, (5000, 6000))
    assert page["text"] == "error_rate is 0.9, usually about 0"


def test_a_sensor_goes_empty_and_the_other_spikes(seed):
    left, right = noise(6000, seed), noise(6000, seed + 10)
    left[4000:], right[5000] = np.nan, 200
    (empty, spike), _ = paged_for(series(left=left, right=right), (4000, 5000), (5000, 6000))
    assert empty["text"].startswith("left has been empty") and spike["text"].startswith("right is")


def test_an_outlier_in_a_short_series(seed):
    values = np.random.default_rng(seed).integers(4, 7, 300)
    values[199] = 41
    assert [page["position"] for page in having("open", incidents(series(value=values)))] == [199]


def test_one_of_many_young_hosts(seed):
    frame = fleet(300, 30, seed).with_columns(pl.col("latency") * 0.4 + 10)
    frame[24 * 300 + 17, "latency"] = 900
    assert [page["key"] for page in having("open", incidents(frame, key="host"))] == ["web-17"]


def test_one_host_stops_reporting(seed):
    frame = fleet(10, 600, seed)
    is_out = (pl.col("host") == "web-05") & pl.col("time").is_between(*stamps([300, 399]))
    lines = [line for line in incidents(frame.filter(~is_out), key="host") if not line["events"]]
    assert [(line["status"], line["key"]) for line in lines] == [
        ("open", "web-05"),
        ("resolved", "web-05"),
    ]
    assert 300 < minute_of(lines[0]) <= 330 and minute_of(lines[1]) == 400


@pytest.mark.parametrize("hosts", [1, 10])
def test_the_whole_stream_stops_in_a_file(hosts, seed):
    frame = fleet(hosts, 600, seed).filter(~pl.col("time").is_between(*stamps([300, 399])))
    lines = incidents(frame, key="host") if hosts > 1 else incidents(frame.drop("host"))
    lines = [line for line in lines if not line["events"]]
    assert [(line["status"], line["key"]) for line in lines] == [("open", None), ("resolved", None)]
    assert 300 < minute_of(lines[0]) <= 330 and 400 <= minute_of(lines[1]) <= 401


def test_a_new_status_a_new_kind_of_line_and_ever_new_ids(seed):
    random = np.random.default_rng(seed)
    statuses = random.choice([200, 304, 404], 7000, p=[0.9, 0.07, 0.03])
    kinds = ["served /item/{} in {} ms", "user {} signed in from 10.0.0.{}", "cache {} has {} keys"]
    numbers = random.integers(1, 250, (7000, 2))
    messages = [
        kinds[kind].format(*pair) for kind, pair in zip(numbers[:, 0] % 3, numbers, strict=True)
    ]
    statuses[5000], messages[6000] = 500, "disk sda1 is full"
    ids = [random.bytes(8).hex() for _ in range(7000)]
    frame = series(status=statuses, message=messages, request_id=ids)
    for features in ([], ["category(status)", "words(message)", "category(request_id)"]):
        pages, lines = paged_for(frame, (5000, 5001), (6000, 6001), features=features)
        assert pages == having("open", lines)
        assert pages[0]["text"].startswith('status is "500", which is new')
        assert pages[1]["text"].startswith('message is "disk sda1 is full"')


def test_a_port_scan(seed):
    random = np.random.default_rng(seed)
    flows = {
        "minute": random.uniform(0, 240, 30_000),
        "client": random.integers(20, size=30_000),
        "port": random.choice([443, 80, 53, 22], 30_000, p=[0.6, 0.25, 0.13, 0.02]),
    }
    scan = {"minute": np.linspace(200.1, 200.9, 44), "client": [7] * 44, "port": range(1000, 1044)}
    frame = pl.concat([pl.DataFrame(flows), pl.DataFrame(scan)]).sort("minute")
    frame = frame.with_columns(
        time=stamps(frame["minute"]), client="10.0.0." + pl.col("client").cast(pl.String)
    )
    lines = incidents(
        frame.drop("minute"), key="client", every="1m", features=["count()", "distinct(port)"]
    )
    pages = [(page["key"], minute_of(page)) for page in having("open", lines)]
    assert [page for page in pages if page[0] == "10.0.0.7"] == [("10.0.0.7", 200)]
    assert len(pages) - 1 <= 20 * 240 / 3000


def test_many_hosts_go_wrong_at_once(seed, tmp_path):
    frame = fleet(500, 60, seed)
    frame = frame.with_columns(pl.col("latency") + 500 * (pl.col("time") == stamps([50])[0]))
    incidents(frame, key="host", incidents=tmp_path / "incidents.jsonl")
    lines = list(map(json.loads, (tmp_path / "incidents.jsonl").read_text().splitlines()))
    pages = [page for page in having("open", lines) if minute_of(page) == 50]
    assert len({page["key"] for page in pages}) == len({page["incident"] for page in pages}) == 500


def test_a_new_kind_of_line_among_ever_new_names(seed):
    letters = np.random.default_rng(seed).choice(list("ghijklmnopqrstuvwxyz"), (4000, 8))
    kinds = ["user {} signed in", "closed the session of {}"]
    messages = [kinds[row % 2].format("".join(name)) for row, name in enumerate(letters)]
    messages[3000] = "out of memory"
    pages = having("open", incidents(series(message=messages), features=["words(message)"]))
    assert [page["position"] for page in pages] == [3000]
