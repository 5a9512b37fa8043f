"""Small geometries with known answers, and bad input."""

import itertools
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from naive_dbscan import NaiveDBSCAN
from scipy.signal import lfilter
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from stream_cluster import IncrementalDBSCAN, load, snapshot, suggest_eps
from stream_cluster.models.dbscan.eps import k_distances


def line(*values):
    return np.array(values, float)[:, None]


def on_line(eps, min_samples, *values):
    model = IncrementalDBSCAN(eps, min_samples)
    model.insert(line(*values))
    return model


def labels(model):
    return model.points().labels.tolist()


def kinds(changes):
    return [change.kind for change in changes]


def test_a_square_stays_one_cluster_without_a_corner():
    model = IncrementalDBSCAN(1.2, 2)
    model.insert([(0, 0), (0, 1), (1, 0), (1, 1)])
    assert model.delete([0]) == []
    assert labels(model) == [0, 0, 0]


def test_the_third_point_makes_a_cluster():
    model = on_line(1, 3, 0, 1)
    assert labels(model) == [-1, -1]
    assert model.update_one([2]).label == 0
    assert labels(model) == [0, 0, 0]


def test_a_bystander_keeps_its_id_through_a_merge_a_split_and_a_restore(tmp_path):
    model = IncrementalDBSCAN(1, 3)
    assert kinds(model.update(line(0, 1, 2, 4, 5, 6, 50, 51, 52)).changes) == ["born"] * 3
    assert model.update(line(3)).changes == [("merged", 0, (1,), 9)]
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.delete([9]) == [("split", 0, (3,), 9)]
    assert labels(model) == [0, 0, 0, 3, 3, 3, 2, 2, 2]


@pytest.mark.parametrize("large_first", [True, False])
def test_the_larger_cluster_keeps_its_id_in_a_merge(large_first):
    large, small = range(100), (101, 102, 103)
    model = on_line(1, 3, *((*large, *small) if large_first else (*small, *large)))
    expected = model.predict(line(50))[0]
    model.insert(line(100))
    assert set(labels(model)) == {expected}


def test_a_border_point_does_not_join_two_clusters():
    values = np.array([0, 0.2, 0.4, 1, 2, 3, 3.6, 3.8, 4])
    random = np.random.default_rng(0)
    for _ in range(100):
        points = on_line(1, 4, *random.permutation(values)).points()
        assert len(set(points.labels)) == 2
        assert points.X[~points.is_core].tolist() == [[2]]
        assert -1 not in points.labels


def test_a_point_beside_a_core_point_is_a_border_point():
    model = on_line(1, 3, 0, 0.1, 0.2)
    verdict = model.update_one([1.15])
    assert (verdict.label, model.points().is_core[verdict.id]) == (0, False)


def test_one_insertion_can_give_birth_twice():
    model = on_line(1, 4, -1.6, -1.5, -1, 1, 1.5, 1.6)
    assert model.update(line(0)).changes == [("born", 0, (), 6), ("born", 1, (), 6)]


def test_a_border_point_moves_to_its_other_core_point():
    model = on_line(1, 4, 0, 0.2, 0.4, 1.1, 2, 3, 3.6, 3.8, 4)
    assert model.labels([4]) == model.labels([3])
    model.delete([0, 1])
    assert model.labels([4]) == model.labels([5]) != -1


def test_one_deletion_can_split_two_clusters():
    def dumbbell(x):
        ends = [(x, side * y) for side in (-1, 1) for y in (1, 1.5, 1.6, 1.7)]
        return [(x, 0), *ends]

    model = IncrementalDBSCAN(1, 4)
    model.insert([(0, 0), *dumbbell(-1), *dumbbell(1)])
    assert kinds(model.delete([0])) == ["split", "split"]
    assert len(model.report().clusters) == 4


def test_a_point_can_be_core_then_not_then_core_again():
    model = on_line(1, 3, 0, 1, 2)
    assert model.points().is_core.tolist() == [False, True, False]
    model.delete([2])
    assert labels(model) == [-1, -1]
    model.insert(line(2))
    assert model.points().is_core.tolist() == [False, True, False]
    assert labels(model) == [1, 1, 1]


def test_predict_changes_nothing():
    model = on_line(1, 3, 0, 1, 2)
    before = snapshot.dumps(model.to_state())
    assert model.predict(line(1.5, 9)).tolist() == [0, -1]
    assert snapshot.dumps(model.to_state()) == before


def test_a_large_offset_changes_nothing():
    assert labels(on_line(2, 1, *(np.array([0, 1, 7]) + 1.7e9))) == [0, 0, 1]


def test_copies_have_their_own_ids():
    model = on_line(1, 1, 5, 5)
    model.delete([0])
    assert model.points().ids.tolist() == [1]
    assert model.stored([0, 1, 2]).tolist() == [False, True, False]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("spread", [0.0, 0.7])
