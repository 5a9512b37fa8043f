"""Random histories of a model, compared after each step with its naive twin."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from naive_dbscan import NaiveDBSCAN, distances
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import DBSCAN

from stream_cluster import IncrementalDBSCAN
from stream_cluster.models.dbscan import shortlists


def lattice(dimensions, size):
    return lambda random: random.integers(0, size, dimensions).astype(float)


def cloud(dimensions, scale=1.0, offset=0.0):
    return lambda random: random.normal(size=dimensions) * scale + offset


def clumps(dimensions):
    """Two crowded spots about eps = 1 apart, with a few strays that link and unlink them."""

    def draw(random):
        x = random.uniform(0, 0.3 / dimensions**0.5, dimensions)
        x[0] += random.uniform(-1.5, 3) if random.random() < 0.04 else random.choice([0, 1.27])
        return x

    return draw


def singles(draw):
    return lambda random: draw(random).astype(np.float32).astype(float)


def near_ties(dimensions, offset, nudge):
    """A slanted lattice of step eps = 1. Nudges that float32 cannot see decide each link."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(dimensions, 2)))[0]

    def draw(random):
        place = random.integers(0, 8, 2) + nudge * random.normal(size=2)
        return axes @ place + offset * random.integers(1, 3)

    return draw


WORLDS = {
    "line of ties": ("euclidean", 1, 3, lattice(1, 30)),
    "plane of ties": ("euclidean", 1, 4, lattice(2, 8)),
    "singles": ("euclidean", 1, 1, lattice(2, 12)),
    "pairs": ("manhattan", 2, 2, lattice(3, 8)),
    "king's moves": ("chebyshev", 1, 5, lattice(2, 10)),
    "long rows of ties": ("euclidean", 1.5, 3, lattice(10, 2)),
    "long manhattan": ("manhattan", 2, 3, lattice(10, 2)),
    "long chebyshev": ("chebyshev", 1.4, 3, cloud(12)),
    "plane": ("euclidean", 0.4, 4, cloud(2)),
    "six dimensions": ("euclidean", 1.5, 3, cloud(6)),
    "cosine": ("cosine", 0.04, 3, cloud(3)),
    "long cosine": ("cosine", 0.55, 3, cloud(20)),
    "correlation": ("correlation", 0.15, 3, cloud(5)),
    "long correlation": ("correlation", 0.5, 3, cloud(11, 1.0, 7.0)),
    "haversine": ("haversine", 40, 3, cloud(2, 1.0, np.array([50, 180]))),
    "float32 embeddings": ("cosine", 0.86, 3, singles(cloud(150))),
    "float32 correlation": ("correlation", 0.5, 3, singles(cloud(16, 1.0, 7.0))),
    "near ties": ("euclidean", 1, 3, near_ties(80, 0.0, 1e-8)),
    "near ties far away": ("euclidean", 1, 3, near_ties(80, 1e6, 1e-7)),
    "crowds": ("euclidean", 1, 3, clumps(2)),
    "long crowds": ("euclidean", 1, 4, clumps(9)),
}


class History:
    def __init__(self, world, window, seed):
        self.metric, eps, min_samples, self.draw = WORLDS[world]
        self.random = np.random.default_rng(seed)
        self.size = 220 if "crowds" in world else 70
        self.window = window
        span = {"none": None, "count": self.size, "time": f"{self.size}s"}[window]
        self.model = IncrementalDBSCAN(eps, min_samples, metric=self.metric, window=span)
        self.twin = NaiveDBSCAN(eps, min_samples, self.metric)
        self.times, self.clock, self.live = {}, -np.inf, set()

    def step(self):
        roll, stored = self.random.random(), list(self.twin.rows)
        if roll < 0.01:
            self.model = pickle.loads(pickle.dumps(self.model))
        elif stored and (roll < 0.12 or len(stored) > self.size):
            id_ = stored[self.random.integers(len(stored))]
            self.compare_changes(self.model.delete([id_]), self.twin.delete(id_, id_))
        elif stored and roll < 0.32:
            self.arrive(replacing=stored[self.random.integers(len(stored))])
        elif stored and roll < 0.335 and self.window == "time":
            self.redate(self.clock + self.random.integers(-20, 10))
        else:
            self.arrive()

    def redate(self, time):
        self.model._redate(time)
        self.times = {id_: min(time, old) for id_, old in self.times.items()}
        self.clock = self.times[self.model.next_id - 1] = time

    def arrive(self, replacing=-1):
        x, id_ = self.draw(self.random), self.model.next_id
        time = float(id_ - self.random.integers(1.1 * self.size) * (self.random.random() < 0.2))
        self.times[id_] = time if self.window == "time" else id_
        self.clock = max(self.clock, self.times[id_])
        horizon = -np.inf if self.window == "none" else self.clock - self.size
        expected = []
        for old in sorted(self.twin.rows, key=self.times.get):
            if self.times[old] <= horizon:
                expected += self.twin.delete(old, id_)
        if replacing in self.twin.rows and self.times[id_] > horizon:
            expected += self.twin.move(replacing, id_, x)
        elif replacing in self.twin.rows:
            expected += self.twin.delete(replacing, id_)
        elif self.times[id_] > horizon:
            expected += self.twin.insert(id_, x)
        verdicts = self.model.update([x], times=[time], replaces=[replacing])
        self.compare_changes(verdicts.changes, expected)
        assert verdicts.labels[0] == self.twin.predict([x])[0]

    def compare_changes(self, changes, expected):
        assert changes == expected
        for kind, cluster, others, _ in changes:
            self.live |= {"born": {cluster}, "split": set(others)}.get(kind, set())
            self.live -= {"died": {cluster}, "merged": set(others)}.get(kind, set())

    def compare_points(self):
        points = self.model.points()
        assert points.ids.tolist() == list(self.twin.rows)
        assert points.ids[points.is_core].tolist() == sorted(self.twin.cluster_of)
        assert points.labels.tolist() == self.twin.predict(points.X).tolist()
        assert self.live == set(points.labels) - {-1}
        probe = [self.draw(self.random)]
        assert self.model.predict(probe) == self.twin.predict(probe)

    def check_invariants(self):
        """The four invariants that `stream_cluster.models.dbscan.store` states."""
        store, points = self.model._store, self.model.points()
        slots = self.model._look_up(points.ids)
        awake = ~store.asleep[slots]
        near = distances(points.X, points.X, self.metric).round(11) <= self.twin.eps
        counts = store.points["count"][slots][awake]
        assert (counts == near[awake][:, awake].sum(1)).all()
        assert (points.is_core[awake] == (counts >= self.twin.min_samples)).all()
        assert points.is_core[near[~awake].any(0)].all()
        cores = awake & points.is_core
        assert connected_components(near[cores][:, cores])[0] == len(self.live)
        return (~awake).sum()


