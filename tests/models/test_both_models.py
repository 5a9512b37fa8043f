"""What holds for both models: repeatability, read-only calls, input forms and snapshots."""

import doctest
import itertools
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from seeds import seeds

from stream_cluster import (
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    load,
    snapshot,
    suggest_eps,
)

MODELS = {
    "k-means": (lambda: OnlineKMeans(5, alert_rate=0.01), 3),
    "automatic k": (lambda: OnlineKMeans("auto", half_life="500s"), 2),
    "long cosine k-means": (lambda: OnlineKMeans(40, metric="cosine", half_life=20), 30),
    "kl k-means": (lambda: OnlineKMeans(3, metric="kl"), 4),
    "dbscan": (lambda: IncrementalDBSCAN(0.8, 4, window=1500, alert_rate=0.01), 2),
    "long dbscan": (lambda: IncrementalDBSCAN(4.5, 5, window="700s", alert_rate=0.01), 20),
    "hdbscan": (lambda: IncrementalHDBSCAN(window="1500s", alert_rate=0.01), 2),
}
PLAIN = [lambda: OnlineKMeans(3), lambda: IncrementalDBSCAN(1.0, 3), IncrementalHDBSCAN]


def stream(events, dimensions, seed=0):
    random = np.random.default_rng(seed)
    centres = random.uniform(30, 50, (4, dimensions))[random.integers(4, size=events)]
    spreads = random.choice([0.05, 1, 5], (events, 1), p=[0.5, 0.48, 0.02])
    X = centres + spreads * random.normal(size=centres.shape) + np.arange(events)[:, None] / 2000
    return X, np.arange(events) + random.uniform(-30, 30, events)


def state(model):
    return snapshot.dumps(model.to_state())


def joined(batches):
    columns = ("ids", "labels", "scores", "anomalies", "thresholds")
    explanations = [(e.cluster, e.expected.tolist()) for b in batches for e in b.explanations]
    return (
        [np.concatenate([getattr(b, name) for b in batches]).tobytes() for name in columns],
        [change for batch in batches for change in batch.changes],
        explanations,
    )


@seeds(2, quick=1)
@pytest.mark.parametrize("name", MODELS)
def test_batch_sizes_restarts_and_read_only_calls_change_no_bit(name, seed):
    make, dimensions = MODELS[name]
    X, times = stream(5000, dimensions, seed)
    whole, model, batches = make(), make(), []
    expected = whole.update(X, times=times)
    cuts = np.sort(np.random.default_rng(seed).integers(len(X), size=60))
    for turn, rows in enumerate(np.split(np.arange(len(X)), cuts)):
        batches.append(model.update(X[rows], times=times[rows]))
        if turn % 3 == 0:
            model = pickle.loads(pickle.dumps(model))
        elif turn % 3 == 1:
            model.predict(X[:50]), model.anomaly_scores(X[:50]), model.report()
    assert joined(batches) == joined([expected])
    assert (model.report(), state(model)) == (whole.report(), state(whole))


@pytest.mark.parametrize("name", MODELS)
def test_one_event_at_a_time_equals_a_batch(name):
    make, dimensions = MODELS[name]
    X, times = stream(2000, dimensions)
    whole, model = make(), make()
    expected = whole.update(X, times=times)
    verdicts = [model.update_one(x, time=time) for x, time in zip(X, times, strict=True)]
    columns = expected.ids, expected.labels, expected.scores, expected.anomalies
    np.testing.assert_array_equal(verdicts, np.transpose(columns))
    assert state(model) == state(whole)


@pytest.mark.parametrize("make", PLAIN)
def test_a_restore_at_every_position_ends_the_same(make):
    X, _ = stream(560, 2)
    whole, model = make(), make()
    whole.update(X)
    for x in X:
        model = pickle.loads(pickle.dumps(model))
        model.update_one(x)
    assert state(model) == state(whole)


@pytest.mark.parametrize("make", PLAIN)
def test_a_score_comes_from_the_state_before_the_event(make):
    X, _ = stream(1000, 2)
    model = make()
    assert np.isnan(model.update(X[:500]).scores).all()
    before = state(model)
    assert model.anomaly_scores([[0, 0]]) == model.anomaly_scores([[0, 0]]) > 0
    assert state(model) == before
    for x in X[500:]:
        assert model.anomaly_scores([x])[0] == model.update_one(x).score


