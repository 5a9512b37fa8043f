"""`--every`, against pandas."""

import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_cluster import Detector, Engine, OnlineKMeans, snapshot
from stream_cluster.errors import UsageError

START = 1_700_000_040  # a whole minute
TERMS = "count(),sum(ms),mean(ms),max(ms),p95(ms),distinct(user)"
OPTIONS = {"features": TERMS, "time": "t", "every": "1m", "key": "host"}


def requests(seed, count=1500):
    """Three hosts, with lulls of several minutes, gaps, and times up to 40 s out of order."""
    random = np.random.default_rng(seed)
    gaps = random.exponential(2, count) + 400 * (random.random(count) < 0.004)
    return pd.DataFrame(
        {
            "t": (START + gaps.cumsum() - random.uniform(0, 40, count) * (seed % 2)).round(3),
            "host": random.choice(["a", "b", "rare"], count, p=[0.6, 0.39, 0.01]),
            "ms": np.where(random.random(count) < 0.05, np.nan, random.lognormal(3, 1, count)),
            "user": random.integers(30, size=count).astype(str),
        }
    )


def by_pandas(frame):
    timed = frame.assign(t=pd.to_datetime(frame.t, unit="s", utc=True), row=frame.index)
    groups = timed.set_index("t").groupby("host").resample("1min")
    columns = [groups.size(), groups.ms.sum(), groups.ms.mean(), groups.ms.max()]
    columns += [groups.ms.quantile(0.95), groups.user.nunique(), groups.row.max()]
    return pd.concat(columns, axis=1, keys=[*TERMS.split(","), "position"])


def assert_matches_pandas(lines, frame):
    found = pd.DataFrame(line["values"] | line for line in lines)
    found = found.set_index(["host", pd.to_datetime(found.time)])
    expected = by_pandas(frame)
    assert found.index.is_unique
    assert all(own.index.is_monotonic_increasing for _, own in found.groupby(level=0))
    np.testing.assert_allclose(
        found.loc[expected.index, TERMS.split(",")].astype(float), expected[TERMS.split(",")]
    )
    filled = expected[expected["count()"] > 0]
    assert found.loc[filled.index].position.tolist() == filled.position.tolist()
    assert found.records.sum() == len(frame)  # so any other bucket, after a key's last, is empty


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("seed", range(4))
def test_buckets_match_pandas_for_any_batch_size_and_restart(seed, tmp_path):
    frame = requests(seed)
    Engine(OnlineKMeans(2), output=tmp_path / "whole", **OPTIONS).run(frame)
    assert_matches_pandas(lines(tmp_path / "whole"), frame)
    random = np.random.default_rng(seed)
    for limit in (*sorted(random.integers(1, len(frame), 2).tolist()), None, None):
        more = {
            "limit": limit,
            "batch_size": int(random.integers(40, 400)),
            "state": tmp_path / "s",
        }
        Engine(OnlineKMeans(2), output=tmp_path / "parts", **OPTIONS, **more).run(frame)
    assert (tmp_path / "parts").read_text() == (tmp_path / "whole").read_text()


@pytest.mark.slow
def test_buckets_match_pandas_after_kills(tmp_path):
    sys.path.append(str(Path(__file__).parent.parent / "cli"))
    from test_commands import KILLED_AT_FSYNC

    frame = requests(1, 4000)
    frame.to_csv(tmp_path / "log.csv", index=False)
    words = f"kmeans log.csv -k 2 --features {TERMS} --time t --every 1m --key host --state s"
    words += " --snapshot-every 300 --output out.jsonl"
    for fatal in (*np.random.default_rng(0).integers(5, 14, 3), 0):
        command = [sys.executable, "-c", KILLED_AT_FSYNC, str(fatal), *words.split()]
        status = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode
        assert status == (-signal.SIGKILL if fatal else 0)
    assert_matches_pandas(lines(tmp_path / "out.jsonl"), frame)