@pytest.mark.quick_cases(6)
@pytest.mark.parametrize(
    "window", ["time", *(pytest.param(w, marks=pytest.mark.slow) for w in ("none", "count"))]
)
@pytest.mark.parametrize("world", WORLDS)
def test_every_step_equals_batch_dbscan(world, window):
    history = History(world, window, seed=len(world) + len(window))
    sleepers = 0
    for step in range(3 * history.size):
        history.step()
        history.compare_points()
        if step % 10 == 9:
            sleepers += history.check_invariants()
    assert history.twin.next_label > 1
    assert sleepers or "crowds" not in world


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("world", ["line of ties", "plane of ties", "singles", "pairs", "crowds"])
def test_things_that_move_about_equal_the_twin_and_standing_still_changes_nothing(world):
    history = History(world, "none", seed=len(world))
    for _ in range(40):
        history.arrive()
    for _ in range(150):
        history.arrive(replacing=history.random.choice(list(history.twin.rows)))
        history.compare_points()
        model = history.model.clone(include_attributes=True)
        before = model.points()
        assert model.update(before.X, replaces=before.ids).changes == []
        assert model.points().labels.tolist() == before.labels.tolist()


def assert_equals_scikit_learn(model):
    points = model.points()
    settings = {"min_samples": model.min_samples, "metric": model.metric, "algorithm": "kd_tree"}
    batch = DBSCAN(model.eps, **settings).fit(points.X)
    assert points.is_core.nonzero()[0].tolist() == batch.core_sample_indices_.tolist()
    assert ((points.labels == -1) == (batch.labels_ == -1)).all()
    ours, theirs = points.labels[points.is_core], batch.labels_[points.is_core]
    assert len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("dimensions", "eps", "min_samples"),
    [(1, 0.05, 5), (2, 0.2, 10), (2, 1.0, 4), (5, 1.3, 25), (40, 7, 6)],
)
def test_a_wandering_window_equals_scikit_learn(dimensions, eps, min_samples):
    random = np.random.default_rng(dimensions)
    model = IncrementalDBSCAN(eps, min_samples, window=2500)
    centres = random.uniform(-4, 4, (4, dimensions))
    for _ in range(8):
        centres += random.normal(size=centres.shape)
        spreads = random.choice([0.05, 1.0], (1000, 1))
        model.update(
            centres[random.integers(4, size=1000)]
            + spreads * random.normal(size=(1000, dimensions))
        )
        model.delete(random.choice(model.points().ids, 100, replace=False))
        assert_equals_scikit_learn(model)


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize(
    ("offset", "dtype"), [(0, np.float32), (0, float), (1e3, np.float32), (1e7, float)]
)
@pytest.mark.parametrize(
    ("dimensions", "metric"), [(40, "euclidean"), (300, "euclidean"), (100, "manhattan")]
)
def test_long_rows_with_many_near_ties_equal_scikit_learn(dimensions, metric, offset, dtype):
    """Each row is a step of eps, give or take a ten-millionth, from an earlier one."""
    random, norm = np.random.default_rng(dimensions), 1 if metric == "manhattan" else 2
    X = random.normal(size=(1600, dimensions)) * np.linspace(1, 0.01, dimensions) ** 8
    X *= (1 + 1e-7 * random.normal(size=(1600, 1))) / np.linalg.norm(X, norm, 1, keepdims=True)
    X[:2] = [[offset], [-offset]]
    for row in range(2, len(X)):
        X[row] += X[random.integers(max(row - 200, 0), row)]
    model = IncrementalDBSCAN(1.0, 3, metric=metric, window=700)
    for part in np.split(X.astype(dtype), 4):
        model.update(part)
        assert_equals_scikit_learn(model)
        assert len(model.report().clusters) > 5


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("seed", range(6))
def test_crowds_that_only_sleepers_link_equal_scikit_learn(seed):
    random = np.random.default_rng(seed)
    model = IncrementalDBSCAN(1.0, 3, window=900)
    for _ in range(30):
        model.update(random.integers(3, size=(100, 2)) * 1.28 + random.uniform(0, 0.3, (100, 2)))
        assert_equals_scikit_learn(model)


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("dimensions", "metric", "eps", "digits"),
    [
        (1, "euclidean", 0.001, 9),
        (2, "euclidean", 0.05, 9),
        (2, "chebyshev", 0.03, 2),
        (3, "manhattan", 0.3, 9),
        (2, "haversine", 5, 9),
    ],
)
def test_a_long_window_gives_batches_the_verdicts_of_single_events(dimensions, metric, eps, digits):
    """Only batches in a long window are searched ahead."""
    random = np.random.default_rng(dimensions)
    X = random.normal(size=(26_000, dimensions)) * random.choice([0.02, 1, 1, 5], (26_000, 1))
    X = np.repeat(X.round(digits), random.choice([1, 1, 1, 2], len(X)), axis=0)
    together = IncrementalDBSCAN(eps, 5, metric=metric, window=17_000)
    verdicts, alone = together.update(X), together.clone()
    singles = [alone.update_one(x) for x in X.tolist()]
    assert verdicts.labels.tolist() == [verdict.label for verdict in singles]
    np.testing.assert_array_equal(verdicts.scores, [verdict.score for verdict in singles])
    assert together.points().labels.tolist() == alone.points().labels.tolist()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("metric", "offset", "dtype"),
    [("euclidean", 0, float), ("euclidean", 1e7, float), ("cosine", 0, np.float32)],
)
def test_shortlists_give_batches_the_verdicts_of_single_events(metric, offset, dtype, monkeypatch):
    """Unit rows with no leading axes, near ties at eps, a crowd, late rows and moves."""
    random, events = np.random.default_rng(0), 3600
    X = random.normal(size=(events, 160))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    for row in range(100, events):
        if random.random() < 0.4:  # Turn an earlier row by the angle that eps stands for.
            earlier = X[random.integers(row - 100, row)]
            aside = X[row] - X[row] @ earlier * earlier
            cosine = 0.875 + 1e-8 * random.normal()
            X[row] = cosine * earlier + (1 - cosine**2) ** 0.5 * aside / np.linalg.norm(aside)
    X[random.random(events) < 0.2] = X[0]
    X = (X + offset).astype(dtype)
    times = np.arange(events) - 3000.0 * (random.random(events) < 0.01)
    replaces = np.where(random.random(events) < 0.05, np.arange(events) - 30, -1)
    drawn, draw_up = [], shortlists.draw_up
    monkeypatch.setattr(shortlists, "draw_up", lambda *given: drawn.append(draw_up(*given)))

    eps = 0.125 if metric == "cosine" else 0.5
    together = IncrementalDBSCAN(eps, 3, metric=metric, window="2600s")
    verdicts, alone = together.update(X, times=times, replaces=replaces), together.clone()
    assert len(drawn) >= 2
    singles = [
        alone.update(X[row : row + 1], times=[times[row]], replaces=[replaces[row]])
        for row in range(events)
    ]
    assert verdicts.labels.tolist() == [single.labels[0] for single in singles]
    np.testing.assert_array_equal(verdicts.scores, [single.scores[0] for single in singles])
    assert verdicts.changes == [change for single in singles for change in single.changes]
    restored = pickle.loads(pickle.dumps(together))
    assert restored.points().labels.tolist() == alone.points().labels.tolist()
    if metric == "euclidean":
        assert_equals_scikit_learn(together)


def test_a_flagged_event_is_explained_by_the_nearest_core_point():
    random = np.random.default_rng(0)
    model, explained = IncrementalDBSCAN(0.25, 5, window=3000, alert_rate=0.05), 0
    for _ in range(12):
        model.update(random.uniform(-20, 20, 2) + random.normal(size=(300, 2)) * 0.5)
        model.update(random.uniform(-20, 20, (700, 2)))
        points, probes = model.points(), random.uniform(-40, 40, (30, 2))
        verdicts, cores = model.judge(probes), points.X[points.is_core]
        nearest = cores[distances(probes, cores, "euclidean").argmin(1)][verdicts.anomalies]
        assert [why.expected.tolist() for why in verdicts.explanations] == nearest.tolist()
        explained += len(nearest)
    assert explained > 100


@pytest.mark.slow
def test_the_kernels_stay_within_bounds():
    here = os.path.dirname(__file__)  # noqa: PTH120
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-m", "not slow", "-p", "no:xdist", here]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]
