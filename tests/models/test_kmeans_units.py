"""k-means models that scale their features: every call is in the user's units."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from stream_cluster import OnlineKMeans
from stream_cluster.models.descriptions import plain_columns

CENTRES = np.array([[20, 30_000], [60, 30_000], [40, 90_000]])


@dataclass
class Standardised:
    """By the statistics of a sample, after a logarithm if asked for."""

    sample: np.ndarray
    log: bool = False
    changes_values = is_scaled = True
    columns = plain_columns(["a", "b"])
    logarithms = ()

    def to_vectors(self, readings):
        values, sample = (np.log(x) if self.log else x for x in (readings, self.sample))
        return (values - sample.mean(0)) / sample.std(0)

    def to_readings(self, vectors):
        sample = np.log(self.sample) if self.log else self.sample
        values = vectors * sample.std(0) + sample.mean(0)
        return np.exp(values) if self.log else values

    def completed(self, report):
        return report

    def read(self, X):
        return self.to_vectors(np.asarray(X, float))


def people(seed, shares=(1, 1, 1)):
    random = np.random.default_rng(seed)
    groups = random.choice(3, 3000, p=np.divide(shares, sum(shares)))
    return CENTRES[groups] + random.normal(size=(3000, 2)) * [2, 3000], groups


def learnt(X, preprocessing, names=None, **settings):
    model = OnlineKMeans(3, **settings)
    model.feature_names, model.preprocessing = names, preprocessing
    model.update(X)
    return model


def centres(model):
    return np.array(sorted(model.centers_.tolist()))


@pytest.mark.parametrize("reordered", [False, True])
@pytest.mark.parametrize(("our_log", "their_log"), [(False, False), (False, True), (True, False)])
def test_models_with_scales_of_their_own_merge(our_log, their_log, reordered):
    (east, _), (west, groups) = people(0), people(1, (8, 1, 1))
    ours, theirs = Standardised(east, our_log), west[:, ::-1] if reordered else west
    names = ("b", "a") if reordered else ("a", "b")
    other = learnt(theirs, Standardised(theirs, their_log), names)
    merged = learnt(east, ours, ("a", "b")).merge(other)
    whole = learnt(np.vstack([east, west]), ours)
    assert centres(merged) == pytest.approx(centres(whole), rel=0.002)
    assert merged.report().sse == pytest.approx(whole.report().sse, rel=0.02)
    assert adjusted_rand_score(groups, merged.predict(west)) == 1
    assert merged.update(people(2)[0]).anomalies.mean() < 0.01


def test_a_model_without_scaling_merges_in_its_own_units():
    east, west = people(0)[0], people(1)[0]
    merged = learnt(east, None).merge(learnt(west, Standardised(west)))
    centers, weights = merged.micro_clusters()
    assert weights @ centers / 6000 == pytest.approx(np.vstack([east, west]).mean(0))


def test_a_blank_model_takes_on_the_scaling_of_the_one_merged_in():
    X, _ = people(0)
    other = learnt(X, Standardised(X, log=True))
    merged = OnlineKMeans(3).merge(other)
    assert merged.preprocessing is other.preprocessing
    assert merged.report().sse == pytest.approx(other.report().sse)


def test_directions_that_were_scaled_differently_do_not_merge():
    models = [learnt(X, Standardised(X), metric="cosine") for X, _ in (people(0), people(1))]
    with pytest.raises(ValueError, match="scaled differently"):
        models[0].merge(models[1])
    assert models[0].events == 3000


def test_fit_init_and_recluster_take_the_users_units():
    X, groups = people(0)
    model = OnlineKMeans(3, init=CENTRES)
    model.preprocessing = Standardised(X)
    assert model.centers_ == pytest.approx(CENTRES)
    assert model.fit(X).centers_ == pytest.approx(CENTRES, rel=0.02)
    assert (model.predict(X) == groups).all()
    assert model.centers[2][1] == pytest.approx(90_000, rel=0.02)
    assert adjusted_rand_score(groups, model.recluster(AgglomerativeClustering(3)).predict(X)) == 1