def minutes(*counts):
    """So many records in each minute, a second apart."""
    times = [START + 60 * minute + i for minute, count in enumerate(counts) for i in range(count)]
    return [{"t": t, "ms": 10.0 + t % 2} for t in times]


def buckets(rows, **options):
    engine = Engine(OnlineKMeans(1), **{"time": "t", "every": "1m"} | options)
    return list(engine.stream(rows)), engine.reports.overall()


def test_the_default_features_are_the_count_and_each_mean():
    found, _ = buckets(minutes(4, 0, 2))
    assert [(one.time - START, one.records, one.values) for one in found] == [
        (0, 4, {"count()": 4, "mean(ms)": 10.5}),
        (60, 0, {"count()": 0, "mean(ms)": None}),
        (120, 2, {"count()": 2, "mean(ms)": 10.5}),
    ]
    assert found[1].missing == ["mean(ms)"]


def test_a_record_after_its_bucket_closed_is_counted_as_late_and_kept(tmp_path):
    rows = minutes(*[20] * 10)
    rows.insert(150, {"t": START + 5, "ms": 1.0})
    found, report = buckets(rows, rejects=tmp_path / "late.jsonl")
    assert [one.records for one in found] == [20] * 10
    assert (report.late, report.rejected) == (1, 0)
    assert [line["position"] for line in lines(tmp_path / "late.jsonl")] == [150]


