"""`--scale` and the filling of gaps."""

import csv
import json
import logging

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import RobustScaler, StandardScaler

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans


def customers(count=1200, seed=0):
    """Three groups that differ in age and visits, beside an income that only has a long tail."""
    random = np.random.default_rng(seed)
    groups = random.integers(3, size=count)
    columns = {
        "age": random.normal(25 + 20 * groups, 2),
        "visits": random.normal(np.array([0.1, 0.9, 0.5])[groups], 0.04),
        "income": random.lognormal(10, 1.3, count),
    }
    return pl.DataFrame(columns), groups


def blobs(*scales):
    random = np.random.default_rng(0)
    return (random.normal(size=(900, len(scales))) + 8 * random.integers(3, size=(900, 1))) * scales


@pytest.mark.parametrize("live", [False, True])
def test_the_default_evens_out_units_and_tails_and_says_so(live, caplog):
    caplog.set_level(logging.INFO, "stream_cluster")
    frame, groups = customers()
    engine = Engine(OnlineKMeans(3))
    report = engine.run(frame.iter_rows(named=True) if live else frame)
    assert adjusted_rand_score(groups, engine.model.predict(frame)) > 0.95
    assert sorted(c.center[0] for c in report.clusters) == pytest.approx([25, 45, 65], abs=1)
    assert report.sse_units == "scaled"
    assert caplog.text.count("logarithm of income") == 1


@pytest.mark.parametrize(
    ("model", "X", "options"),
    [
        (OnlineKMeans(3), blobs(1, 2.5), {}),
        (OnlineKMeans(3), np.exp(blobs(0.5)), {}),
        (OnlineKMeans(3, metric="cosine"), blobs(1, 1000), {}),
        (OnlineKMeans(3, metric="haversine"), blobs(0.01, 5), {}),
        (IncrementalDBSCAN(900), blobs(1, 1000), {}),
        (OnlineKMeans(3), blobs(1, 1000), {"scale": "none"}),
        (OnlineKMeans(3), np.vstack([blobs(1, 1), [[1e6, 0]]]), {}),
        (OnlineKMeans(2), np.vstack([blobs(1, 1) % 1, 60 + blobs(1, 1)[:40] % 1]), {}),
    ],
)
@pytest.mark.parametrize("kind", [np.asarray, iter])
def test_units_that_carry_meaning_or_agree_are_left_alone(model, X, options, kind):
    alone = model.clone()
    alone.update(X)
    report = Engine(model.clone(), **options).run(kind(X))
    assert (report.sse, report.sse_units) == (alone.report().sse, "original")


@pytest.mark.parametrize("units", [(1, 1, 1), (1e4, 1, 0.01), (1e-3, 50, 1)])
@pytest.mark.parametrize(("count", "apart"), [(2, 8), (3, 10), (5, 7), (10, 30)])
def test_groups_that_one_feature_parts_are_not_lost_among_noise(count, apart, units):
    random = np.random.default_rng(count)
    groups = random.integers(count, size=3000)
    X = (random.normal(size=(3000, 3)) + np.outer(groups, [apart, 0, 0])) * units
    engine = Engine(OnlineKMeans(count))
    engine.run(X)
    assert adjusted_rand_score(groups, engine.model.predict(X)) > 0.95


@pytest.mark.parametrize("shape", ["rings", "core and shell", "most are small"])
def test_values_that_gather_near_zero_are_no_heavy_tail(shape, caplog):
    caplog.set_level(logging.INFO, "stream_cluster")
    random = np.random.default_rng(0)
    angles, is_outer = random.uniform(0, 7, 2000), random.random(2000) < 0.4
    circle = np.column_stack([np.sin(angles), np.cos(angles)])
    X = {
        "rings": circle * np.column_stack([is_outer, ~is_outer]),
        "core and shell": circle * is_outer[:, None],
        "most are small": 0.1 + np.outer(is_outer * random.integers(1, 4, 2000), [5, 0]),
    }[shape]
    Engine(OnlineKMeans(2)).run(X + random.normal(0, 0.04, X.shape))
    assert "logarithm" not in caplog.text


def test_sizes_that_lie_orders_of_magnitude_apart_are_found_under_a_logarithm():
    random = np.random.default_rng(0)
    groups = random.integers(3, size=2000)
    X = np.column_stack([random.lognormal(3 * groups, 0.3), random.normal(size=2000)])
    engine = Engine(OnlineKMeans(3))
    engine.run(X)
    assert adjusted_rand_score(groups, engine.model.predict(X)) > 0.95


