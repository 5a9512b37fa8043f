"""Anomaly scores: each event is scored before it is learnt, and the first 500 are left out."""

import time

import numpy as np
from river import anomaly, datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import minmax_scale, scale

from benchmarks.common import data_sets, per_second, row, table
from stream_cluster import OnlineKMeans

WARM_UP = 500


def by_river(detector, X):
    scores = []
    for x in X.tolist():
        event = dict(enumerate(x))
        scores.append(detector.score_one(event))
        detector.learn_one(event)
    return np.array(scores)


DETECTORS = {
    "ours": lambda X: OnlineKMeans().update(X).scores,
    "HalfSpaceTrees": lambda X: by_river(anomaly.HalfSpaceTrees(seed=0), minmax_scale(X)),
    "LODA": lambda X: by_river(anomaly.LODA(seed=0), X),
    "IsolationForest (batch)": lambda X: -IsolationForest(random_state=0).fit(X).score_samples(X),
}


def rivers_shuttle():
    events, labels = zip(*datasets.Shuttle(), strict=True)
    return "river's Shuttle", np.array([list(x.values()) for x in events], float), np.array(labels)


def measure(detect, X, y):
    start = time.perf_counter()
    scores = detect(X)[WARM_UP:]
    rate = len(X) / (time.perf_counter() - start)
    return roc_auc_score(y[WARM_UP:], scores), average_precision_score(y[WARM_UP:], scores), rate


def show(name, results):
    row(name, *(f"{auc:.3f} / {precision:.2f}" for auc, precision, _ in results))


def compare(title, sets, order, most):
    table(f"ROC-AUC / average precision, {title}", "data", *DETECTORS)
    results = []
    for name, X, y in sets:
        rows = order(len(X))[:most]
        if y[rows][WARM_UP:].any():
            results.append([measure(d, scale(X[rows]), y[rows]) for d in DETECTORS.values()])
            show(name, results[-1])
    if len(results) > 1:
        show("mean, without river's", np.mean(results[:-1], axis=0))
    row("median events/s", *map(per_second, np.median(results, axis=0)[:, 2]))


def run(options):
    sets, most = (
        [*data_sets(options, "anomaly"), rivers_shuttle()],
        3000 if options.quick else 30_000,
    )
    OnlineKMeans().update(sets[0][1][:2000])  # loads the kernels
    compare("shuffled", sets, np.random.default_rng(0).permutation, most)
    compare("in file order", sets, np.arange, most)
