"""The estimators against scikit-learn's checks, and against the classes that they replace."""

import inspect

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import DBSCAN, HDBSCAN, KMeans, MiniBatchKMeans
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from stream_cluster.sklearn import IncrementalDBSCAN, IncrementalHDBSCAN, OnlineKMeans

CENTRES = [[0, 0], [10, 0], [0, 10], [10, 10]]
BLOBS, BLOB_OF = make_blobs(600, centers=CENTRES, random_state=0)
MOONS, MOON_OF = make_moons(600, noise=0.06, random_state=0)


@pytest.mark.parametrize(
    "estimator", [OnlineKMeans(), IncrementalDBSCAN(), IncrementalHDBSCAN()], ids=repr
)
def test_passes_check_estimator_with_no_waivers(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert len(results) > 40
    # scikit-learn itself skips that one, unless SCIPY_ARRAY_API is set.
    assert {r["check_name"] for r in results if r["status"] != "passed"} <= {
        "check_array_api_input"
    }


@pytest.mark.parametrize(
    ("ours", "theirs"), [(OnlineKMeans, MiniBatchKMeans), (IncrementalDBSCAN, DBSCAN)]
)
def test_takes_every_argument_of_the_class_it_replaces(ours, theirs):
    defaults = {name: p.default for name, p in inspect.signature(theirs).parameters.items()}
    assert len(ours(**defaults).fit_predict(BLOBS)) == len(BLOBS)


@pytest.mark.parametrize("rows", [2000, 12_000])
def test_fit_is_as_good_as_kmeans(rows):
    X, _ = make_blobs(rows, 4, centers=12, cluster_std=2, random_state=1)
    ours, theirs = OnlineKMeans(12).fit(X), KMeans(12, n_init=10, random_state=0).fit(X)
    distances = pairwise_distances(X, ours.cluster_centers_)
    assert ours.inertia_ <= 1.02 * theirs.inertia_
    assert ours.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum())
    assert ours.score(X) == pytest.approx(-ours.inertia_)
    np.testing.assert_array_equal(ours.labels_, distances.argmin(axis=1))
    np.testing.assert_allclose(ours.transform(X), distances, atol=1e-6)


def test_from_given_centres_it_takes_the_steps_of_kmeans():
    ours = OnlineKMeans(4, init=BLOBS[:4], tol=0).fit(BLOBS)
    theirs = KMeans(4, init=BLOBS[:4], tol=0).fit(BLOBS)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.n_iter_ == theirs.n_iter_
    assert OnlineKMeans(4, init=BLOBS[:4], max_iter=1).fit(BLOBS).n_iter_ == 1
    chosen = OnlineKMeans(4, init=lambda X, k, random_state: X[:k], tol=0).fit(BLOBS)
    np.testing.assert_array_equal(chosen.labels_, ours.labels_)


@pytest.mark.parametrize("n_clusters", [4, "auto"])
def test_partial_fit_recovers_from_sorted_rows(n_clusters):
    model = OnlineKMeans(n_clusters)
    for part in np.array_split(BLOBS[BLOB_OF.argsort()], 12):
        model.partial_fit(part)
    assert -model.score(BLOBS) <= 1.03 * KMeans(4, random_state=0).fit(BLOBS).inertia_
    np.testing.assert_array_equal(model.labels_, model.transform(part).argmin(axis=1))
    assert model.inertia_ == pytest.approx(-model.score(part))


@pytest.mark.parametrize("metric", ["cosine", "correlation", "kl", "haversine"])
def test_transform_agrees_with_predict_in_every_metric(metric):
    X = np.random.default_rng(0).uniform(0.1, 1.5, (300, 2 if metric == "haversine" else 5))
    model = OnlineKMeans(5, metric=metric).fit(X)
    distances = model.transform(X)
    np.testing.assert_array_equal(distances.argmin(axis=1), model.labels_)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum())
    np.testing.assert_array_equal(model.predict(model.cluster_centers_), range(5))


def assert_same_clustering(ours, theirs):
    cores = theirs.core_sample_indices_
    assert 0 < len(cores) < len(theirs.labels_)
    np.testing.assert_array_equal(ours.core_sample_indices_, cores)
    np.testing.assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    np.testing.assert_array_equal(ours.labels_ == -1, theirs.labels_ == -1)
    np.testing.assert_allclose(ours.components_, theirs.components_)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"metric": "l1", "n_jobs": 1},
        {"metric": "minkowski", "p": 1},
        {"metric": "chebyshev", "algorithm": "kd_tree", "leaf_size": 10},
        {"metric": "haversine", "algorithm": "ball_tree"},
        {"metric": "cosine", "eps": 1e-4},
    ],
    ids=str,
)
def test_fit_equals_dbscan(arguments):
    X, arguments = MOONS / 2, {"eps": 0.03} | arguments
    assert_same_clustering(IncrementalDBSCAN(**arguments).fit(X), DBSCAN(**arguments).fit(X))


def test_weights_count_as_copies():
    weights = np.random.default_rng(0).choice([1, 1, 2, 10**9], len(MOONS))
    ours, theirs = (
        make(0.04).fit(MOONS, sample_weight=weights) for make in (IncrementalDBSCAN, DBSCAN)
    )
    assert_same_clustering(ours, theirs)


