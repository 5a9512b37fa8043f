"""The models among river's checks, pipelines, filters, metrics and streams."""

import random

import numpy as np
import pandas as pd
import pytest
from river import anomaly, base, checks, compose, metrics, preprocessing, stream
from river.checks import common
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans

NAMES = ["a", "b", "c"]
X, Y = make_blobs(2000, centers=10 * np.eye(3), cluster_std=0.5, random_state=0)

# All that river would run if it gave clusterers data, but for the four that change the features:
# emerging, disappearing and radically disappearing features, and learn_many_matches_learn_one.
DATA_CHECKS = [
    common.check_learn_one,
    common.check_pickling,
    common.check_shuffle_features_no_impact,
    common.check_predict_one_pure,
    common.check_predict_one_before_any_learn,
    common.check_no_state_aliasing_with_input,
    common.check_clone_is_independent,
    common.check_predict_many_matches_predict_one,
    common.check_seeding_is_idempotent,
    common.check_bounded_memory_growth,
]


def pairs(rows=None):
    return stream.iter_array(X[:rows], Y[:rows], feature_names=NAMES)


@pytest.fixture(params=["kmeans", "dbscan"])
def model(request):
    return OnlineKMeans(3) if request.param == "kmeans" else IncrementalDBSCAN(0.8, window=400)


def test_passes_check_estimator(model):
    assert isinstance(model, base.Clusterer)
    assert not model._unit_test_skips()
    checks.check_estimator(model)
    checks.check_estimator(type(model)())


@pytest.mark.parametrize("check", DATA_CHECKS, ids=lambda check: check.__name__)
def test_passes_the_data_checks(model, check):
    random.seed(0)
    check(model, list(pairs(None if check is common.check_bounded_memory_growth else 700)))


def test_learn_many_equals_learn_one(model):
    frame, one_by_one = pd.DataFrame(X, columns=NAMES, index=range(5, 2005)), model.clone()
    model.learn_many(frame)
    for x, _ in pairs():
        one_by_one.learn_one(x)
    assert model.centers == one_by_one.centers
    labels = model.predict_many(frame)
    assert labels.index.equals(frame.index)
    assert labels.to_list() == [one_by_one.predict_one(x) for x, _ in pairs()]


def test_a_clone_has_the_settings_and_none_of_the_events(model):
    model.update(X)
    clone = model.clone({"alert_rate": 0.01})
    assert clone.settings() == model.settings() | {"alert_rate": 0.01}
    assert (clone.report().events, model.report().events) == (0, len(X))


def test_ends_a_pipeline(model):
    pipeline = compose.Select(*NAMES) | preprocessing.StandardScaler() | model
    for x, y in pairs():
        pipeline.learn_one(x | {"note": "text", "y": y})
    labels = [pipeline.predict_one(x) for x, _ in pairs()]
    assert adjusted_rand_score(labels, Y) > 0.99
    assert pipeline.score_one(dict.fromkeys(NAMES, 50)) > pipeline.score_one(x)


def test_ends_a_mini_batch_pipeline(model):
    pipeline, frame = preprocessing.StandardScaler() | model, pd.DataFrame(X, columns=NAMES)
    for start in range(0, len(frame), 500):
        pipeline.learn_many(frame[start : start + 500])
    assert adjusted_rand_score(pipeline.predict_many(frame), Y) > 0.99


@pytest.mark.parametrize("protect", [True, False])
def test_quantile_filter_flags_an_outlier_and_little_else(model, protect):
    guard = anomaly.QuantileFilter(model, q=0.99, protect_anomaly_detector=protect)
    flags = []
    rows, _ = make_blobs(6000, centers=10 * np.eye(3), cluster_std=0.5, random_state=0)
    for x, _ in stream.iter_array(rows, feature_names=NAMES):
        flags.append(guard.classify(guard.score_one(x)))
        guard.learn_one(x)
    # river's quantile takes a while to climb from the zeros of the warm-up.
    assert np.mean(flags[3000:]) < 0.04
    assert guard.classify(guard.score_one(dict.fromkeys(NAMES, 30)))


def test_silhouette_sees_tight_clusters(model):
    silhouette = metrics.Silhouette()
    for seen, (x, _) in enumerate(pairs(500)):
        model.learn_one(x)
        label = model.predict_one(x)
        if seen >= 100 and label != -1:
            silhouette.update(x, label, model.centers)
    # river's is the distance to the own centre over that to the next, about 0.8 over 14 here.
    assert 0.03 < silhouette.get() < 0.1


@pytest.mark.parametrize("wrap", [iter, list])
def test_engine_reads_x_and_leaves_y(model, wrap):
    expected = model.clone().update(X).labels.tolist()
    assert [verdict.cluster for verdict in Engine(model).stream(wrap(pairs()))] == expected
    assert list(model.feature_names) == NAMES


def test_the_first_event_fixes_the_features(model):
    twin = model.clone()
    for x, _ in pairs(50):
        model.learn_one(x)
        twin.learn_one(dict(reversed(x.items())) | {"later": 1.0} if twin.events else x)
    assert twin.centers == model.centers
    assert all(list(centre) == NAMES for centre in twin.centers.values())
    for call in (model.learn_one, model.predict_one, model.score_one):
        with pytest.raises(ValueError, match="lacks the feature 'b'"):
            call({"a": 1.0, "c": 1.0})
    assert model.events == 50
