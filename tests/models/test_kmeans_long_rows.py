"""Rows are searched at low precision, which must change no result."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from stream_cluster import OnlineKMeans


def overlapping(rows, dimensions):
    random = np.random.default_rng(dimensions)
    X = random.normal(size=(40, dimensions))[random.integers(40, size=rows)]
    return X + 3 * random.normal(size=X.shape)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 0), (1e-90, 0), (1e-19, 0), (1e18, 0), (1e90, 0), (1, 1e3), (1, 1e7)]
)
@pytest.mark.parametrize("dimensions", [3, 16, 17, 75, 384])
def test_points_all_but_halfway_between_centres_go_to_the_nearer(dimensions, scale, offset):
    random, centres = np.random.default_rng(0), overlapping(30, dimensions) * scale + offset
    centres[-1] *= 1000
    first, second = centres[random.integers(29, size=(2, 500))]
    X = first + (second - first) * (0.5 + random.choice([-1e-7, 1e-7], (500, 1)))
    assert (OnlineKMeans(30, init=centres).predict(X) == cdist(X, centres).argmin(1)).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_float32_batches_give_the_verdicts_of_single_float64_events(metric):
    X = overlapping(1500, 70).astype(np.float32)
    together, alone = OnlineKMeans(25, metric=metric), OnlineKMeans(25, metric=metric)
    verdicts, singles = together.update(X), [alone.update_one(x) for x in X.tolist()]
    assert verdicts.labels.tolist() == [verdict.label for verdict in singles]
    np.testing.assert_array_equal(verdicts.scores, [verdict.score for verdict in singles])
    assert (together.centers_ == alone.centers_).all()


def test_multiples_of_a_vector_are_one_direction():
    X = np.arange(1, 200)[:, None] * overlapping(1, 50)
    assert len(OnlineKMeans(3, metric="cosine").fit(X[:1]).centers_) == 1
    assert set(OnlineKMeans(3, metric="cosine").update(X[:20]).labels) == {0}
