"""Anomaly flags, on seeded streams."""

import numpy as np
import pytest
from river.drift import PageHinkley
from sklearn.metrics import roc_auc_score

from stream_cluster import IncrementalDBSCAN, OnlineKMeans
from stream_cluster.models.drift import page_hinkley


@pytest.fixture
def random():
    return np.random.default_rng(7)


def blobs(random, events, dimensions=2):
    centres = np.random.default_rng(0).uniform(-10, 10, (4, dimensions))
    return centres[random.integers(4, size=events)] + random.normal(size=(events, dimensions))


def dbscan(**settings):
    return IncrementalDBSCAN(0.5, 8, window=5000, **settings)


BOTH = [OnlineKMeans, dbscan]


@pytest.mark.parametrize(
    ("rate", "events", "dimensions", "scale"),
    [
        (0.1, 5000, 2, 1),
        (0.01, 20_000, 1, 1e-6),
        (0.001, 60_000, 8, 1e6),
        (0.001, 60_000, 100, 1),
        (1e-4, 500_000, 3, 1),
    ],
)
def test_a_steady_stream_is_flagged_at_the_alert_rate(random, rate, events, dimensions, scale):
    verdicts = OnlineKMeans(alert_rate=rate).update(blobs(random, events, dimensions) * scale)
    assert rate / 2 < verdicts.anomalies.mean() < rate * 2
    assert (verdicts.anomalies == (verdicts.scores > verdicts.thresholds)).all()


@pytest.mark.parametrize("law", ["lognormal", "uniform", "standard_cauchy"])
def test_the_rate_holds_whatever_the_tails(random, law):
    flags = OnlineKMeans().update(getattr(random, law)(size=(100_000, 2))).anomalies
    assert 50 < flags.sum() < 200


@pytest.mark.slow
def test_one_in_a_million(random):
    model = OnlineKMeans(alert_rate=1e-6)
    for _ in range(40):
        model.update(blobs(random, 1_000_000))
    assert 20 <= model.report().anomalies <= 80


def test_for_dbscan_the_rate_is_a_ceiling_and_only_noise_is_flagged(random):
    X = blobs(random, 60_000)
    X[::10] = random.uniform(-20, 20, X[::10].shape)
    verdicts = dbscan().update(X)
    assert 30 < verdicts.anomalies.sum() < 120
    assert (verdicts.labels[verdicts.anomalies] == -1).all()
    assert not dbscan(alert_rate=0.1).update(random.random((5000, 2))).anomalies.any()


@pytest.mark.parametrize("make", BOTH)
def test_nothing_is_flagged_in_warm_up_or_on_constant_data(random, make):
    assert not make().update(random.standard_cauchy((500, 2))).anomalies.any()
    assert not make().update(np.full((20_000, 3), 0.1)).anomalies.any()
    assert not make(alert_rate=0).update(blobs(random, 5000)).anomalies.any()


@pytest.mark.parametrize("metric", ["cosine", "haversine", "kl"])
def test_constant_data_is_never_wild(random, metric):
    for row in random.uniform(1, 80, (10, 2)):
        verdicts = OnlineKMeans(metric=metric).update([row] * 1000)
        assert not verdicts.anomalies.any()
        assert (verdicts.labels == 0).all()


@pytest.mark.parametrize("make", BOTH)
def test_scores_after_constant_data_are_finite_and_ordered(make):
    scores = make().update([[7.0]] * 1000 + [[7.001], [700.0]]).scores[500:]
    assert np.isfinite(scores).all()
    assert scores.argmax() == len(scores) - 1


def test_dbscan_scores_grow_with_isolation(random):
    model = dbscan()
    model.update(random.random((1000, 2)))
    scores = model.anomaly_scores([[0.5, 0.5], [1 + 3 * 0.5, 0.5], [1 + 100 * 0.5, 0.5]])
    assert scores == pytest.approx([0, 3, 100], abs=0.3)


def test_anomalies_that_win_a_centre_still_score_highest(random):
    X, planted = blobs(random, 10_000, 5), random.random(10_000) < 0.03
    X[planted] = 30 + random.normal(size=X[planted].shape)
    assert roc_auc_score(planted[500:], OnlineKMeans().update(X).scores[500:]) > 0.99


@pytest.mark.parametrize("before", [600, 30_123])
def test_a_burst_hides_neither_itself_nor_the_next(random, before):
    model = OnlineKMeans()
    for calm in (before, 3000):
        model.update(blobs(random, calm))
        assert model.update(60 + random.normal(size=(200, 2))).anomalies.mean() >= 0.95


def test_dbscan_flags_a_burst_until_it_is_a_cluster(random):
    model = dbscan()
    model.update(blobs(random, 8000))
    verdicts = model.update(60 + random.normal(size=(200, 2)) / 20)
    assert verdicts.anomalies.tolist() == [True] * 7 + [False] * 193
    assert ("born", verdicts.labels[7], (), verdicts.ids[7]) in verdicts.changes


@pytest.mark.parametrize("make", BOTH)
@pytest.mark.parametrize("place", [300, 700])
def test_one_wild_value_does_not_blind_the_threshold(random, make, place):
    X = blobs(random, 1200)
    X[place], X[-1] = 1e12, 40
    assert make().update(X).anomalies[-1]


@pytest.mark.parametrize("before", [5000, 1_000_000])
@pytest.mark.parametrize(("shift", "scale"), [(100, 1), (3, 1), (0, 30), (0, 0.03), (1e7, 1)])
def test_a_lasting_change_becomes_the_new_normal(random, before, shift, scale):
    model = OnlineKMeans()
    model.update(blobs(random, before))
    flags = model.update(blobs(random, 60_000) * scale + shift).anomalies
    assert 20 <= flags[20_000:].sum() <= 80


@pytest.mark.parametrize("share", [0.02, 0.001])
def test_a_small_steady_cluster_scores_high_but_is_not_flagged_for_ever(random, share):
    X, small = blobs(random, 100_000), random.random(100_000) < share
    X[small] = 50 + random.normal(size=X[small].shape)
    verdicts = OnlineKMeans().update(X)
    small[:30_000] = False
    assert verdicts.anomalies[small].mean() < 0.1
    assert verdicts.scores[small].min() > np.nanquantile(verdicts.scores, 0.9)


@pytest.mark.parametrize("make", [lambda: OnlineKMeans(2), dbscan])
def test_a_flag_comes_with_what_was_expected(random, make):
    model = make()
    model.update(random.choice([0, 100], (3000, 1)) + random.normal(size=(3000, 2)))
    (why,) = model.update([[100, 130]]).explanations
    assert why.cluster == model.predict([[100, 100]])[0]
    assert why.expected == pytest.approx([100, 100], abs=4)


def test_the_drift_test_is_rivers_page_hinkley(random):
    values = (random.normal(size=100).repeat(30) + random.normal(0, 0.2, 3000)).tolist()
    theirs, fired = PageHinkley(min_instances=1, delta=0.2, threshold=0.4, alpha=1, mode="up"), []
    for value in values:
        theirs.update(value)
        fired.append(theirs.drift_detected)
    assert sum(fired) > 20
    assert page_hinkley(values, tolerance=0.2, alarm=0.4) == fired
