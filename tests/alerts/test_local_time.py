"""`--timezone`, and the offsets that records carry."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from paging import having, incidents

from stream_cluster import Detector, Engine, OnlineKMeans
from stream_cluster.errors import UsageError

BERLIN = "Europe/Berlin"
SPRING, AUTUMN = datetime(2026, 3, 29, tzinfo=UTC), datetime(2026, 10, 25, tzinfo=UTC)


def moments(start, count, minutes):
    return [
        (start + timedelta(minutes=minutes * n)).astimezone(ZoneInfo(BERLIN)) for n in range(count)
    ]


def written(times, pattern):
    return [time.strftime(pattern) for time in times]


@pytest.mark.parametrize("change", [SPRING, AUTUMN], ids=["spring", "autumn"])
@pytest.mark.parametrize(
    ("pattern", "zone"),
    [("%Y-%m-%dT%H:%M:%S%z", None), ("%Y-%m-%d %H:%M:%S", BERLIN), ("%s", BERLIN)],
    ids=["offsets", "no zone", "epoch"],
)
def test_a_daily_job_pages_nobody_when_the_clocks_change(change, pattern, zone):
    times = moments(change - timedelta(days=10), 14 * 288, 5)
    load = np.random.default_rng(0).uniform(95, 105, len(times))
    load[[time.hour == 9 and time.minute < 20 for time in times]] = 400
    stamps = [int(time.timestamp()) for time in times]
    frame = pl.DataFrame({"t": stamps if pattern == "%s" else written(times, pattern), "x": load})

    def late_pages(frame, **options):
        pages = having("open", incidents(frame, time="t", **options))
        return [page for page in pages if page["position"] > 5 * 288]

    assert late_pages(frame, timezone=zone) == []
    assert late_pages(frame.with_columns(t=pl.Series(stamps)))


@pytest.mark.parametrize("change", [SPRING, AUTUMN], ids=["spring", "autumn"])
@pytest.mark.parametrize("batch_size", [7, 1000])
def test_times_that_name_no_zone_are_read_in_the_given_one(change, batch_size):
    times = moments(change - timedelta(hours=2), 60, 7)
    texts = written(times, "%Y-%m-%d %H:%M:%S")
    texts[5] = times[5].astimezone(ZoneInfo("Asia/Tokyo")).isoformat(" ")
    frame = pl.DataFrame({"t": texts, "x": np.arange(60.0)})
    engine = Engine(OnlineKMeans(1), time="t", timezone=BERLIN, batch_size=batch_size)
    assert [one.time for one in engine.stream(frame)] == [time.timestamp() for time in times]


@pytest.mark.parametrize(
    ("zone", "change", "sizes"),
    [(BERLIN, SPRING, [24, 23, 24]), (BERLIN, AUTUMN, [24, 25, 24]), (None, SPRING, [24, 24, 24])],
)
def test_a_bucket_of_a_day_begins_at_local_midnight(zone, change, sizes):
    start = datetime(2026, change.month, change.day - 1, tzinfo=ZoneInfo(BERLIN)).astimezone(UTC)
    frame = pl.DataFrame({"t": [time.isoformat() for time in moments(start, 24 * 6, 60)], "x": 1})
    engine = Engine(OnlineKMeans(1), time="t", every="1d", features="count()", timezone=zone)
    days = list(engine.stream(frame))
    assert [day.records for day in days[:3]] == sizes
    assert [day.time for day in days[:3]] == [
        start.timestamp() + 3600 * sum(sizes[:n]) for n in range(3)
    ]


@pytest.mark.parametrize(
    ("pattern", "zone"),
    [("%Y-%m-%dT%H:%M:%S%z", None), ("%d/%b/%Y:%H:%M:%S %z", None), ("%Y-%m-%d %H:%M:%S", BERLIN)],
)
def test_a_window_goes_by_local_time(pattern, zone):
    times = moments(datetime(2026, 7, 1, tzinfo=UTC), 2000, 1)
    load = np.random.default_rng(0).uniform(95, 105, len(times))
    load[[1440 + 30, 1440 + 150]] = 900  # at 02:30 and 04:30 in Berlin
    frame = pl.DataFrame({"t": written(times, pattern), "x": load})
    lines = incidents(frame, time="t", timezone=zone, mute="t>=02:00 and t<03:00")
    assert [page["time"] for page in having("open", lines)] == ["2026-07-02T02:30:00+00:00"]


def test_an_unknown_zone_is_refused():
    with pytest.raises(UsageError, match="--timezone takes a name"):
        Engine(Detector(), timezone="Europe/Atlantis")
