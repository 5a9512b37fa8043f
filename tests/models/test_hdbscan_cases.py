"""What HDBSCAN finds by default, how its clusters change, and its calls."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from stream_cluster import IncrementalHDBSCAN, load
from stream_cluster.snapshot.container import DamagedSnapshotError


def blobs(random, count, centres, widths=1.0):
    centres = np.array(centres, float)
    y = random.integers(len(centres), size=count)
    widths = np.broadcast_to(widths, len(centres))[y, None]
    return centres[y] + widths * random.normal(size=(count, centres.shape[1])), y


def fitted(X, *args, **settings):
    model = IncrementalHDBSCAN(*args, **settings)
    model.insert(X)
    return model


def agreement(y, labels):
    """Each noise point is a cluster of its own."""
    lone = -1 - np.arange(len(y))
    return adjusted_rand_score(np.where(y < 0, lone, y), np.where(labels < 0, lone, labels))


def kinds(changes):
    return [change.kind for change in changes]


@pytest.mark.parametrize(
    "shape", ["moons", "circles", "hundredfold", "touching", "many dimensions"]
)
def test_it_finds_shapes_with_no_settings(shape):
    random = np.random.default_rng(0)
    X, y = {
        "moons": lambda: make_moons(2000, noise=0.06, random_state=0),
        "circles": lambda: make_circles(2000, noise=0.04, factor=0.5, random_state=0),
        "hundredfold": lambda: blobs(random, 3000, [[0, 0], [0.2, 0], [12, 0]], [0.01, 0.01, 1]),
        "touching": lambda: blobs(random, 3000, 5 * np.mgrid[:4, :4].reshape(2, -1).T),
        "many dimensions": lambda: blobs(random, 1000, random.uniform(-3, 3, (10, 40))),
    }[shape]()
    assert agreement(y, fitted(X).points().labels) > 0.92


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize(
    ("cloud", "count", "dimensions"),
    [("normal", 3000, 1), *itertools.product(["normal", "uniform"], [30, 3000], [2, 6])],
)
def test_a_single_blob_is_one_cluster(cloud, count, dimensions):
    X = getattr(np.random.default_rng(0), cloud)(size=(count, dimensions))
    report = fitted(np.vstack([X, np.full(dimensions, 50)])).report()
    assert len(report.clusters) == 1 and 1 <= report.noise <= 1 + 0.03 * count


def test_a_blob_that_never_splits_is_one_cluster_at_a_given_size_too():
    report = fitted(np.random.default_rng(0).normal(size=(500, 2)), 200, borders=False).report()
    assert [cluster.size > 475 for cluster in report.clusters] == [True]


@pytest.mark.parametrize("settings", [{}, {"min_cluster_size": 2}, {"min_samples": 50}])
def test_too_few_points_are_noise(settings):
    model = IncrementalHDBSCAN(**settings)
    assert model.hierarchy() == [] and model.renew() == [] and not len(model.points().ids)
    verdicts = model.update([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    assert {*verdicts.labels, *model.points().labels, *model.predict([[0, 0]])} == {-1}
    assert model.report().noise == 4 and model.hierarchy() == []
    assert model.delete(verdicts.ids) == [] and model.report().noise == 0


@pytest.mark.parametrize("dimensions", [2, 30])
def test_copies_of_a_few_points_are_their_clusters(dimensions):
    random = np.random.default_rng(0)
    X, y = blobs(random, 3000, random.normal(size=(3, dimensions)), 0.0)
    model = IncrementalHDBSCAN(window=2000)
    assert not model.update(X).anomalies.any()
    assert agreement(y[1000:], model.points().labels) == 1
    stranger = model.update_one(X[0] + 20)
    assert stranger.label == -1 and stranger.anomaly and np.isfinite(stranger.score)


@pytest.mark.parametrize("dimensions", [2, 5])
@pytest.mark.parametrize("copies", ["twice", "some"])
def test_rows_that_were_sent_again_do_not_shatter_clusters(dimensions, copies):
    random = np.random.default_rng(3)
    X, y = blobs(random, 1000, 15 * np.eye(3, dimensions))
    times = 2 if copies == "twice" else random.geometric(0.5, len(X))
    rows = random.permutation(np.arange(len(X)).repeat(times))
    model = fitted(X[rows])
    assert len(model.report().clusters) in (3, 4)  # About one draw in six has a blob cut in two.
    assert agreement(y[rows], model.points().labels) > 0.8


def test_a_count_does_not_cut_clusters_into_stripes():
    X, y = blobs(np.random.default_rng(0), 5000, [[0, 0], [40, 40], [80, 0]], 3.0)
    for rounded in (np.column_stack([X[:, 0].round(), X[:, 1]]), X.round()):
        assert agreement(y, fitted(rounded).points().labels) > 0.98


@pytest.mark.parametrize("count", [10_000, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("among", ["one blob", "blobs and noise", "noise"])
def test_a_clear_small_cluster_is_not_lost_in_a_large_window(among, count):
    random = np.random.default_rng(0)
    X = blobs(random, count, [[0, 0]] if among == "one blob" else [[0, 0], [10, 0], [0, 10]])[0]
    strays = random.random(count) < {"one blob": 0, "blobs and noise": 0.02, "noise": 1}[among]
    X[strays] = random.uniform(-30, 30, (strays.sum(), 2))
    small = random.choice(count, 25, replace=False)
    X[small] = random.normal(20, 0.003 if among == "noise" else 0.03, (25, 2))
    labels = fitted(X).points().labels
    assert len(set(labels[small])) == 1 and labels[small[0]] >= 0
    assert (labels == labels[small[0]]).sum() < 30


def test_borders_only_add_noise_that_lies_close_beside_a_cluster():
    X = np.vstack([blobs(np.random.default_rng(0), 2000, [[0, 0], [4.5, 0]])[0], [[2, 30]]])
    strict, wide = (fitted(X, 100, borders=borders).points() for borders in (False, True))
    inside = strict.labels >= 0
    assert (strict.labels[inside] == wide.labels[inside]).all()
    assert (strict.is_core == wide.is_core).all() and inside[strict.is_core].all()
    assert (wide.labels < 0).sum() < (~inside).sum() / 4 and wide.labels[-1] == -1


def test_the_hierarchy_nests_the_clusters():
    line = [[0.0], [1], [2], [6], [7], [8], [30], [32], [34], [100]]
    model = fitted(line, 3, 1, borders=False)
    labels = model.points().labels
    assert model.hierarchy() == [
        (None, 10, 66, 22, None),
        (0, 6, 22, 4, None),
        (0, 3, 22, 2, labels[6]),
        (1, 3, 4, 1, labels[0]),
        (1, 3, 4, 1, labels[3]),
    ]
    degrees = np.column_stack([np.zeros(10), line])
    in_km = fitted(degrees, 3, 1, metric="haversine").hierarchy()
    assert in_km[1].begins == pytest.approx(22 * 111.195, rel=1e-4)


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("centres", "noise", "window"),
    [
        ([[0, 0]], 0, 2000),
        ([[0, 0], [9, 0], [0, 9], [20, 20]], 0, 500),
        ([[0, 0], [9, 0], [0, 9], [20, 20]], 0.05, 3000),
        ([[0, 0], [5, 0]], 0, 3000),
        (8 * np.eye(8), 0.02, 2000),
    ],
)
def test_a_steady_stream_does_not_flicker(centres, noise, window):
    random = np.random.default_rng(0)
    X = blobs(random, 11 * window, centres)[0]
    strays = random.random(len(X)) < noise
    X[strays] = random.uniform(-15, 30, (strays.sum(), X.shape[1]))
    model = fitted(X[:window], window=window)
    assert len(model.update(X[window:]).changes) <= 2  # in 200 renewals
    assert len(model.report().clusters) == len(centres)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "clusters"), [("even square", 1), ("overlapping blobs", 2)])
def test_chance_does_not_split_or_merge_steady_clusters(shape, clusters, seed):
    random = np.random.default_rng(seed)
    if shape == "even square":
        X = random.uniform(size=(55_000, 2))
    else:
        X = blobs(random, 55_000, [[0, 0], [3.6, 0]])[0]
    model = fitted(X[:5000], window=5000)
    assert len(model.update(X[5000:]).changes) <= 4  # in 200 renewals
    assert len(model.report().clusters) == clusters


def test_a_faint_split_is_given_out_once_it_has_lasted():
    random = np.random.default_rng(0)
    model = fitted(random.uniform(-2, 11, (1000, 2)), window=1000)
    X = blobs(random, 1000, list(itertools.product([0, 4.5, 9], repeat=2)))[0]
    model.insert(X)
    assert len(model.report().clusters) < 9
    assert "split" in [change.kind for change in model.update(X).changes]
    assert len(model.report().clusters) == 9


def test_held_clusters_are_the_same_across_batches_questions_and_restarts():
    X = blobs(np.random.default_rng(0), 12_000, [[0, 0], [3, 0]])[0]
    whole = IncrementalHDBSCAN(window=1000)
    cut, changes = whole.clone(), []
    expected = whole.update(X).changes
    for part in np.array_split(X, 70):
        changes += cut.update(part).changes
        cut.report()
        cut = IncrementalHDBSCAN.from_state(cut.to_state())
    assert expected and [change[:4] for change in changes] == [change[:4] for change in expected]
    np.testing.assert_equal(cut.points().labels, whole.points().labels)


def test_clusters_keep_their_ids_through_births_merges_splits_and_deaths():
    random, model = np.random.default_rng(0), IncrementalHDBSCAN(window=1500)
    model.update(blobs(random, 1500, [[0, 0], [30, 0]])[0])
    home, away = model.predict([[0, 0], [30, 0]])

    def move(*path):
        steps = [model.update(blobs(random, 100, centres)[0]) for centres in path]
        return [change for step in steps for change in step.changes]

    (born,) = move(*[[[0, 0], [30, 0], [0, 40]]] * 20)
    assert born[:3] == ("born", model.predict([[0, 40]])[0], ())
    assert [change[:2] for change in move(*[[[0, 0], [30, 0]]] * 20)] == [("died", born.cluster)]
    assert not move(*[[[0, 0], [x, 0]] for x in np.linspace(30, 10, 200)])
    assert model.predict([[0, 0], [11, 0]]).tolist() == [home, away]
    merged = move(*[[[0, 0], [x, 0]] for x in np.linspace(10, 0, 30)], *[[[0, 0]]] * 20)[-1]
    (left,) = model.report().clusters
    assert merged.kind == "merged" and merged.cluster == left.id
    split = move(*[[[-x, 0], [x, 0]] for x in np.linspace(0, 5, 100)])[-1]
    assert split.kind == "split" and len(split.others) == 1
    assert {split.cluster, *split.others} == set(model.centers)


def test_the_changes_account_for_every_cluster():
    random, model, alive, used = (
        np.random.default_rng(0),
        IncrementalHDBSCAN(5, window=300),
        set(),
        set(),
    )
    changes = [*model.update(random.uniform(size=(3000, 2))).changes, *model.renew()]
    assert set(kinds(changes)) == {"born", "merged", "split", "died"}
    for kind, cluster, others, *_ in changes:
        new = {"born": {cluster}, "split": set(others)}.get(kind, set())
        gone = {"died": {cluster}, "merged": set(others)}.get(kind, set())
        assert not new & used and gone <= alive and (kind == "born" or cluster in alive)
        alive, used = (alive | new) - gone, used | new
    assert alive == set(model.centers)


@pytest.mark.parametrize("window", [4000, "4000s", None])
def test_a_new_cluster_is_known_within_a_twentieth_of_the_window(window):
    random, model = np.random.default_rng(0), IncrementalHDBSCAN(window=window)
    model.update(blobs(random, 4000, [[0, 0], [10, 0]])[0], times=np.arange(4000))
    verdicts = model.update(blobs(random, 400, [[0, 50]])[0], times=4000 + np.arange(400))
    (born,) = verdicts.changes
    assert born.kind == "born" and born.event < 4000 + 200 + 20
    assert (verdicts.labels[verdicts.ids <= born.event] == -1).all()
    assert (verdicts.labels[verdicts.ids > born.event] == born.cluster).mean() > 0.9


def test_deleting_all_of_a_cluster_ends_it_at_once():
    X, y = blobs(np.random.default_rng(0), 2000, [[0, 0]] * 25 + [[20, 0]] * 25 + [[0, 20]])
    model = fitted(X)
    label = model.predict([[0, 20]])[0]
    assert [change[:2] for change in model.delete(np.flatnonzero(y == 50))] == [("died", label)]


def test_a_pause_longer_than_the_window_ends_all_clusters():
    model = IncrementalHDBSCAN(window="1h")
    model.update(blobs(np.random.default_rng(0), 1000, [[0, 0], [20, 0]])[0], times=range(1000))
    assert kinds(model.update([[0, 0]], times=[9000]).changes) == ["died", "died"]
    assert model.update([[0, 0]], times=[5]).labels == [-1] and model.report().late == 1


def test_a_fleet_that_reports_all_at_once_keeps_its_cluster():
    random = np.random.default_rng(0)
    places = np.vstack([random.normal(0, 1, (970, 2)), random.normal(30, 1, (30, 2))])
    model = IncrementalHDBSCAN()
    ids = model.update(places).ids
    model.renew()
    for _ in range(10):
        places += random.normal(0.2, 0.05, places.shape)
        verdicts = model.update(places, replaces=ids)
        ids = verdicts.ids
        assert not verdicts.changes
    assert len(model.points().ids) == 1000 and len(model.centers) == 2


def test_an_event_is_scored_by_the_density_of_its_own_cluster():
    random, model = np.random.default_rng(0), IncrementalHDBSCAN(window=4000, alert_rate=0.01)
    verdicts = model.update(blobs(random, 20_000, [[0, 0], [30, 0]], [0.01, 1])[0])
    assert verdicts.anomalies[2000:].mean() == pytest.approx(0.01, rel=0.4)
    judged = model.judge([[0.2, 0], [30.2, 0]])
    assert judged.anomalies.tolist() == [True, False] and judged.labels[0] == -1
    (why,) = judged.explanations
    assert why.cluster == model.predict([[0, 0]])[0] and 0.01 < why.expected[0] < 0.05


def test_memory_follows_the_window():
    random, model = np.random.default_rng(0), IncrementalHDBSCAN(window=500)
    model.update(random.normal(size=(2000, 2)))
    slots = len(model._store.ids)
    model.update(random.normal(size=(20_000, 2)) + np.arange(20_000)[:, None] / 100)
    assert len(model._store.ids) == slots <= 1024


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_the_units_do_not_matter(unit):
    X = blobs(np.random.default_rng(0), 600, 9 * np.eye(3))[0]
    assert agreement(fitted(X).points().labels, fitted(X * unit).points().labels) == 1


def test_one_wild_value_spoils_nothing():
    X, y = blobs(np.random.default_rng(0), 1000, 9 * np.eye(20)[:3], 0.5)
    X[500], y[500] = 1e99, -1
    assert agreement(y, fitted(X).points().labels) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"min_cluster_size": 1},
        {"min_cluster_size": 2.5},
        {"min_cluster_size": "large"},
        {"min_samples": 0},
        {"min_samples": 1001},
        {"metric": "kl"},
        {"borders": "no"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f"^{next(iter(settings))} must"):
        IncrementalHDBSCAN(**settings)


def test_a_saved_model_loads_and_a_damaged_one_is_refused(tmp_path):
    model = fitted(blobs(np.random.default_rng(0), 300, [[0, 0], [9, 9]])[0], borders=False)
    model.save(tmp_path / "model.zip")
    assert load(tmp_path / "model.zip").report() == model.report()
    for table, column, value in [
        ("points", "core_of", 2),
        ("clusters", "scale", 0),
        ("clusters", "id", 0),
    ]:
        state = model.to_state()
        state["learnt"][table][column][:] = value
        with pytest.raises(DamagedSnapshotError):
            IncrementalHDBSCAN.from_state(state)
