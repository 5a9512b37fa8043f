"""Which keys, features and counts the history keeps, whatever the batches and restarts."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from served import data_of

from stream_cluster import Detector, Engine, OnlineKMeans, Patterns

MIDNIGHT = 1_700_006_400


def in_parts_and_whole(model, frame, folder, **options):
    """The data of a page, which is the same after a restart and at other batch sizes."""
    frame.write_ndjson(path := folder / "events.jsonl")
    Engine(model.clone(), state=folder / "whole", **options).run(path)
    for limit, size in (len(frame) * 3 // 5, len(frame) // 7), (None, len(frame) // 11):
        parts = Engine(
            model.clone(), state=folder / "parts", limit=limit, batch_size=size, **options
        )
        parts.run(path)
    return data_of(folder / "whole"), data_of(folder / "parts")


@pytest.mark.slow
def test_a_troubled_key_displaces_one_of_the_first(tmp_path):
    keys, each = 90, 620
    x, y = np.random.default_rng(0).normal(size=(2, each, keys))
    x[600:605, 88] += 50
    site = [f"s{key}" for key in range(keys)] * each
    frame = pl.DataFrame({"site": site, "x": x.ravel(), "y": y.ravel()})
    whole, parts = in_parts_and_whole(OnlineKMeans(1), frame, tmp_path, key="site", features="x,y")
    points, again = (
        {view["key"]: view["points"]["columns"]["0"] for view in data["views"]}
        for data in (whole, parts)
    )
    assert points == again and sum(map(bool, points.values())) == 64
    assert points["s88"][-20:] == pytest.approx(x[600:, 88].tolist())


@pytest.mark.slow
def test_each_key_has_the_readings_of_its_own_fields_and_of_late_ones(tmp_path):
    load, free, late = np.random.default_rng(0).uniform(1, 2, (3, 900))
    rows = []
    for n in range(900):
        rows.append({"name": "cpu", "load": load[n]} | ({"late": late[n]} if n >= 700 else {}))
        rows += [{"name": name, "free": free[n] + at} for at, name in enumerate(("disk", "swap"))]
    Engine(Detector(), key="name", state=tmp_path, batch_size=500).run(rows)
    lows = {
        (view["key"], name): [low for low in ends[0] if low is not None]
        for view in data_of(tmp_path)["views"]
        for name, ends in view["readings"]["features"]
    }
    assert lows == {
        ("cpu", "load"): load.tolist(),
        ("cpu", "late"): late[700:].tolist(),
        ("disk", "free"): free.tolist(),
        ("swap", "free"): (free + 1).tolist(),
    }


def test_readings_outlast_a_spell_without_one_feature(tmp_path):
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1400, 3)), schema=list("abc"))
    for start, stop, ignored in (0, 300, ()), (300, 1200, "a"), (1200, 1400, ()):
        Engine(Detector(), state=tmp_path, ignore=ignored).run(iter([frame[start:stop]]))
    (view,) = data_of(tmp_path)["views"]
    expected = {name: frame[name].to_numpy().reshape(-1, 2).min(axis=1).tolist() for name in "abc"}
    expected["a"][150:600] = [None] * 450
    assert {name: lows for name, (lows, _) in view["readings"]["features"]} == expected


@pytest.mark.parametrize("timed", [False, True])
def test_counts_are_true_for_each_key_and_period_although_patterns_merge(timed, tmp_path):
    names = [a + b + "x" for a in "bcdfg" for b in "aeiou"]
    lines = [f"login accepted for {names[n // 40 % 25]}" for n in range(2000)]
    lines[1700::3] = ["the disk is full"] * 100
    lines[::50] = ["cache was flushed again"] * 40
    lines[1801::3] = ["cache was flushed again"] * 67
    times = MIDNIGHT + 7 * np.arange(2000)
    frame = pl.DataFrame({"host": ["a", "a", "a", "a", "b"] * 400, "line": lines})
    options = {"key": "host", "features": "line", "time": "t" if timed else None}
    frame = frame.with_columns(t=times) if timed else frame
    whole, parts = in_parts_and_whole(Patterns(), frame, tmp_path, **options)
    assert whole["views"] == parts["views"]
    for view in whole["views"]:
        texts, own = view["texts"], np.flatnonzero(frame["host"] == view["key"])
        starts = (times if timed else np.arange(2000)) // texts["length"] * texts["length"]
        expected = Counter((lines[row].split()[0], starts[row]) for row in own)
        found = {
            (row["description"].split()[0], texts["starts"][period]): count
            for row in texts["rows"]
            for period, count in zip(row["periods"], row["counts"], strict=True)
        }
        assert found == expected and 30 <= len(texts["starts"]) <= 150
    rows = next(view for view in whole["views"] if view["key"] == "a")["texts"]["rows"]
    trends = {row["description"].split()[0]: (row["is_new"], bool(row["rise"])) for row in rows}
    assert trends == {"login": (False, False), "the": (True, False), "cache": (False, True)}


def test_a_stray_time_leaves_the_periods_short(tmp_path):
    times = np.append(86_400, MIDNIGHT + np.arange(1000))
    frame = pl.DataFrame({"t": pl.from_epoch(pl.Series(times)), "line": "all is well"})
    Engine(Patterns(), time="t", state=tmp_path).run(iter([frame]))
    assert data_of(tmp_path)["views"][0]["texts"]["length"] == 10
