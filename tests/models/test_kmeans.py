"""Online k-means against known answers and scikit-learn."""

import json
import pickle

import numpy as np
import pytest
from naive_dbscan import distances
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from seeds import seeds
from sklearn import cluster, mixture
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score

from stream_cluster import OnlineKMeans


def line(*values):
    return np.array(values, float)[:, None]


def blobs(centres, each=300, seed=0):
    """One whole blob after another."""
    centres = np.array(centres, float).reshape(len(centres), -1)
    X = np.repeat(centres, each, axis=0)
    return X + np.random.default_rng(seed).normal(size=X.shape)


def shuffled(X):
    return np.random.default_rng(1).permutation(X)


def learnt(k, X, **settings):
    model = OnlineKMeans(k, **settings)
    model.update(X)
    return model


def centres(model):
    return sorted(model.centers_[:, 0])


def sse(X, centers):
    return (distances(X, centers, "euclidean").min(1) ** 2).sum()


def grid(side, spacing=10):
    return [(spacing * i, spacing * j) for i in range(side) for j in range(side)]


def test_blobs_far_from_the_origin():
    model = learnt(3, shuffled(blobs([(1000, 1000), (1010, 1000), (1000, 1010)])))
    assert [c.size for c in model.report().clusters] == [300, 300, 300]


def test_one_whole_blob_after_another():
    model = OnlineKMeans(3)
    changes = model.update(blobs([0, 100, 200])).changes
    assert centres(model) == pytest.approx([0, 100, 200], abs=0.2)
    assert {change.kind for change in changes} == {"born", "moved"}


def test_one_centre_is_the_mean():
    assert centres(learnt(1, line(*range(1, 100), 150))) == pytest.approx([51])


def test_a_wild_event_is_flagged_and_takes_no_centre():
    model = learnt(3, shuffled(blobs([0, 100, 200])))
    before = centres(model)
    verdict = model.update_one([1e12])
    assert (verdict.label, verdict.anomaly, model.report().noise) == (-1, True, 1)
    assert centres(model) == pytest.approx(before, abs=0.05)


def test_wild_events_that_keep_coming_are_learnt():
    model = learnt(3, shuffled(blobs([0, 100, 200])))
    assert model.update(blobs([1e9], 100)).labels[-1] != -1
    assert centres(model)[-1] == pytest.approx(1e9)


def test_sse_is_stable_at_a_large_offset():
    assert learnt(1, line(1.7e9 - 1, 1.7e9 + 1)).report().sse == 2
    X = shuffled(blobs([0, 100]))
    assert learnt(2, X + 1.7e9).report().sse == pytest.approx(learnt(2, X).report().sse, rel=1e-5)


def test_the_first_events_are_the_first_centres():
    model = OnlineKMeans(4)
    assert [model.update_one([value]).label for value in (0, 10, 20, 30)] == [0, 1, 2, 3]
    assert (centres(model), model.report().sse) == ([0, 10, 20, 30], 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "kl"])
def test_two_distinct_values_make_two_clusters(metric):
    model = learnt(4, [(1, 3), (7, 2)] * 400, metric=metric)
    assert [c.size for c in model.report().clusters] == [400, 400]
    assert np.isfinite(model.centers_).all()


def test_a_quiet_small_group_keeps_its_centre_and_id():
    model = learnt(2, shuffled(np.vstack([blobs([0], 200), blobs([100], 10)])))
    before = model.predict(line(100))
    model.update(blobs([0], 500_000))
    assert model.predict(line(100)) == before
    assert centres(model) == pytest.approx([0, 100], abs=1)


def test_a_half_life_in_time():
    model = OnlineKMeans(1, half_life="1s")
    model.update(line(0, 3), times=[0, 1])
    assert centres(model) == pytest.approx([2])
    model.update_one([5], time=1e6)
    (only,) = model.report().clusters
    assert (only.size, only.center, only.sse) == (pytest.approx(1), [5], pytest.approx(0))


def test_a_half_life_in_events_weighs_as_it_says():
    X = blobs([0, 5], 10_000)
    weights = 0.5 ** (np.arange(len(X))[::-1] / 100)
    mean = np.average(X[:, 0], weights=weights)
    (only,) = learnt(1, X, half_life=100).report().clusters
    assert (only.size, *only.center) == pytest.approx((weights.sum(), mean))
    assert only.sse == pytest.approx(weights @ (X[:, 0] - mean) ** 2)


