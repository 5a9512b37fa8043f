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


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("before", [5000, 1_000_000])
@pytest.mark.parametrize(("shift", "scale"), [(100, 1), (3, 1), (0, 30), (0, 0.03), (1e7, 1)])
def test_a_lasting_change_becomes_the_new_normal(random, before, shift, scale):
    model = OnlineKMeans()
    model.update(blobs(random, before))
    flags = model.update(blobs(random, 60_000) * scale + shift).anomalies
    assert 20 <= flags[20_000:].sum() <= 80


@pytest.mark.parametrize("share", [0.02, 0.003])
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


def column(*parts):
    return np.hstack(parts).astype(float)[:, None]


@pytest.mark.parametrize("k", [1, 8, "auto"])
@pytest.mark.parametrize(("before", "spike"), [(600, 40), (3000, 13), (30_000, 1e9)])
def test_the_middle_of_the_normal_values_is_expected(random, k, before, spike):
    verdicts = OnlineKMeans(k).update(column(random.normal(20, 1, before), spike))
    assert verdicts.anomalies[-1]
    assert verdicts.explanations[-1].expected == pytest.approx([20], abs=0.2)


@pytest.mark.parametrize(("every", "rate"), [(700, 0.01), (150, 0.01), (1500, 0.001)])
@pytest.mark.parametrize("spread", [0, 5])
def test_spikes_rarer_than_the_rate_are_flagged_for_ever(random, every, rate, spread):
    X, spikes = random.normal(100, 5, (40 * every, 1)), np.s_[max(every, 600) :: every]
    X[spikes] = random.normal(160, spread, X[spikes].shape)
    flags = OnlineKMeans(alert_rate=rate).update(X).anomalies
    assert flags[spikes].all()
    assert flags.mean() < 1.5 * rate


TRENDS = {
    "counter": lambda t, random: t,
    "uneven counter": lambda t, random: random.poisson(5, len(t)).cumsum(),
    "gentle": lambda t, random: 0.01 * t + random.normal(size=len(t)),
    "falling": lambda t, random: -0.1 * t + random.normal(size=len(t)),
    "quickening": lambda t, random: t**2,
}


@pytest.mark.parametrize("make", BOTH)
@pytest.mark.parametrize("trend", TRENDS)
def test_a_trend_is_not_flagged_but_a_jump_from_it_is(random, make, trend):
    X, model = column(TRENDS[trend](np.arange(10_000), random)), make()
    assert model.update(X).anomalies[1000:].sum() <= 5 * 0.001 * 9000
    assert model.update_one(1.5 * X[-1]).anomaly


@pytest.mark.parametrize("before", [1000, 3010, 5247, 50_120])
@pytest.mark.parametrize(("level", "spread"), [(40, 1), (0, 0), (40, 0.1), (20, 5)])
def test_flags_end_soon_after_a_step_and_later_spikes_are_caught(random, before, level, spread):
    model = OnlineKMeans()
    model.update(column(random.normal(20, 1, before)))
    X, spikes = column(random.normal(level, spread, 6000)), [700, 1800, 3300, 5500]
    X[spikes] = level + 7 * (spread or 1) * column(1, -1, 1, -1)
    flags = model.update(X).anomalies
    assert flags[:200].sum() > 50
    assert flags[spikes].all()
    assert flags[500:].sum() <= len(spikes) + 12


def test_dbscan_flags_end_soon_after_a_step_to_sparse_data(random):
    model = dbscan()
    model.update(random.normal(size=(3100, 2)))
    flags = model.update(random.uniform(-500, 500, (5000, 2))).anomalies
    assert flags[:200].all()
    assert flags[500:].sum() <= 25


def test_a_return_to_the_old_level_is_no_new_step(random):
    X = column(random.normal(20, 1, 3000), random.normal(0, 1, 1000), random.normal(20, 1, 2000))
    flags = OnlineKMeans().update(X).anomalies
    assert flags[3000:3200].all()
    assert flags[3500:].sum() < 25


def test_short_bursts_close_together_are_no_lasting_change(random):
    X, bursts = column(random.normal(20, 1, 6000)), np.arange(3000, 4000, 245)[:, None] + range(10)
    X[bursts] = 60
    assert OnlineKMeans().update(X).anomalies[bursts].all()


@pytest.mark.parametrize(
    ("usual", "rounded"), [(0.3, 0.1 + 0.2), (0, 0.1 + 0.2 - 0.3), (1e9, 1e9 + 1e-7)]
)
def test_a_rounding_error_is_normal(usual, rounded):
    verdicts = OnlineKMeans(1).update(column([usual] * 2000, rounded, usual * 1.000001 + 1e-9))
    assert verdicts.anomalies[-2:].tolist() == [False, True]
    assert verdicts.labels[-2] == 0


def test_a_huge_constant_feature_does_not_hide_a_small_one(random):
    X = np.c_[np.full(2001, 1e15), np.r_[random.normal(size=2000), 10]]
    assert OnlineKMeans(1).update(X).anomalies[-1]


@pytest.mark.parametrize("place", [0, 200, 299])
@pytest.mark.parametrize("whole", [False, True])
def test_a_second_pass_flags_a_spike_among_few_events(random, place, whole):
    X, model = column(random.uniform(4, 6, 300).round(0 if whole else 9)), OnlineKMeans("auto")
    X[place] = 41
    model.update(X)
    assert model.judge(X).anomalies.nonzero()[0].tolist() == [place]


@pytest.mark.parametrize("events", [30, 250, 400])
@pytest.mark.parametrize("dimensions", [1, 3, 50])
def test_a_model_in_warm_up_judges_without_being_changed(random, events, dimensions):
    X, judged, untouched = random.normal(size=(3000, dimensions)), OnlineKMeans(), OnlineKMeans()
    judged.update(X[:events])
    verdicts = judged.judge(np.vstack([X[events:], np.full(dimensions, 10)]))
    assert np.isfinite(verdicts.scores).all()
    assert verdicts.anomalies[-1]
    assert verdicts.anomalies.mean() < 0.01
    np.testing.assert_array_equal(
        judged.update(X[events:]).scores, untouched.update(X).scores[events:]
    )


def test_the_drift_test_is_rivers_page_hinkley(random):
    values = (random.normal(size=100).repeat(30) + random.normal(0, 0.2, 3000)).tolist()
    theirs, fired = PageHinkley(min_instances=1, delta=0.2, threshold=0.4, alpha=1, mode="up"), []
    for value in values:
        theirs.update(value)
        fired.append(theirs.drift_detected)
    assert sum(fired) > 20
    assert page_hinkley(values, tolerance=0.2, alarm=0.4) == fired


@pytest.mark.parametrize("values", [3, 7, 20])
def test_a_value_that_keeps_coming_is_never_flagged(random, values):
    X = random.integers(values, size=(6000, 1)).astype(float)
    X[-1] = 3 * values
    assert OnlineKMeans(2).update(X).anomalies.nonzero()[0].tolist() == [len(X) - 1]