def test_an_embedding_is_left_alone():
    frame = pl.DataFrame({"embedding": blobs(1, 10, 100, 1000)})
    assert Engine(OnlineKMeans(3)).run(frame).sse_units == "original"


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler), ("robust", RobustScaler)]
)
@pytest.mark.parametrize(("kind", "measured"), [(np.asarray, 900), (iter, 500)])
def test_named_scales_agree_with_scikit_learn(scale, scaler, kind, measured):
    X = np.exp(blobs(0.1, 0.3, 0))
    scaled = scaler().fit(X[:measured]).transform(X)
    report = Engine(OnlineKMeans(1), scale=scale).run(kind(X))
    assert report.sse == pytest.approx(scaled.var(axis=0).sum() * len(X))
    assert report.clusters[0].center == pytest.approx(X.mean(axis=0))


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("model", [OnlineKMeans(3), IncrementalDBSCAN("auto", window=600)])
def test_each_key_gets_a_scale_and_an_eps_of_its_own(model, live):
    units = {"bytes": (1e6, 1), "ratio": (1e-3, 50), "plain": (0.2, 0.2)}
    frames = {key: pl.DataFrame(blobs(*scales), ["x", "y"]) for key, scales in units.items()}
    parts = [
        frame.with_row_index().with_columns(metric=pl.lit(key)) for key, frame in frames.items()
    ]
    mixed = pl.concat(parts).sort("index", maintain_order=True).drop("index")
    engine = Engine(model.clone(), key="metric")
    engine.run(iter(mixed.iter_slices(64)) if live else mixed)
    truth = (blobs(1, 1).mean(axis=1) / 8).round()
    for key, frame in frames.items():
        assert adjusted_rand_score(truth, engine.models[key].predict(frame)) > 0.75


def test_a_gap_is_filled_with_a_typical_value_and_listed(tmp_path):
    rows = [{"a": 10.0 + i % 3, "b": 5.0 + i % 2, "c": 1.5, "d": 2.5} for i in range(99)]
    rows[3] |= {"a": None, "c": "N/A"}
    rows[4] = {"a": 10.0}
    rows[5]["b"] = "oops"
    for name in ("out.jsonl", "out.csv"):
        report = Engine(OnlineKMeans(1), features="a,b,c,d", output=tmp_path / name).run(rows)
    assert (report.events, report.rejected) == (97, 2)
    assert report.clusters[0].center[0] == pytest.approx(11, abs=0.02)
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert {line["position"]: line["missing"] for line in lines if "missing" in line} == {
        3: ["a", "c"]
    }
    with (tmp_path / "out.csv").open() as file:
        assert [row["missing"] for row in csv.DictReader(file)][2:4] == ["", '["a","c"]']
    assert Engine(OnlineKMeans(1), incomplete="reject").run(rows).rejected == 3
    assert Engine(IncrementalDBSCAN(1), features="a,b,c,d").run(rows).rejected == 3
    assert Engine(IncrementalDBSCAN(1), incomplete="fill").run(rows).rejected == 2


def test_a_gap_in_a_live_sources_first_event_does_not_stay_a_zero():
    rows = [{"a": 100.0, "b": None}, *({"a": 100.0 + i % 2, "b": 50.0} for i in range(30))]
    assert Engine(OnlineKMeans(1)).run(iter(rows)).clusters[0].center[1] == 50


def test_longitude_before_latitude_is_read_by_name(tmp_path):
    (tmp_path / "a.csv").write_text("speed,longitude,latitude\n3.5,10.00,60\n4.5,10.02,60\n")
    for features in (None, "longitude,latitude"):
        model = IncrementalDBSCAN(1.5, 2, metric="haversine")
        assert len(Engine(model, features=features).run(tmp_path / "a.csv").clusters) == 1


@pytest.mark.parametrize("scale", ["auto", "standard", "robust"])
def test_a_rounding_error_in_a_constant_feature_is_no_anomaly(scale):
    noise = np.random.default_rng(0).normal(size=3000)
    rows = [{"share": 0.3, "ms": ms, "bytes": 1000 * ms} for ms in noise.clip(-2, 2).tolist()]
    rows[2000] = {"share": 0.1 + 0.2, "ms": 0.0, "bytes": 0.0}
    verdicts = list(Engine(OnlineKMeans(1), features="share,ms,bytes", scale=scale).stream(rows))
    assert not verdicts[2000].anomaly