@pytest.mark.parametrize("make", PLAIN)
@pytest.mark.parametrize(
    ("bad", "cause"),
    [([np.nan, 1], "NaN"), ([1, np.inf], "infinite"), ([1], "width"), ([1, "one"], "not a number")],
)
def test_a_bad_row_is_refused_by_position(make, bad, cause):
    model = make()
    for _ in range(2):  # before the first event, and after it
        before = state(model)
        with pytest.raises(ValueError, match=f"row 1.*{cause}"):
            model.update([[1, 2], bad, [3, 4]])
        assert state(model) == before
        model.update([[1, 2]])
        with pytest.raises(ValueError, match=cause):
            model.update_one(bad)


@pytest.mark.parametrize("make", PLAIN)
@pytest.mark.parametrize("bad", [np.nan, np.inf, None, "high"])
@pytest.mark.parametrize(
    "form", [list, pd.DataFrame, lambda rows: pd.DataFrame(rows).convert_dtypes()]
)
def test_a_bad_value_is_refused_by_the_name_of_its_column(make, bad, form):
    model, rows = make(), [{"load": 1.5, "heat": 2.5}, {"load": 1.5, "heat": bad}]
    for _ in range(2):
        with np.errstate(invalid="ignore"), pytest.raises(ValueError, match="row 1: 'heat' is"):
            model.update(form(rows))
        model.update(rows[:1])


@pytest.mark.parametrize(
    ("longitude", "latitude"),
    [
        ("longitude", "latitude"),
        ("lng", "lat"),
        ("Long", "Lat"),
        ("LON", "LAT"),
        ("pickup_longitude", "pickup_latitude"),
        ("startLon", "startLat"),
        ("lat_long.lon", "lat_long.lat"),
        ("decimallongitude", "decimallatitude"),
    ],
)
@pytest.mark.parametrize("form", [list, pd.DataFrame, pl.DataFrame])
def test_names_tell_latitude_from_longitude(longitude, latitude, form):
    places = form([{longitude: 110.0 + step, latitude: 60.0} for step in (0, 0.02)])
    for model in (
        IncrementalDBSCAN(1.5, 2, metric="haversine"),
        OnlineKMeans(1, metric="haversine"),
    ):
        model.update(places)
        assert model.centers == {0: pytest.approx({latitude: 60, longitude: 110.01})}
    assert suggest_eps(places, 2, "haversine") == pytest.approx(1.112, abs=1e-3)


@pytest.mark.parametrize("names", [("x", "y"), ("belong", "plate"), ("lat", "lon"), (0, 1)])
def test_other_names_keep_their_order(names):
    model = OnlineKMeans(1, metric="haversine")
    model.update_one(dict.fromkeys(names, 1.0))
    assert model.feature_names == names


@pytest.mark.parametrize(
    ("metric", "usual", "odd", "expected"),
    [
        ("cosine", (800, 150, 50), (800, 150, 400), (800, 150, 50)),
        ("cosine", (800, 150, 50), (20, 300, 100), (1600, 300, 100)),
        (
            "correlation",
            (1, 5, 2, 9, 4, 7),
            (110, 150, 120, 190, 400, 170),
            (110, 150, 120, 190, 140, 170),
        ),
        ("haversine", (10, 179.9), (30, -179.9), (10, -180.1)),
    ],
)
def test_what_is_expected_is_in_the_size_of_the_row(metric, usual, odd, expected):
    X = np.random.default_rng(0).normal(1, 1e-4, (1500, len(usual))) * usual
    eps = 5 if metric == "haversine" else 1e-4
    for model in (OnlineKMeans(1, metric=metric), IncrementalDBSCAN(eps, metric=metric)):
        model.update(X)
        for call in (model.judge, model.update):
            (why,) = call([odd]).explanations
            assert why.expected == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("make", PLAIN)
