"""Automatic k on data that is not just round blobs."""

import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from stream_cluster import OnlineKMeans
from stream_cluster.features.words import word_vectors


@pytest.fixture
def random():
    return np.random.default_rng(11)


def learnt(X, **settings):
    model = OnlineKMeans("auto", **settings)
    model.update(X)
    return model


def groups_of(random, sizes, dimensions, box):
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = random.uniform(-box, box, (len(sizes), dimensions))[groups]
    return X + random.normal(size=X.shape), groups


def customers(random):
    """Income, age and four kinds of spending, all led by wealth."""
    wealth = random.normal(size=(2200, 1))
    income = np.exp(10.7 + 0.35 * wealth + random.normal(0, 0.15, wealth.shape))
    spending = np.exp(4 + wealth + random.normal(0, 0.5, (2200, 4)))
    return np.hstack([income, random.integers(20, 80, wealth.shape), spending]).round()


@pytest.mark.parametrize("place", [20, 1000, 2190])
@pytest.mark.parametrize("prepare", [np.asarray, scale])
def test_one_wild_row_does_not_multiply_the_clusters(random, place, prepare):
    X = customers(random)
    X[place, 0] = 666_666
    sizes = [cluster.size for cluster in learnt(prepare(X)).report().clusters]
    assert len(sizes) <= (12 if prepare is scale else 4)
    assert min(sizes) > 5


@pytest.mark.parametrize("wild", [50, 1e3, 1e9])
@pytest.mark.parametrize("place", [100, 2000])
def test_a_wild_row_takes_no_centre_and_moves_none(random, wild, place):
    X, groups = groups_of(random, [1000] * 3, 3, box=15)
    means = sorted(X[groups == group, 0].mean() for group in range(3))
    X[place, 0] = wild
    assert sorted(learnt(X).centers_[:, 0]) == pytest.approx(means, abs=0.1)


@pytest.mark.parametrize(("share", "reach"), [(0.005, 60), (0.02, 200), (0.08, 30)])
@pytest.mark.parametrize("dimensions", [3, 40])
def test_scattered_noise_gets_no_clusters(random, share, reach, dimensions):
    X, groups = groups_of(random, [800] * 5, dimensions, box=20)
    is_noise = random.random(len(X)) < share
    X[is_noise] = random.uniform(-reach, reach, X[is_noise].shape)
    model = learnt(X)
    assert len(model.centers_) == 5
    assert adjusted_rand_score(groups[~is_noise], model.predict(X[~is_noise])) > 0.99
    assert sum(cluster.size for cluster in model.report().clusters) == len(X)


@pytest.mark.parametrize("wild", [0, 300, 1e9])
def test_a_new_group_is_found_soon_even_after_a_wild_row(random, wild):
    X = random.normal(size=(20_000, 3))
    X[100, 0] = wild
    model = learnt(X)
    later = random.normal(size=(1000, 3))
    later[::10, 1] += 100
    labels = model.update(later).labels
    assert set(labels[400::10]) == {1}
    assert len(model.centers_) == 2


def test_a_feature_that_dwarfs_the_others_is_not_cut_into_bands(random):
    X = random.random((3000, 12)) * [1e5, *[10] * 11]
    assert len(learnt(X).centers_) == 1


def test_a_rounding_error_is_no_cluster():
    assert len(learnt([[0.3], [0.1 + 0.2]] * 500).centers_) == 1


def test_groups_of_very_unequal_size(random):
    X, groups = groups_of(random, [10_000, 2000, 400, 80, 25], 12, box=25)
    assert adjusted_rand_score(groups, learnt(X).predict(X)) == 1