def test_centres_follow_an_abrupt_drift():
    model = learnt(3, shuffled(blobs([0, 20, 40], 5000)), half_life=500)
    assert not model.report().drift
    model.update(shuffled(blobs([60, 80, 100], 100)))
    assert model.report().recent_mse > 10
    model.update(shuffled(blobs([60, 80, 100], 1200)))
    assert centres(model) == pytest.approx([60, 80, 100], abs=1)
    assert model.report().drift


@pytest.mark.parametrize("k", [2, 3])
def test_a_faded_centre_moves_to_the_live_groups(k):
    live = [(50 + 6 * group, 50) for group in range(k)]
    X = np.vstack([blobs([(0, 0)], 2000), shuffled(blobs(live, 6000 // k))])
    assert centres(learnt(k, X, half_life=200)) == pytest.approx([x for x, _ in live], abs=0.5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("k", [2, 3, 8])
def test_one_pass_is_as_good_as_batch_on_uneven_heavy_tailed_groups(k, seed):
    random = np.random.default_rng(seed)
    group = random.choice(12, 5000, p=random.dirichlet(np.full(12, 0.5)))
    X = random.uniform(-100, 100, (12, 3))[group] + 5 * random.standard_t(3, (5000, 3))
    X[random.integers(5000), 2] = 3000
    batch = cluster.KMeans(k, n_init=5, random_state=0).fit(X).inertia_
    assert sse(X, learnt(k, X).centers_) < 1.03 * batch


@pytest.mark.parametrize("seed", range(6))
def test_a_series_of_one_feature_in_time_order_is_as_good_as_batch(seed):
    """Like a processor's load: levels that last a while, a daily wave and spikes."""
    random = np.random.default_rng(seed)
    levels = random.uniform(5, 60, 6).repeat(700) + 4 * np.sin(np.arange(4200) / 46)
    X = line(*levels + random.lognormal(0, 1, 4200).clip(max=40))
    batch = cluster.KMeans(8, n_init=10, random_state=0).fit(X).inertia_
    assert sse(X, learnt(8, X).centers_) < 1.02 * batch


def test_outliers_at_the_very_end_get_their_centres():
    model = learnt(3, np.vstack([blobs([0], 6000), line(-200, 200)]))
    model.update(line(0))
    assert centres(model) == pytest.approx([-200, 0, 200], abs=0.1)


def test_the_last_of_many_sorted_groups_gets_its_centre():
    X, groups = make_blobs(4000, 30, centers=200, cluster_std=0.3, shuffle=False, random_state=0)
    assert adjusted_rand_score(groups, learnt(200, X).predict(X)) == 1


@pytest.mark.parametrize("half_life", [None, 200])
def test_a_label_is_nearly_always_that_of_the_nearest_centre(half_life):
    """The centres that label events hold still for a block, so only borders can differ."""
    X = np.random.default_rng(0).normal(size=(2000, 2)) + np.arange(2000)[:, None] / 500
    model = learnt(4, X[:500], half_life=half_life)
    agree = [model.predict([x])[0] == model.update_one(x).label for x in X[500:]]
    assert np.mean(agree) > 0.96


@pytest.mark.parametrize("dimensions", [2, 40])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e5), (1, 1e9), (1e-60, 0), (1e60, 0)])
def test_the_summary_is_as_fine_where_float32_is_too_coarse(dimensions, scale, offset):
    X = shuffled(blobs(grid(5), 120))
    X = np.pad(X, [(0, 0), (0, dimensions - 2)])
    micros = learnt(1, X * scale + offset).micro_clusters().centers
    assert sse(X, (micros - offset) / scale) < 1.3 * sse(X, learnt(1, X).micro_clusters().centers)


def test_weights_count_as_copies():
    X, weights = shuffled(blobs([0, 50], 40)), np.arange(80) % 4
    model = OnlineKMeans(2)
    model.update(X, sample_weight=weights)
    copies = learnt(2, np.repeat(X, weights, axis=0))
    assert centres(model) == pytest.approx(centres(copies))
    assert model.report().sse == pytest.approx(copies.report().sse)


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize(
    ("dimensions", "k", "spread"), [(2, 20, 1.0), (10, 12, 5.0), (70, 30, 2.0)]
)
def test_one_pass_is_as_good_as_batch_k_means(dimensions, k, spread, in_order):
    ratios = []
    for seed in range(5):
        X, _ = make_blobs(
            6000, dimensions, centers=k, cluster_std=spread, shuffle=not in_order, random_state=seed
        )
        model = learnt(k, X)
        nearest = sse(X, model.centers_)
        ratios.append(nearest / cluster.KMeans(k, n_init=5, random_state=0).fit(X).inertia_)
        assert nearest * (1 - 1e-9) <= model.report().sse < 1.1 * nearest
        assert (model.predict(X) == distances(X, model.centers_, "euclidean").argmin(1)).all()
    # Both methods end in local optima, so one draw can differ by some percent either way.
    assert np.mean(ratios) < 1.015
    assert max(ratios) < 1.06


def test_a_report_says_when_its_figures_are_estimates():
    X = np.random.default_rng(0).normal(size=(3000, 40))
    assert learnt(8, X).report().estimated
    assert not learnt(1, X).report().estimated
    assert not learnt(2, line(0, 1, 10, 11)).report().estimated


def test_the_report_on_separated_clusters_is_exact():
    X = shuffled(blobs(grid(2, 50)))
    model = learnt(4, X)
    report, labels = model.report(), model.predict(X)
    for found in report.clusters:
        errors = np.linalg.norm(X[labels == found.id] - X[labels == found.id].mean(0), axis=1)
        assert (found.size, found.sse) == (300, pytest.approx((errors**2).sum()))
        assert errors.max() <= found.enclosing_radius * (1 + 1e-9) < 2 * errors.max()
        assert found.separation == pytest.approx(50, abs=0.3)
    # Ours takes the root mean square radius, where scikit-learn takes the mean.
    assert report.davies_bouldin == pytest.approx(davies_bouldin_score(X, labels), rel=0.2)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "haversine", "kl"])