def test_a_report_says_what_sets_each_cluster_apart(make):
    model = make()
    model.update([{"mass": mass, "depth": 7} for mass in (0, 500, 1000) * 10])
    first, _, last = sorted(model.report().clusters, key=lambda cluster: cluster.center)
    assert (first.description, last.description) == ("low mass (0)", "high mass (1,000)")


@pytest.mark.parametrize("make", PLAIN)
def test_reports_on_nothing_and_on_one_cluster(make):
    model = make()
    report = model.report()
    assert (report.events, report.sse, report.recent_mse, report.clusters) == (0, 0, None, [])
    assert model.predict([[1.0]]).tolist() == [-1]
    assert len(model.update([])) == 0
    model.update([[7.0]] * 5)
    (only,) = model.report().clusters
    assert (only.size, only.radius, only.separation) == (5, 0, None)
    assert model.report().davies_bouldin is None


@pytest.mark.parametrize("make", PLAIN)
def test_every_form_of_input_means_the_same(make):
    X = stream(50, 2)[0].astype(np.float32)
    named = {"a": X[:, 0], "b": X[:, 1]}
    backwards = dict(reversed(named.items()))
    forms = [
        X,
        X.tolist(),
        np.asfortranarray(X),
        pd.DataFrame(backwards),
        pl.DataFrame(backwards | {"other": ["text"] * 50}),
        pl.DataFrame(backwards).to_dicts(),
    ]
    states = set()
    for form in forms:
        model = make()
        model.update(pd.DataFrame(named))
        model.update(form)
        states.add(state(model))
    assert len(states) == 1
    with pytest.raises(ValueError, match="lacks the feature 'b'"):
        model.update_one({"a": 1, "c": 2})


@pytest.mark.parametrize("model_class", [OnlineKMeans, IncrementalDBSCAN])
def test_the_example_in_the_docstring_holds(model_class):
    (example,) = doctest.DocTestFinder(recurse=False).find(model_class)
    assert doctest.DocTestRunner().run(example) == (0, len(example.examples))


def test_any_damage_to_a_snapshot_is_noticed_or_harmless(tmp_path):
    model, path = OnlineKMeans(2), tmp_path / "model"
    model.update(stream(30, 2)[0])
    model.save(path)
    good, noticed = path.read_bytes(), 0
    for place in [*range(0, len(good), 61), *range(len(good) - 150, len(good))]:
        for damaged in (good[:place], good[:place] + bytes([good[place] ^ 16]) + good[place + 1 :]):
            try:
                assert snapshot.dumps(snapshot.loads(damaged)) == good
            except snapshot.DamagedSnapshotError:
                noticed += 1
    assert noticed


def test_a_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("state.json", '{"version": 99}')
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        load(tmp_path / "model")


@pytest.mark.parametrize("name", ["kmeans", "dbscan"])
def test_snapshots_in_format_1_open_whole(name):
    """Each holds 600 events: the corners of a unit square in turn, at x = 0, then 10, then 20."""
    model = load(Path(__file__).parent / "snapshots" / f"{name}-1.zip")
    report = model.report()
    assert sorted((*c.center, c.size, c.sse) for c in report.clusters) == [
        pytest.approx((x + 0.5, 0.5, 200, 100)) for x in (0, 10, 20)
    ]
    verdict = model.update_one({"x": 90, "y": 90})
    assert (report.events, verdict.id, verdict.anomaly) == (600, 600, True)


def test_small_models_in_threads_do_not_disturb_each_other():
    """They share their room to work in."""
    random = np.random.default_rng(0)
    metrics = itertools.product(("euclidean", "cosine"), (2, 3, 7, 12))
    jobs = [
        (model, random.normal(3, 1, (4200, dimensions)))
        for metric, dimensions in metrics
        for model in (
            OnlineKMeans(2 + dimensions, metric=metric),
            IncrementalDBSCAN(0.4 if metric == "euclidean" else 0.01, metric=metric, window=200),
        )
    ]

    def scores(job, pieces):
        model, X = job[0].clone(), job[1]
        return np.concatenate([model.update(part).scores for part in np.array_split(X, pieces)])

    alone = [scores(job, 1) for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        for pieces in (2, 100):
            np.testing.assert_array_equal(
                list(pool.map(scores, jobs[::-1], itertools.repeat(pieces))), alone[::-1]
            )