@pytest.mark.parametrize("window", [None, 250])
def test_partial_fit_equals_dbscan_on_the_stored_rows(window):
    model = IncrementalDBSCAN(0.09, window=window)
    for end in range(200, 601, 200):
        stored = MOONS[:end][-(window or end) :]
        assert_same_clustering(model.partial_fit(MOONS[end - 200 : end]), DBSCAN(0.09).fit(stored))
        np.testing.assert_array_equal(model.predict(stored), model.labels_)


def test_fit_labels_the_rows_that_left_the_window():
    labels = IncrementalDBSCAN(0.25, window=300).fit_predict(MOONS)
    assert adjusted_rand_score(labels, MOON_OF) > 0.98


def test_pipeline_with_named_columns():
    frame = pd.DataFrame(BLOBS, columns=["a", "b"])
    features = make_pipeline(StandardScaler(), OnlineKMeans(4)).set_output(transform="pandas")
    assert list(features.fit_transform(frame)) == [f"onlinekmeans{i}" for i in range(4)]
    classifier = make_pipeline(features, LogisticRegression()).fit(frame, BLOB_OF)
    assert classifier.score(frame, BLOB_OF) > 0.99
    moons = make_pipeline(StandardScaler(), IncrementalDBSCAN(0.3)).fit_predict(MOONS)
    assert adjusted_rand_score(moons, MOON_OF) > 0.98


@pytest.mark.parametrize(
    ("estimator", "change"),
    [(OnlineKMeans(2), {"n_clusters": 3}), (IncrementalDBSCAN(1), {"eps": 2})],
)
def test_a_new_setting_takes_effect_at_fit_and_is_refused_in_mid_stream(estimator, change):
    rows = np.arange(20.0).reshape(10, 2)
    estimator.partial_fit(rows).set_params(alert_rate=0.1)
    assert estimator.partial_fit(rows).model_.alert_rate == 0.1
    with pytest.raises(ValueError, match=f"{next(iter(change))} has changed"):
        estimator.set_params(**change).partial_fit(rows)
    assert estimator.fit(rows).partial_fit(rows).model_.settings().items() >= change.items()


def test_a_frames_names_tell_latitude_from_longitude():
    places = pd.DataFrame(np.radians([[110, 60], [110.02, 60]]), columns=["lon", "lat"])
    dbscan = IncrementalDBSCAN(1.5 / 6371, 2, metric="haversine").fit(places)
    assert dbscan.labels_.tolist() == [0, 0]
    assert dbscan.components_ == pytest.approx(places.to_numpy())
    kmeans = OnlineKMeans(1, metric="haversine").fit(places)
    assert kmeans.cluster_centers_[0] == pytest.approx(places.mean().to_numpy())


def test_grid_search_finds_the_right_settings():
    def best(estimator, grid, *data, scoring="adjusted_rand_score"):
        search = GridSearchCV(estimator, grid, scoring=scoring, cv=3, error_score="raise")
        return search.fit(*data).best_params_

    assert best(OnlineKMeans(), {"n_clusters": [2, 4, 9]}, BLOBS, BLOB_OF) == {"n_clusters": 4}
    assert best(OnlineKMeans(), {"n_clusters": [2, 3]}, BLOBS, scoring=None) == {"n_clusters": 3}
    assert best(IncrementalDBSCAN(), {"eps": [0.02, 0.2, 2]}, MOONS, MOON_OF) == {"eps": 0.2}


def test_hdbscan_has_scikit_learns_labels_after_each_part():
    model = IncrementalHDBSCAN(15, 2, metric="cityblock", window=400, borders=False)
    for end in (200, 400, 590):
        stored = MOONS[max(end - 400, 0) : end]
        labels = model.partial_fit(MOONS[(end - 1) // 200 * 200 : end]).labels_
        expected = HDBSCAN(15, 2, metric="cityblock", copy=True).fit_predict(stored)
        assert adjusted_rand_score(labels, expected) == 1
        assert set(labels) - {-1} == set(range(expected.max() + 1))
        assert (model.predict(stored) == labels).mean() > 0.95


def test_hdbscan_labels_rows_that_have_left_the_window():
    assert adjusted_rand_score(BLOB_OF, IncrementalHDBSCAN(window=300).fit_predict(BLOBS)) > 0.98


@pytest.mark.parametrize("make", [OnlineKMeans, IncrementalDBSCAN, IncrementalHDBSCAN])
def test_sparse_input_is_made_dense_up_to_a_limit(make):
    np.testing.assert_array_equal(
        make().fit_predict(sparse.csr_array(BLOBS)), make().fit_predict(BLOBS)
    )
    with pytest.raises(ValueError, match="TruncatedSVD"):
        make().fit(sparse.csr_array((100_000, 50_000)))


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (IncrementalDBSCAN(metric="haversine"), {}, "radians"),
        (IncrementalDBSCAN(metric="precomputed"), {}, "metric must be one of"),
        (IncrementalDBSCAN(metric="minkowski", p=3), {}, "1, 2 or infinity"),
        (IncrementalDBSCAN(metric_params={"w": [1, 2]}), {}, "only give p"),
        (IncrementalDBSCAN(), {"sample_weight": 0.5}, "whole numbers"),
        (OnlineKMeans(metric="kl"), {}, f"row {(BLOBS < 0).any(axis=1).argmax()}: a negative"),
    ],
)
def test_what_cannot_be_done_is_refused(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(BLOBS, **options)
    with pytest.raises(NotFittedError):
        estimator.predict(BLOBS)