def test_other_metrics_assign_by_their_own_distance(metric):
    random = np.random.default_rng(0)
    if metric == "haversine":
        X, y = make_blobs(900, centers=[(0, 180), (60, 10), (-40, -70)], random_state=0)
    else:
        y = random.integers(3, size=900)
        X = random.poisson(np.array([[40, 4, 1, 9], [1, 40, 9, 4], [4, 1, 9, 40]])[y]).astype(float)
    model = learnt(3, X, metric=metric)
    if metric == "kl":
        apart = kl_div(X[:, None], model.centers_).sum(2)
        assert model.report().sse == pytest.approx(apart.min(1).sum(), rel=1e-6)
    else:
        apart = distances(X, model.centers_, metric)
    assert (model.predict(X) == apart.argmin(1)).all()
    assert adjusted_rand_score(y, model.predict(X)) == 1


@pytest.mark.parametrize("init", ["k-means++", "random", "random-space", "dense", "uniform"])
def test_fit_from_each_init_finds_separated_blobs_and_goes_on_streaming(init):
    X = shuffled(blobs(grid(2, 30)))
    model = OnlineKMeans(4, init=init).fit(X)
    assert model.report().sse == pytest.approx(cluster.KMeans(4, n_init=5).fit(X).inertia_)
    model.update(X)
    assert [c.size for c in model.report().clusters] == [600] * 4


@pytest.mark.parametrize("max_iter", [1, 3, 300])
def test_fit_is_lloyds_algorithm(max_iter):
    X = np.random.default_rng(0).normal(size=(500, 3))
    theirs = cluster.KMeans(5, init=X[:5], max_iter=max_iter, tol=0).fit(X)
    ours = OnlineKMeans(5, init=X[:5]).fit(X, max_iter=max_iter, tol=0)
    assert ours.centers_ == pytest.approx(theirs.cluster_centers_)
    assert ours.report().sse == pytest.approx(theirs.inertia_)


def test_restarts_keep_the_lowest_sse():
    X = blobs(grid(4), 30)
    once, often = (OnlineKMeans(16, init="random").fit(X, n_init=n).report().sse for n in (1, 30))
    assert often < once