@pytest.mark.parametrize("place", [0, 1, 95])
@pytest.mark.parametrize("shift", [86_400, 3e7, -START + 5])
def test_one_wild_time_changes_no_other_bucket(shift, place):
    rows = minutes(*[20] * 10)
    rows[place]["t"] += shift
    found, report = buckets(rows, time_format="s")
    usual = [one.records for one in found if 0 <= one.time - START < 600]
    assert usual == [20 - (minute == place // 20) for minute in range(10)]
    assert len(found) - 10 + report.late + report.rejected == 1


def test_a_gap_of_years_costs_few_buckets():
    rows = minutes(5, 5, 5) + [row | {"t": row["t"] + 3e8} for row in minutes(5, 5)]
    found, report = buckets(rows, every="1s")
    assert sum(one.records for one in found) == len(rows)
    assert len(found) < 500 and not report.rejected


def test_a_key_that_falls_silent_gets_empty_buckets_while_others_go_on():
    rows = [row | {"host": "up"} for row in minutes(*[5] * 20)]
    rows += [row | {"host": "down"} for row in minutes(*[5] * 10)]
    found, _ = buckets(sorted(rows, key=lambda row: row["t"]), key="host")
    assert [one.records for one in found if one.key == "down"] == [5] * 10 + [0] * 8


def test_a_forgotten_key_loses_none_of_its_open_buckets():
    rows = [row | {"host": f"h{i // 15}"} for i, row in enumerate(minutes(*[10] * 30))]
    runs = [buckets(rows, key="host", forget_keys_after="30s", batch_size=n)[0] for n in (7, 999)]
    assert runs[0] == runs[1]
    assert sum(one.records for one in runs[0]) == len(rows)


def test_a_stalled_pipe_gives_the_buckets_of_a_file():
    rows = [{"t": START + i / 100, "ms": 1.5} for i in range(60)]

    def stalling():
        yield from rows[:25]
        time.sleep(0.6)
        yield from rows[25:]

    found, report = buckets(stalling(), every="100ms")
    assert (found, report.late) == (buckets(rows, every="100ms")[0], 0)


def test_a_quiet_live_stream_is_judged_and_makes_no_record_late(monkeypatch):
    monkeypatch.setattr("stream_cluster.features.buckets._QUIET", 0.3)
    rows, is_judged = (
        [{"t": START + (i + 0.5) / 100, "ms": 1.5} for i in range(40)],
        threading.Event(),
    )

    def quiet():
        yield from rows[:24]
        assert is_judged.wait(60)
        yield from rows[24:]

    found = []
    for verdict in Engine(OnlineKMeans(1), time="t", every="100ms").stream(quiet()):
        found.append((verdict.records, verdict.values["count()"]))
        if len(found) == 3:
            is_judged.set()
    assert found == [(10, 10), (10, 10), (4, 4), (6, 10), (10, 10)]


@pytest.mark.parametrize("key", [None, "host"])
@pytest.mark.parametrize(("last", "slower", "flagged"), [(1, 1, 0), (20, 1, 0), (20, 9, 1)])
def test_a_file_that_ends_in_mid_bucket_is_no_anomaly_for_that(last, slower, flagged, key):
    rows = pl.DataFrame(minutes(*[60] * 300, last)).with_columns(host=pl.lit("a"))
    ms = np.random.default_rng(0).uniform(10, 20, len(rows))
    ms[-1], ms[-last:] = 10, ms[-last:] * slower
    options = {"features": "count(),sum(ms),mean(ms),max(ms)", "time": "t", "every": "1m"}
    *_, verdict = Engine(Detector(), key=key, **options).stream(rows.with_columns(ms=ms))
    assert (verdict.values["count()"], verdict.anomaly) == (last, flagged)


def test_a_delayed_host_loses_no_record():
    rows = [row | {"host": host} for row in minutes(*[3] * 40) for host in "abc"]
    is_held = [row["host"] == "c" and 1200 <= row["t"] - START < 1800 for row in rows]
    order = np.argsort(np.where(is_held, START + 1799, [row["t"] for row in rows]), kind="stable")
    found, report = buckets([rows[at] for at in order], key="host")
    assert [one.records for one in found if one.key == "c" and one.records] == [3] * 40
    assert (report.late, report.rejected) == (0, 0)


def test_a_huge_bucket_stays_small_and_nearly_exact(tmp_path):
    values = np.random.default_rng(0).lognormal(3, 2, 150_000)
    frame = pl.DataFrame({"t": START, "ms": values, "user": np.arange(len(values)) % 100_000})
    options = {"features": "p95(ms),distinct(user)", "state": tmp_path}
    ((found,), _), again = (
        buckets(frame, **options),
        buckets(frame, features=options["features"], batch_size=9999),
    )
    assert found.values["p95(ms)"] == pytest.approx(np.quantile(values, 0.95), rel=0.01)
    assert found.values["distinct(user)"] == pytest.approx(100_000, rel=0.05)
    assert again[0] == [found]
    assert len(snapshot.dumps(snapshot.read(tmp_path / "snapshot.zip"))) < 200_000


def test_a_recording_of_buckets_replays(tmp_path):
    frame = requests(1, 600)
    live = list(Engine(OnlineKMeans(2), record=tmp_path / "r.jsonl", **OPTIONS).stream(frame))
    assert list(Engine(OnlineKMeans(2)).stream(tmp_path / "r.jsonl")) == live


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "p95(ms)"}, "needs --every"),
        ({"every": "1m"}, "--every needs --time"),
        ({"every": 100, "time": "t"}, "must be a duration"),
        ({"every": "1m", "time": "t", "features": "category(ms)"}, r"distinct\(ms\)"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        Engine(OnlineKMeans(1), **options).run(minutes(3))


@pytest.mark.parametrize("seed", range(3))
def test_one_key_after_another_gives_each_the_buckets_that_it_has_alone(seed):
    random = np.random.default_rng(seed)
    times = [
        START + random.uniform(0, 6000) + random.exponential(40, random.integers(20, 90)).cumsum()
        for _ in range(40)
    ]
    frame = pl.concat(pl.DataFrame({"t": own, "host": n, "ms": 1.5}) for n, own in enumerate(times))
    found, report = buckets(frame, key="host")
    assert (report.late, report.rejected) == (0, 0)
    for host, own in enumerate(times):
        counts = np.bincount((own // 60 - own[0] // 60).astype(int)).tolist()
        written = [one.records for one in found if one.key == str(host)]
        assert written[: len(counts)] == counts
