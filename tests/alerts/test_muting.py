"""What `--mute` hides, and what it must not."""

import numpy as np
import polars as pl
import pytest
from paging import DAY, START, fleet, having, incidents, minute_of, series, stamps

from stream_cluster import Detector, Engine, OnlineKMeans
from stream_cluster.errors import UsageError


def spikes_at(*minutes):
    values = np.random.default_rng(0).uniform(95, 105, 2 * DAY)
    values[list(minutes)] = 900
    return series(latency=values)


def paged(frame, **options):
    return [minute_of(line) for line in having("open", incidents(frame, **options))]


@pytest.mark.parametrize(
    ("mute", "left"),
    [
        ("time>=02:00 and time<03:00", [30, 240]),
        ("time>=2027-01-02T02:00 AND time<2027-01-02T03:00", [30, 240]),
        ("time>=2027-01-02T04:00+02:00 and time<2027-01-02T05:00+02:00", [30, 240]),
        ("time>=23:00 and time<01:00", [150, 240]),
        ("time>=02:00 and time<03:00 and latency<500", [30, 150, 240]),
    ],
)
@pytest.mark.parametrize("as_numbers", [False, True], ids=["dates", "epoch"])
def test_and_makes_a_window(mute, left, as_numbers):
    frame = spikes_at(DAY + 30, DAY + 150, DAY + 240)
    if as_numbers:
        frame = frame.with_columns(time=START + 60 * pl.int_range(pl.len()))
    assert paged(frame, mute=mute, time="time") == [DAY + minute for minute in left]


@pytest.mark.parametrize("hosts", [1, 3])
@pytest.mark.parametrize(("back", "pages"), [(180, 0), (300, 1)])
def test_a_window_mutes_a_silence_unless_that_outlasts_it(hosts, back, pages):
    frame = fleet(hosts, 500).with_columns(latency=np.random.default_rng(0).random(500 * hosts))
    is_out = (pl.col("host") == "web-00") & pl.col("time").is_between(*stamps([120, back - 1]))
    options = {"key": "host", "mute": "time>=02:00 and time<03:00"}
    found = paged(frame.filter(~is_out), **options)
    assert len(found) == pages and all(190 <= minute <= 301 for minute in found)
    assert found == paged(frame.filter(~is_out), batch_size=13, **options)
    assert len(paged(frame.filter(~is_out), key="host")) == 1


@pytest.mark.parametrize(
    ("mute", "told"),
    [
        ("@feature=cpu", ["latency is 500", "latency is 10"]),
        ("@direction=down", ["cpu is 9,000"]),
        ("@feature=latency and @direction=up", ["cpu is 9,000", "latency is 10"]),
    ],
)
def test_a_muted_feature_or_direction_hides_no_other(mute, told):
    cpu, latency = np.random.default_rng(0).uniform(95, 105, (2, 2000))
    cpu[1000], latency[1000], latency[1500] = 9000, 500, 10
    pages = having("open", incidents(series(cpu=cpu, latency=latency), mute=mute))
    assert [page["text"].split(", ")[0] for page in pages] == told
    assert ("latency is 500" in pages[0]["text"]) == ("latency and" not in mute)


def test_an_incident_is_not_over_because_its_flags_are_muted():
    frame = spikes_at(*range(DAY + 110, DAY + 200))
    _, resolved = incidents(frame, mute="time>=02:00 and time<05:00")
    assert minute_of(resolved) == DAY + 249


@pytest.mark.parametrize(
    ("mutes", "is_said"),
    [
        (["time>=02:00", "time<03:00"], True),
        (["time>=2027-01-01T02:00", "time<2027-01-01T03:00"], True),
        (["latency>5", "latency<=10"], True),
        (["host!=a", "host!=b"], True),
        (["host~.*"], True),
        (["@direction=up", "@direction=down"], True),
        (["time>=23:00", "time<01:00"], False),
        (["time>=02:00 and time<03:00", "host!=a", "latency>5", "path~^/health"], False),
    ],
)
def test_a_mute_that_covers_all_is_said(mutes, is_said, caplog):
    incidents(spikes_at()[:50], mute=mutes)
    assert ("mutes everything" in caplog.text) == is_said


@pytest.mark.parametrize("mute", ["@direction=left", "time>2027-13-01", "a=1 and b~(", "a>x"])
def test_a_bad_mute_is_refused_at_once(mute):
    with pytest.raises(UsageError, match="--mute"):
        Engine(Detector(), mute=mute)


@pytest.mark.parametrize(
    ("where", "count"),
    [("x>=2 and x<5", 3), ("dish=fish and chips", 5), ("dish=fish and chips and x<4", 2)],
)
def test_and_in_where(where, count):
    frame = pl.DataFrame({"x": range(10), "dish": ["fish and chips", "soup"] * 5})
    assert Engine(OnlineKMeans(1), features="x", where=where).run(frame).events == count