def test_200_000_mutual_neighbours_are_one_cluster(spread):
    model = IncrementalDBSCAN(1, 5)
    model.update(np.random.default_rng(0).uniform(0, spread, (200_000, 2)))
    model.delete(range(100_000))
    assert [cluster.size for cluster in model.report().clusters] == [100_000]


def test_cosine():
    model = IncrementalDBSCAN(0.05, 2, metric="cosine")
    model.insert([(1, 0), (5, 0), (0, 1)])
    with pytest.raises(ValueError, match="row 0: a zero vector"):
        model.insert([(0, 0)])
    assert labels(model) == [0, 0, -1]
    assert model.points().X.tolist() == [[1, 0], [5, 0], [0, 1]]


def test_haversine_reaches_across_the_date_line():
    model = IncrementalDBSCAN(50, 2, metric="haversine")
    model.insert([(0, 179.9), (0, -179.9)])
    with pytest.raises(ValueError, match="latitude"):
        model.insert([(95, 0)])
    (cluster,) = model.report().clusters
    assert np.abs(cluster.center) == pytest.approx([0, 180])
    assert cluster.radius == pytest.approx(11.12, abs=0.01)


def test_huge_coordinates_are_refused_or_noise():
    model = on_line(1, 3, 0, 1, 2, 1e100, -1e100)
    with pytest.raises(ValueError, match="beyond"):
        model.insert(line(1e300))
    assert labels(model) == [0, 0, 0, -1, -1]


@pytest.mark.parametrize("ids", [[0, 7], [0, 0], [-1], [0.5]])
def test_deleting_an_unknown_id_changes_nothing(ids):
    model = on_line(1, 3, 0, 1, 2)
    with pytest.raises(KeyError):
        model.delete(ids)
    assert labels(model) == [0, 0, 0]