def test_an_array_starts_a_stream_and_fixes_its_ids():
    model = OnlineKMeans(3, init=line(200, 0, 100))
    assert model.predict(line(1, 99)).tolist() == [1, 2]
    model.update(blobs([0, 100, 200], 150))
    assert model.centers_[:, 0] == pytest.approx([200, 0, 100], abs=0.3)


@pytest.mark.parametrize("order", [shuffled, np.asarray])
def test_automatic_k_finds_blobs_at_any_scale(order):
    X = order(blobs(grid(5, 8), 200))
    assert len(learnt("auto", X).centers_) == len(learnt("auto", 1000 * X).centers_) == 25


@pytest.mark.parametrize("shape", [[1], [1, 1], [10, 1], [1] * 20])
def test_automatic_k_finds_one_gaussian(shape):
    X = np.random.default_rng(0).normal(size=(10_000, len(shape))) * shape
    assert len(learnt("auto", X).centers_) == 1


@pytest.mark.parametrize("k", [2, 3, 7])
def test_automatic_k_finds_elongated_groups(k):
    X = shuffled(blobs([(10 * group, 10 * group) for group in range(k)], 1000)) * [1, 50]
    assert len(learnt("auto", X).centers_) == k


@pytest.mark.parametrize("scale", [1e-90, 1e80])
def test_automatic_k_finds_a_slanted_gaussian_at_any_scale(scale):
    random = np.random.default_rng(2)
    X = random.normal(size=(3000, 1)) + 0.15 * random.normal(size=(3000, 2))
    model = OnlineKMeans("auto")
    model.update(X * scale)
    assert len(model.centers_) == 1


def test_automatic_k_stays_bounded_on_data_without_blobs():
    X = np.random.default_rng(0).normal(size=(50_000, 4)).cumsum(0)
    assert 2 <= len(learnt("auto", X).centers_) <= 48