@pytest.mark.slow
def test_hundreds_of_groups(random):
    X, groups = groups_of(random, 6000 // np.arange(1, 201), 24, box=10)
    model = learnt(X)
    assert 185 <= len(model.centers_) <= 210
    assert adjusted_rand_score(groups, model.predict(X)) > 0.99


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("half_life", [10, 30, 100])
@pytest.mark.parametrize(
    "layout", [[(0, 0), (1, 0), (2, 0), (3, 0)], [(0, 0), (0, 2), (2, 0), (2, 2)]]
)
def test_moving_groups_are_not_lost(random, half_life, layout):
    """In a row, each square covers the trail of the next within 120 events."""
    X = np.array(layout)[random.integers(4, size=2400)] + 0.4 * random.random((2400, 2))
    X[:, 0] += np.arange(len(X)) / 120
    model, counts = learnt(X[:400], half_life=half_life), []
    for part in np.split(X[400:], 10):
        model = pickle.loads(pickle.dumps(model))
        model.update(part)
        counts.append(len(model.centers_))
    assert 4 <= min(counts) <= np.median(counts) <= 5
    assert (model.centers_ == learnt(X, half_life=half_life).centers_).all()


@pytest.mark.parametrize("half_life", [10, 100])
def test_one_fading_group_stays_one(random, half_life):
    model = OnlineKMeans("auto", half_life=half_life)
    labels = model.update(random.normal(size=(3000, 2))).labels
    assert np.bincount(labels).max() > 0.95 * len(labels)


@pytest.mark.parametrize(("templates", "skew"), [(4, 0), (15, 1), (40, 0), (80, 1)])
def test_log_lines_are_grouped_by_template(random, templates, skew):
    words = ["".join(random.choice(list("ghijklmnopqrstuvwxyz"), 6)) for _ in range(120)]
    blanks = ["{0}", "blk_{0}", "10.0.{1}.7:80", "/var/{1}/log", "took={1}ms", "0x{0:x}"]
    forms = [
        " ".join(random.permutation([*random.choice(words, length), *random.choice(blanks, 2)]))
        for length in random.integers(3, 10, templates)
    ]
    shares = np.arange(1.0, templates + 1) ** -skew
    kinds = random.choice(templates, 2000, p=shares / shares.sum())
    X = word_vectors(pl.Series([forms[k].format(*random.integers([10**9, 255])) for k in kinds]))
    assert adjusted_rand_score(kinds, learnt(X, metric="cosine").predict(X)) > 0.9


def test_overlapping_topics_in_many_dimensions(random):
    topics = random.integers(40, size=2500)
    X = random.normal(size=(40, 128))[topics] + 1.2 * random.normal(size=(2500, 128))
    model = learnt(X, metric="cosine")
    assert adjusted_rand_score(topics, model.predict(X)) > 0.85


def topics_then_a_new_one(random, before, share, dimensions=96):
    """Ten overlapping topics. After `before` messages, an eleventh has a `share` of them."""
    topics = random.integers(10, size=before + int(60 / share))
    topics[before:][random.random(len(topics) - before) < share] = 10
    X = random.normal(size=(11, dimensions))[topics]
    return X + random.normal(size=X.shape), topics == 10


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(("before", "share"), [(800, 0.2), (20_000, 0.02)])
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_topic_that_begins_in_mid_stream_is_born_at_once(random, before, share, metric):
    X, is_new = topics_then_a_new_one(random, before, share)
    model = learnt(X[:before], metric=metric)
    (birth,) = [change for change in model.update(X[before:]).changes if change.kind == "born"]
    assert is_new[: birth.event].sum() <= 15
    assert ((model.predict(X) == birth.cluster) == is_new).mean() > 0.999
    assert len(model.centers_) == 11


def test_a_birth_survives_a_restore_at_any_event(random):
    X, _ = topics_then_a_new_one(random, 800, 0.5)
    whole, model, changes = learnt(X[:800]), learnt(X[:800]), []
    for x in X[800:860]:
        model = pickle.loads(pickle.dumps(model))
        changes += model.update([x]).changes
    assert "born" in [change.kind for change in changes]
    assert changes == whole.update(X[800:860]).changes
    assert (model.centers_ == whole.centers_).all()


@pytest.mark.parametrize(("dimensions", "apart"), [(1, 3.4), (2, 3.4), (6, 4)])
def test_two_groups_that_touch(random, dimensions, apart):
    groups = random.integers(2, size=3000)
    X = random.normal(size=(3000, dimensions))
    X[:, 0] += apart * groups
    assert len(learnt(X).centers_) == 2


def test_two_slabs_with_a_narrow_gap(random):
    X = random.random((2000, 2)) * [1, 1.6]
    X[::2, 0] += 1.15
    assert len(learnt(X).centers_) == 2


def test_many_groups_that_overlap(random):
    places = np.array([(3.8 * i + 1.9 * (j % 2), 3.3 * j) for i in range(5) for j in range(3)])
    X = places[random.integers(15, size=6000)] + random.normal(size=(6000, 2))
    assert 14 <= len(learnt(X).centers_) <= 16


def card_holders(random, count):
    """Skewed amounts on a log scale, led by four habits, and zero for services that go unused."""
    habits = random.normal(size=(count, 4))
    amounts = np.exp(
        5 + 0.6 * (habits @ random.normal(size=(4, 14)) + random.normal(size=(count, 14)))
    )
    uses = habits @ random.normal(size=(4, 4)) + random.normal(size=(count, 4)) > -0.4
    amounts[:, :8] *= np.tile(uses, 2)
    return scale(np.log1p(amounts))


def test_a_table_without_groups_gets_one_k_in_any_order(random):
    X = card_holders(random, 9000)
    orders = [X[X[:, 9].argsort()], *(random.permutation(X) for _ in range(4))]
    counts = [len(learnt(rows).centers_) for rows in orders]
    assert np.median(counts) > 4
    assert np.abs(counts - np.median(counts)).max() <= 1


def test_the_segments_of_half_a_table_last_through_the_rest(random):
    X = card_holders(random, 9000)
    model = learnt(X[:4500])
    ids, labels = set(model.cluster_ids_), model.predict(X)
    model.update(X[4500:])
    assert len(ids ^ set(model.cluster_ids_)) <= 1
    assert (model.predict(X) == labels).mean() > 0.7


def test_thinly_spread_places_are_served_as_under_a_fixed_k(random):
    """Most lie along a few busy belts, and an eighth are all over the globe."""
    belts = np.array([(37, -120), (61, -150), (19, -155), (18, -66), (32, -103)])
    places = belts[random.integers(5, size=6000)] + random.standard_t(3, (6000, 2)).clip(-9, 9) * 2
    places[::8] = random.uniform([-60, -180], [60, 180], (750, 2))
    places[::8, 0] = 50 * np.sin(np.radians(2 * places[::8, 1])) + random.normal(0, 5, 750)
    model = learnt(places, metric="haversine")
    fixed = OnlineKMeans(len(model.centers_), metric="haversine")
    fixed.update(places)
    assert model.report().sse < 1.05 * fixed.report().sse


@pytest.mark.parametrize("k", ["auto", 8])
def test_a_new_story_among_headlines_is_flagged(random, k):
    words = np.array(["".join(random.choice(list("ghijklmnopqrstuvwxyz"), 6)) for _ in range(3000)])
    stories = [*random.integers(60, size=4000), *[60] * 120]
    headlines = [
        " ".join([*random.choice(words[8 * story :][:8], 4, False), *random.choice(words, 3)])
        for story in stories
    ]
    flags = OnlineKMeans(k, metric="cosine").update(word_vectors(pl.Series(headlines))).anomalies
    assert flags[:4000].mean() < 0.005
    assert flags[4000:4040].any()
    assert flags[4000:].sum() >= 20
