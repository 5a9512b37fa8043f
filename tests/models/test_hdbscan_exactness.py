"""HDBSCAN against its batch algorithm after random inserts, moves, deletes and expiries."""

import pickle

import numpy as np
import pytest
from naive_dbscan import distances
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from stream_cluster import IncrementalHDBSCAN
from stream_cluster.models.density.space import metric_distances
from stream_cluster.models.hdbscan.spanning_tree import spanning_tree

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "correlation", "haversine"]


def stream(random, count, dimensions, kind="blobs"):
    """Five blobs of different widths, among noise."""
    centres, widths = random.uniform(-30, 30, (5, dimensions)), random.uniform(0.5, 2, (5, 1))
    blob = random.integers(5, size=count)
    if kind == "hundredfold":
        widths[:2] /= 100
    if kind == "changing":
        widths = np.where(np.arange(count)[:, None] < count // 2, 0.03, 3.0)
    X = centres[blob] + random.normal(size=(count, dimensions)) * (
        widths if kind == "changing" else widths[blob]
    )
    strays = random.random(count) < 0.05
    X[strays] = random.uniform(-30, 30, (strays.sum(), dimensions))
    if kind == "duplicates":
        X = X[np.where(random.random(count) < 0.5, random.integers(12, size=count), range(count))]
    return X.round() if kind == "grid" else X


def churn(model, X, random, timed=False):
    """Feed all of `X` in ragged batches, with moves and deletions. Yields after each."""
    start = 0
    while start < len(X):
        rows = X[start : start + random.integers(1, len(X) // 4)]
        times = start + np.arange(len(rows)) - random.exponential(40, len(rows)) if timed else None
        moves = np.where(
            random.random(len(rows)) < 0.1, random.integers(start + 1, size=len(rows)), -1
        )
        model.update(rows, times=times, replaces=moves)
        stored = np.flatnonzero(model.stored(np.arange(model.next_id)))
        model.delete(random.choice(stored, random.integers(len(stored) // 8 + 1), replace=False))
        start += len(rows)
        yield


def mutual_reachability(X, min_samples, metric):
    apart = distances(X, X, metric)
    np.fill_diagonal(apart, 0)
    core = np.sort(apart, axis=1)[:, min_samples - 1]
    return np.maximum(apart, np.maximum.outer(core, core))


def edge_lengths(model):
    slots = model._present().slots
    return metric_distances(model._metric, spanning_tree(model._store, slots).lengths)


def check_tree(model):
    X = model.points().X
    if len(X) >= model.min_samples:
        reach = mutual_reachability(X, model.min_samples, model.metric)
        expected = np.sort(minimum_spanning_tree(reach + 1).data) - 1  # To SciPy, 0 is no edge.
        assert edge_lengths(model) == pytest.approx(expected, rel=1e-7, abs=1e-7)


def same_partition(a, b):
    return np.array_equal(a < 0, b < 0) and adjusted_rand_score(a, b) == 1


def by_the_paper(X, min_cluster_size, min_samples):
    """Campello's algorithm, which cuts edges of equal length together. No split: None."""
    reach = mutual_reachability(X, min_samples, "euclidean")
    tree = minimum_spanning_tree(reach + 1).tocoo()
    a, b, lengths = tree.row, tree.col, reach[tree.row, tree.col]

    def clusters_in(members, born, is_root=False):
        stability, alive = 0.0, members
        for level in np.unique(lengths[np.isin(a, members) & np.isin(b, members)])[::-1]:
            graph = np.zeros(reach.shape, bool)
            graph[a[lengths < level], b[lengths < level]] = True
            part_of = connected_components(graph, directed=False)[1][alive]
            parts = [alive[part_of == part] for part in np.unique(part_of)]
            parts = [part for part in parts if len(part) >= min_cluster_size]
            density = 1 / level if level else 1e200
            stability += (density - born) * (len(alive) - (len(parts) == 1 and len(parts[0])))
            if len(parts) > 1:
                below = [clusters_in(part, density) for part in parts]
                if is_root or sum(one for one, _ in below) > stability:
                    return sum(one for one, _ in below), [c for _, found in below for c in found]
            if len(parts) != 1:
                break
            alive = parts[0]
        return stability, [] if is_root else [members]

    labels = np.full(len(X), -1)
    for label, members in enumerate(clusters_in(np.arange(len(X)), 0.0, True)[1]):
        labels[members] = label
    return labels if labels.max() >= 0 else None


@pytest.mark.quick_cases(7)
@pytest.mark.parametrize("kind", ["blobs", "duplicates", "grid", "hundredfold", "changing"])
@pytest.mark.parametrize(("dimensions", "window"), [(1, 300), (2, "300s"), (8, None), (20, 300)])
def test_the_spanning_tree_is_minimal(kind, dimensions, window):
    random = np.random.default_rng([dimensions, len(kind)])
    model = IncrementalHDBSCAN(10, int(random.choice([1, 2, 5, 20])), window=window)
    for _ in churn(model, stream(random, 700, dimensions, kind), random, window == "300s"):
        check_tree(model)


@pytest.mark.quick_cases(6)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dimensions", [4, 13])
def test_every_metric_gives_scikit_learns_clusters_where_no_edges_tie(metric, dimensions):
    """With min_samples 2, mutual reachability is the distance itself."""
    random = np.random.default_rng(dimensions)
    X = stream(random, 800, 2 if metric == "haversine" else dimensions)
    model = IncrementalHDBSCAN(12, 2, metric=metric, window=400, borders=False)
    model.update(X[:200])
    for _ in churn(model, X[200:], random):
        check_tree(model)
        points = model.points()
        apart = distances(points.X, points.X, metric)
        np.fill_diagonal(apart, 0)
        batch = HDBSCAN(12, 2, metric="precomputed", copy=True).fit_predict((apart + apart.T) / 2)
        assert same_partition(points.labels, batch)


@pytest.mark.parametrize("kind", ["blobs", "hundredfold", "changing"])
def test_only_points_at_ties_differ_from_scikit_learn(kind):
    random = np.random.default_rng(len(kind))
    model, X = IncrementalHDBSCAN(25, 5, window=900, borders=False), stream(random, 2000, 2, kind)
    model.update(X[:500])
    for _ in churn(model, X[500:], random):
        points = model.points()
        batch = HDBSCAN(25, 5, copy=True).fit(points.X)
        assert edge_lengths(model).sum() == pytest.approx(
            batch._single_linkage_tree_["value"].sum()
        )
        in_ours = points.labels >= 0  # A point that ties with a split is on neither side of it.
        assert same_partition(points.labels[in_ours], batch.labels_[in_ours])
        assert (batch.labels_[~in_ours] >= 0).sum() <= 4 * batch.labels_.max()


@pytest.mark.parametrize("kind", ["blobs", "duplicates", "grid"])
def test_ties_are_settled_as_in_the_paper(kind):
    random = np.random.default_rng(len(kind))
    model, compared = IncrementalHDBSCAN(6, 4, window=120, borders=False), 0
    for _ in churn(model, stream(random, 300, 2, kind), random):
        points = model.points()
        if len(points.X) > 6 and (expected := by_the_paper(points.X, 6, 4)) is not None:
            assert same_partition(points.labels, expected)
            compared += 1
    assert compared > 3


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("metric", "kind"), [("cosine", "blobs"), ("euclidean", "duplicates")])
def test_the_tree_is_minimal_where_matrix_products_find_the_neighbours(metric, kind):
    random = np.random.default_rng(0)
    X = (stream(random, 2200, 50, kind) + 100).astype(np.float32)
    model = IncrementalHDBSCAN(metric=metric, window=1500)
    model.update(X[:2000])
    model.update(X[2000:] + np.float64(1e-9))  # which float32 cannot hold
    check_tree(model)
    check_tree(pickle.loads(pickle.dumps(model)))


def everything(model, verdicts):
    columns = "labels", "scores", "anomalies", "thresholds"
    return {
        **{name: np.concatenate([getattr(one, name) for one in verdicts]) for name in columns},
        "changes": [change for one in verdicts for change in one.changes],
        "explanations": [why[:2] for one in verdicts for why in one.explanations],
        "points": model.points(),
        "report": model.report().to_dict(),
        "hierarchy": model.hierarchy(),
        "state": model.to_state(),
    }


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("kind", "dimensions", "size", "window"),
    [
        ("blobs", 2, "auto", 500),
        ("grid", 2, "auto", "500s"),
        ("grid", 3, 8, 500),
        ("duplicates", 8, 15, 500),
        ("changing", 12, "auto", None),
        ("duplicates", 50, "auto", 1300),
    ],
)
def test_batches_questions_and_restarts_change_nothing(kind, dimensions, size, window):
    random = np.random.default_rng(1)
    X, times = (
        stream(random, 1800, dimensions, kind),
        np.arange(1800) - random.exponential(150, 1800),
    )
    moves = np.where(random.random(1800) < 0.2, np.arange(1800) - 30, -1)
    whole = IncrementalHDBSCAN(size, window=window, alert_rate=0.05)
    cut, verdicts = whole.clone(), []
    expected = everything(whole, [whole.update(X, times=times, replaces=moves)])
    for part in np.split(np.arange(1800), np.unique(random.integers(1, 1800, 25))):
        verdicts.append(cut.update(X[part], times=times[part], replaces=moves[part]))
        if random.random() < 0.5:
            cut.report(), cut.predict(X[:40])
        if random.random() < 0.3:
            cut = IncrementalHDBSCAN.from_state(cut.to_state())
    assert expected["anomalies"].any() and expected["changes"]
    np.testing.assert_equal(everything(cut, verdicts), expected)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("kind", ["blobs", "grid", "duplicates"])
def test_the_clusters_of_a_given_size_depend_only_on_the_stored_points(kind):
    random = np.random.default_rng(2)
    model = IncrementalHDBSCAN(15, window=600)
    for _ in churn(model, stream(random, 1500, 2, kind), random):
        fresh = IncrementalHDBSCAN(15)
        fresh.insert(model.points().X)
        assert same_partition(fresh.points().labels, model.points().labels)


@pytest.mark.parametrize("kind", ["blobs", "grid", "duplicates"])
def test_the_automatic_clusters_of_a_table_do_not_depend_on_its_order(kind):
    X = stream(np.random.default_rng(2), 1500, 2, kind)
    order = X[:, 0].argsort()
    shuffled, in_order = IncrementalHDBSCAN(), IncrementalHDBSCAN()
    shuffled.insert(X)
    in_order.insert(X[order])
    assert same_partition(shuffled.points().labels[order], in_order.points().labels)