def test_automatic_k_grows_and_shrinks_and_reports_it():
    model, live, ever = OnlineKMeans("auto", half_life=1000), set(), []
    for k in (2, 6, 3):
        X = shuffled(blobs(grid(3, 12)[:k], 30_000 // k))
        verdicts = model.update(X)
        for change in verdicts.changes:
            new = {"born": [change.cluster], "split": change.others}.get(change.kind, [])
            live = live.union(new) - set(change.others if change.kind == "merged" else ())
            ever += new
        assert live == set(model.cluster_ids_)
        assert len(live) == k
        assert all(change.event < verdicts.ids[-8000] for change in verdicts.changes)
    assert len(ever) == len(set(ever))


@pytest.mark.parametrize("k", [9, "auto"])
def test_merged_models_equal_one_that_saw_everything(k):
    X = blobs(grid(3))
    parts = [learnt(k, part) for part in np.array_split(X, 3)]
    merged = OnlineKMeans(k).merge(parts[0]).merge(parts[1]).merge(parts[2])
    assert merged.report().events == sum(c.size for c in merged.report().clusters) == len(X)
    assert merged.report().sse == pytest.approx(learnt(9, X).report().sse, rel=0.01)
    assert parts[0].report().events == len(X) // 3
    assert not np.isnan(merged.update(X).scores).any()


def test_merging_matches_features_by_name_and_fades_by_time():
    early, later = OnlineKMeans(1, half_life="1s"), OnlineKMeans(1, half_life="1s")
    early.update_one({"a": 0, "b": 30}, time=0)
    later.update_one({"b": 0, "a": 3}, time=1)
    assert early.merge(later).centers == {0: pytest.approx({"a": 2, "b": 10})}


@pytest.mark.parametrize("other", [[{"a": 1, "c": 2}], [[1, 2, 3]]])
def test_models_with_different_features_do_not_merge(other):
    model = learnt(1, [{"a": 1, "b": 2}])
    with pytest.raises(ValueError, match="different features"):
        model.merge(learnt(1, other))
    assert model.report().events == 1


@pytest.mark.parametrize(
    "estimator",
    [
        cluster.AgglomerativeClustering(3, linkage="single"),
        cluster.AgglomerativeClustering(3, linkage="ward"),
        cluster.SpectralClustering(3, gamma=0.02, random_state=0),
        mixture.GaussianMixture(3, random_state=0),
        cluster.MeanShift(bandwidth=6),
        cluster.AffinityPropagation(preference=-2000, damping=0.9, random_state=0),
        cluster.OPTICS(max_eps=5, cluster_method="dbscan"),
        cluster.Birch(n_clusters=3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_recluster_runs_scikit_learn_on_the_summary(estimator):
    X, y = make_blobs(1000, centers=[(0, 0), (20, 0), (0, 20)], random_state=0)
    assert adjusted_rand_score(y, learnt(8, X).recluster(estimator).predict(X)) == 1


def test_the_summary_is_bounded_and_holds_every_event():
    X = np.random.default_rng(0).normal(size=(300_000, 2)).cumsum(0)
    centers, weights = learnt(8, X).micro_clusters()
    assert len(centers) < 400
    assert weights.sum() == len(X)
    assert weights @ centers / len(X) == pytest.approx(X.mean(0))


@pytest.mark.parametrize(
    ("metric", "row", "weight", "cause"),
    [
        ("euclidean", [1, 2], -1, "weight is negative"),
        ("kl", [1, -2], 1, "negative value"),
        ("correlation", [3, 3], 1, "constant vector"),
    ],
)
def test_bad_input_changes_nothing(metric, row, weight, cause):
    model = learnt(2, [[1, 2]], metric=metric)
    before = model.report()
    with pytest.raises(ValueError, match=f"row 1: .*{cause}"):
        model.update([[2, 1], row], sample_weight=[1, weight])
    assert model.report() == before


@seeds(30, quick=7)
def test_any_mix_of_calls_keeps_every_event_and_stays_finite(seed):
    random = np.random.default_rng(seed)
    metric = random.choice(["euclidean", "cosine", "correlation", "haversine", "kl"])
    dimensions = 2 if metric == "haversine" else random.choice([3, 9, 20, 64])
    k = ["auto", 1, 3, 70, 400][random.integers(5)]
    half_life = [None, None, 1, "50s"][random.integers(4)]
    model, held, clock = OnlineKMeans(k, metric=metric, half_life=half_life), 0, 0.0
    for _ in range(8):
        count, call = random.choice([1, 5, 300, 1500]), random.random()
        X = random.integers(random.choice([2, 40]), size=(count, dimensions)) * random.random(1)
        X += np.arange(1, dimensions + 1) / 7 + random.choice([0, 1]) * random.random(X.shape)
        weights = (
            random.choice([0, 1e-3, 1, 50], count) if random.random() < 0.3 else np.ones(count)
        )
        times = clock + random.exponential(random.choice([0.1, 1e4]), count).cumsum()
        clock, held = times[-1], held + weights.sum()
        if call < 0.2 and weights.any():
            model.fit(X, n_init=1, sample_weight=weights)
            held = weights.sum()
        else:
            learner = model.clone() if call < 0.5 else model
            learner.update(X, times=times, sample_weight=weights)
            model = pickle.loads(pickle.dumps(model.merge(learner) if call < 0.5 else model))
        report = model.report()
        json.dumps(report.to_dict(), allow_nan=False)
        assert set(model.predict(X)) <= {*model.cluster_ids_, -1}
        if not half_life and not report.noise:
            assert sum(c.size for c in report.clusters) == pytest.approx(held)


@pytest.mark.parametrize(
    ("dimensions", "spread", "offset", "metric"),
    [
        (1, 5, 1.7e9, "euclidean"),
        (2, 1, 1e15, "euclidean"),
        (3, 5, 0, "cosine"),
        (12, 0.5, 0, "euclidean"),
        (100, 0.3, 0, "euclidean"),
        (100, 5, 0, "correlation"),
        (6, 3, 20, "kl"),
    ],
)
def test_single_events_get_a_batchs_labels_and_predict_the_nearest(
    dimensions, spread, offset, metric
):
    random = np.random.default_rng(0)
    X = random.uniform(-spread, spread, (20, dimensions))[random.integers(20, size=1500)]
    X += random.normal(size=X.shape) + offset
    together, alone = OnlineKMeans(20, metric=metric), OnlineKMeans(20, metric=metric)
    labels = together.update(X).labels
    assert labels.tolist() == [alone.update_one(x).label for x in X]
    measures = {"kl": lambda x, centre: kl_div(x, centre).sum()}
    gaps = cdist(X[:200], together.centers_, measures.get(metric, metric))
    chosen = gaps[np.arange(200), together.predict(X[:200])]
    assert chosen == pytest.approx(gaps.min(1))