@pytest.mark.parametrize(
    "settings",
    [{"eps": 0}, {"eps": -1}, {"eps": np.nan}, {"min_samples": 0}, {"window": 0}, {"metric": "kl"}],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        IncrementalDBSCAN(**settings)


def test_a_time_window_keeps_stragglers_and_counts_late_events():
    model = IncrementalDBSCAN(1, 2, window=timedelta(minutes=1))
    start = datetime(2024, 1, 1, tzinfo=UTC)
    times = [start + timedelta(seconds=s) for s in (100, 101, 50, 10, 115)]
    verdicts = model.update(line(0, 0, 0, 0, 0), times=times)
    assert verdicts.labels.tolist() == [-1, 0, 0, 0, 0]
    assert model.points().ids.tolist() == [0, 1, 4]
    assert (model.report().late, model.report().events) == (1, 5)
    with pytest.raises(ValueError, match="time"):
        model.update(line(0))


def test_one_jump_in_time_can_end_thousands_of_clusters():
    model = IncrementalDBSCAN(1, 1, window="1h")
    model.update(line(*range(0, 60_000, 3)), times=np.zeros(20_000))
    assert kinds(model.update(line(0), times=[1e6]).changes) == ["died"] * 20_000 + ["born"]


def test_a_replaced_point_goes_before_its_successor_is_judged():
    model = on_line(1, 2, 0, 5)
    assert model.update(line(0.5, 5.5), replaces=[0, -1]).labels.tolist() == [-1, 0]
    assert model.points().ids.tolist() == [1, 2, 3]


def test_things_that_report_again_are_born_once():
    model = IncrementalDBSCAN(1, 3)
    verdicts = model.update(np.zeros((9, 2)), replaces=[-1, -1, -1, *range(6)])
    assert verdicts.changes == [("born", 0, (), 2)]
    assert verdicts.labels.tolist() == [-1, -1] + [0] * 7


@pytest.mark.parametrize(
    ("values", "mover", "to", "changes", "after"),
    [
        ((0, 1, 2), 1, 1.0, [], [0, 0, 0]),  # the only core point
        ((0, 1, 2), 2, -1, [], [0, 0, 0]),  # another point is the core point now
        ((0, 1, 2, 3, 4, 5, 6), 3, 3.0, [], [0] * 7),  # a bridge
        ((0, 1, 2, 3, 4, 5, 6), 3, 50, [("split", 0, (1,))], [0, 0, 0, 1, 1, 1, -1]),
        ((0, 1, 2, 50, 51), 1, 52, [("died", 0, ()), ("born", 1, ())], [-1, -1, 1, 1, 1]),
        ((0, 1, 2, 3, 5, 6, 7), 0, 4, [("merged", 0, (1,))], [0] * 7),
    ],
)
def test_a_move_is_one_net_step(values, mover, to, changes, after):
    model = on_line(1, 3, *values)
    assert [change[:3] for change in model.update(line(to), replaces=[mover]).changes] == changes
    assert labels(model) == after


@pytest.mark.parametrize("learnt", [299, 400])
def test_a_model_in_warm_up_still_judges(learnt):
    model = IncrementalDBSCAN(0.2)
    model.update(np.random.default_rng(0).uniform(4, 6, (learnt, 1)))
    before = snapshot.dumps(model.to_state())
    assert model.judge(line(5, 41, 4.5)).anomalies.tolist() == [False, True, False]
    assert snapshot.dumps(model.to_state()) == before


def test_with_no_cluster_nothing_is_expected():
    model = IncrementalDBSCAN(1e-6, 5)
    model.update(np.random.default_rng(0).normal(size=(1000, 2)))
    (why,) = model.update([[50, 50]]).explanations
    assert why.cluster == -1 and np.isnan(why.expected).all()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_report_adds_up_the_stored_points(metric):
    model = IncrementalDBSCAN(0.3, 6, metric=metric, window=500)
    model.update(np.random.default_rng(1).normal(size=(900, 2)) + 1e6)
    report, points = model.report(), model.points()
    assert report.noise == (points.labels == -1).sum() > 0
    assert [c.id for c in report.clusters] == sorted(set(points.labels) - {-1})
    for cluster in report.clusters:
        X = points.X[points.labels == cluster.id]
        errors = np.linalg.norm(X - X.mean(0), ord=2 if metric == "euclidean" else 1, axis=1)
        assert cluster.size == len(X)
        assert cluster.center == pytest.approx(X.mean(0), abs=1e-6)
        assert cluster.sse == pytest.approx((errors**2).sum(), rel=1e-6)


@pytest.mark.parametrize(("dimensions", "eps"), [(2, 0.8), (12, 4.0)])
def test_noise_scores_its_k_distance(dimensions, eps):
    random = np.random.default_rng(2)
    X = random.normal(size=(1500, dimensions)) * random.choice([0.02, 1], (1500, 1))
    model, twin = IncrementalDBSCAN(eps, 5), NaiveDBSCAN(eps, 5)
    model.update(X)
    twin.rows = dict(enumerate(X))
    far = random.normal(size=(20, dimensions)) + 10
    assert model.anomaly_scores(far) == pytest.approx([twin.k_distance(x) / eps for x in far])


def test_the_suggested_eps_finds_shapes_among_noise():
    random = np.random.default_rng(0)
    X, y = make_moons(3000, noise=0.05, random_state=0)
    X, y = np.vstack([X, random.uniform(-2, 3, (300, 2))]), np.append(y, [-1] * 300)
    found = DBSCAN(suggest_eps(X, 10), min_samples=10).fit_predict(X)
    assert adjusted_rand_score(y, found) > 0.9


def ari_with_lone_noise(y, labels):
    return adjusted_rand_score(y, np.where(labels < 0, -1 - np.arange(len(y)), labels))


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("rows", "spread", "metric"), [(1500, 4.6, "cosine"), (4500, 3.6, "euclidean")]
)
def test_the_suggested_eps_keeps_touching_groups_apart_in_many_dimensions(rows, spread, metric):
    X, y = make_blobs(rows, 16, centers=rows // 100, cluster_std=spread, random_state=1)
    tried = np.quantile(k_distances(X, 5, metric), [0.2, 0.35, 0.5, 0.65, 0.9])
    found = [
        ari_with_lone_noise(y, DBSCAN(eps, metric=metric, algorithm="brute").fit_predict(X))
        for eps in (suggest_eps(X, 5, metric), *tried)
    ]
    assert found[0] > 0.75 * max(found) and found[-1] < 0.25 * max(found)


@pytest.mark.parametrize("dimensions", [2, 3, 20])
def test_the_suggested_eps_leaves_one_cloud_in_long_rows_whole(dimensions):
    random = np.random.default_rng(0)
    X = random.uniform(size=(1000, dimensions)) @ random.normal(size=(dimensions, 20))
    assert (k_distances(X) <= suggest_eps(X)).mean() > 0.8


@pytest.mark.parametrize(("rows", "min_samples"), [(210, 5), (30_000, 5), (5000, 200)])
def test_the_suggested_eps_finds_separate_balls(rows, min_samples):
    random = np.random.default_rng(0)
    y = np.arange(rows) % 7
    X = np.vstack([np.zeros(3), 10 * np.eye(3), -10 * np.eye(3)])[y]
    X += random.uniform(-1, 1, X.shape) * np.where(y == 0, 0.1, 1)[:, None]
    model = IncrementalDBSCAN(suggest_eps(X, min_samples), min_samples)
    model.insert(X)
    assert ari_with_lone_noise(y, model.points().labels) > 0.98


def test_the_suggested_eps_leaves_the_country_between_unequal_cities_as_noise():
    random = np.random.default_rng(0)
    sizes = [2500, 600, 300, 200, 100, 100]
    cities = [random.normal([38 + i, i % 2], 0.02, (size, 2)) for i, size in enumerate(sizes)]
    X = np.vstack([*cities, random.uniform([37, -3], [44, 4], (1200, 2))])
    model = IncrementalDBSCAN(suggest_eps(X, 5, "haversine"), metric="haversine")
    model.insert(X)
    is_noise = model.points().labels < 0
    assert is_noise[:-1200].mean() < 0.02 and is_noise[-1200:].mean() > 0.9


def test_the_suggested_eps_follows_the_scale():
    X = np.random.default_rng(0).normal(size=(500, 3))
    for metric in ("euclidean", "manhattan", "chebyshev"):
        assert suggest_eps(1000 * X, 5, metric) == pytest.approx(1000 * suggest_eps(X, 5, metric))


@pytest.mark.parametrize("metric", ["cosine", "correlation", "haversine"])
def test_the_suggested_eps_is_in_the_metrics_units(metric):
    X = np.random.default_rng(0).normal(size=(1000, 2 if metric == "haversine" else 5))
    model = IncrementalDBSCAN(suggest_eps(X, 5, metric), 5, metric=metric)
    model.insert(X)
    assert 0.5 < model.points().is_core.mean() < 1


def test_the_suggested_eps_is_positive_on_repeated_values():
    for X in (
        np.ones((50, 2)),
        np.ones((50, 20)),
        np.eye(20)[[0] * 50 + [1, 2]],
        line(*itertools.chain([0] * 500, [4] * 500, [9])),
    ):
        assert suggest_eps(X) > 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_the_k_distances_of_long_rows_are_scikit_learns(metric):
    X = np.random.default_rng(0).normal(3, 1, (300, 21))
    expected = NearestNeighbors(n_neighbors=4, metric=metric).fit(X).kneighbors()[0][:, -1]
    assert k_distances(X, 5, metric) == pytest.approx(np.sort(expected))


@pytest.mark.slow
def test_the_suggested_eps_keeps_groups_of_exact_repeats_apart():
    """As in a log: a few common lines, and rare ones that share some of their words."""
    random = np.random.default_rng(0)
    templates = (random.random((120, 60)) < 0.12) + np.eye(120, 60)
    kinds = random.zipf(1.5, 2000) % 120
    X = templates[kinds] + 0.5 * (random.random((2000, 60)) < 0.002)
    labels = DBSCAN(suggest_eps(X, 5, "cosine"), metric="cosine").fit_predict(X)
    assert adjusted_rand_score(kinds, labels) > 0.9


def test_the_suggested_eps_does_not_cut_a_count_into_stripes():
    random = np.random.default_rng(0)
    groups = random.integers(3, size=6000)
    X = random.normal(size=(6000, 2)) * [3, 1] + 40 * groups[:, None]
    X[:, 0] = X[:, 0].round()
    assert adjusted_rand_score(groups, DBSCAN(suggest_eps(X)).fit_predict(X)) > 0.99


def test_the_suggested_eps_does_not_shatter_slowly_wandering_readings():
    """They linger here and there, and HDBSCAN takes a few of those spots for the clusters."""
    for seed in range(3):
        X = lfilter([1], [1, -0.97], np.random.default_rng(seed).normal(size=(2000, 4)), axis=0)
        assert (DBSCAN(suggest_eps(X)).fit_predict(X) == 0).mean() > 0.9


@pytest.mark.parametrize("kind", ["sent again", "mostly rounded", "only sites"])
def test_the_suggested_eps_tells_chance_copies_from_clusters(kind):
    random = np.random.default_rng(0)
    groups = random.integers(3, size=1200)
    X = random.normal(size=(1200, 2)) + 12 * groups[:, None]
    if kind == "sent again":
        again = random.integers(600, size=1200)
        X, groups = X[again], groups[again]
    elif kind == "mostly rounded":
        X[:800] = (2 * X[:800]).round() / 2
    else:
        groups = random.integers(60, size=1200)
        X = random.uniform(size=(60, 4))[groups]
    assert ari_with_lone_noise(groups, DBSCAN(suggest_eps(X)).fit_predict(X)) > 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_float32_rows_are_stored_as_float32_until_one_needs_more(tmp_path, metric):
    X = np.random.default_rng(0).normal(size=(600, 128))
    X[:-1] = X[:-1].astype(np.float32)
    model, path = IncrementalDBSCAN(1.0, metric=metric), tmp_path / "model.zip"
    model.update(X[:-1].astype(np.float32))
    model.predict(X[-1:])
    model.save(path)
    assert snapshot.read(path)["model"]["learnt"]["points"]["row"].dtype == np.float32
    model = load(path)
    model.update_one(X[-1])
    assert (model.points().X == X).all()
