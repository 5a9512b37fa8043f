"""HDBSCAN: its shapes, its changes on steady streams, and its speed on a full sliding window."""

import os
import time
from functools import partial

import numpy as np
import polars as pl
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from benchmarks.common import (
    blobs,
    in_batches,
    in_fresh_process,
    more_embeddings,
    per_second,
    real_embeddings,
    resident_bytes,
    row,
    seconds,
    table,
)
from benchmarks.dbscan import REFIT_SHARE, noisy_blobs
from stream_cluster import IncrementalDBSCAN, IncrementalHDBSCAN, OnlineKMeans, suggest_eps


def agreement(truth, labels):
    """The adjusted Rand index, with each noise point as a cluster of its own."""
    lone = -1 - np.arange(len(truth))
    return adjusted_rand_score(
        np.where(truth > 0, truth, lone), np.where(labels >= 0, labels, lone)
    )


def labels_of(model, X):
    model.insert(X)
    return model.points().labels


METHODS = {
    "`IncrementalHDBSCAN()`": lambda X: labels_of(IncrementalHDBSCAN(), X),
    "DBSCAN with `suggest_eps`": lambda X: labels_of(IncrementalDBSCAN(suggest_eps(X)), X),
    "scikit-learn's `HDBSCAN()`": lambda X: HDBSCAN(copy=True).fit_predict(X),
}


def shapes(path):
    """The constants were chosen on the first, third, fifth set and so on, and on generated ones."""
    sets = []
    for frame in pl.read_parquet(path).partition_by("set"):
        X = frame.drop("set", "label").to_numpy()
        sets.append((X[:, ~np.isnan(X[0])], frame["label"].to_numpy()))
    table(
        f"Mean adjusted Rand index on {len(sets)} sets of shapes", "", "all", "tuned on", "held out"
    )
    for name, method in METHODS.items():
        scores = np.array([agreement(truth, method(X)) for X, truth in sets])
        row(name, *(f"{part.mean():.3f}" for part in (scores, scores[::2], scores[1::2])))
    round_shapes(sets)


def round_shapes(sets):
    """Automatic k, on the sets where batch k-means with the true k reaches 0.6."""
    scores = []
    for X, truth in sets:
        batch = KMeans(len(set(truth) - {0}), n_init=10, random_state=0).fit_predict(X)
        if (known := agreement(truth, batch)) >= 0.6:
            in_batches((model := OnlineKMeans("auto")).update, X)
            scores.append((agreement(truth, model.predict(X)), known))
    table(f"The same on the {len(scores)} sets that suit k-means", "automatic k", "the true k")
    row(*(f"{mean:.3f}" for mean in np.mean(scores, axis=0)))


def steadiness(window):
    table(
        f"Changes in 200 renewals of a steady stream, at a window of {window:,}",
        "data",
        "clusters",
        "changes",
    )
    events = 11 * window
    streams = {
        "one blob": blobs(events, 2, 1),
        "an even square": np.random.default_rng(0).uniform(size=(events, 2)),
        "two blobs 3.5 apart": blobs(events, 2, 1) + np.outer(np.arange(events) % 2, [3.5, 0]),
        "2-D blobs in noise": noisy_blobs(2, events),
        "8-D blobs in noise": noisy_blobs(8, events),
    }
    for name, X in streams.items():
        model = IncrementalHDBSCAN(window=window)
        model.insert(X[:window])
        changes = model.update(X[window:]).changes
        row(name, len(model.centers), len(changes))


def slide(X, window, metric):
    """Events/s in batches (the best of three stretches), and the longest time of a single event."""
    model = IncrementalHDBSCAN(metric=metric, window=window)
    in_batches(model.update, X[:window])
    *stretches, single = np.array_split(X[window:], 4)
    rate = max(len(part) / seconds(partial(in_batches, model.update, part)) for part in stretches)
    ticks = [time.perf_counter()]
    for x in single:
        model.update_one(x)
        ticks.append(time.perf_counter())
    return rate, np.median(np.diff(ticks)), np.diff(ticks).max()


def refit(X):
    """In a process of its own, where numba can still be held to one thread."""
    import fast_hdbscan

    peer = fast_hdbscan.HDBSCAN(min_cluster_size=round(len(X) ** 0.5), min_samples=5)
    return REFIT_SHARE * len(X) / seconds(lambda: peer.fit(X), 3)


def bytes_held(make, window, metric):
    """For each point, with its coordinates, after one window and after three."""
    X = make(3 * window)
    IncrementalHDBSCAN(metric=metric, window=1500).update(X[:3000])  # loads the code
    before, model, held = resident_bytes(), IncrementalHDBSCAN(metric=metric, window=window), []
    for part in (X[:window], X[window:]):
        in_batches(model.update, part)
        held.append(round((resident_bytes() - before) / window))
    return held


def speed(options):
    workloads = [
        ("2-D blobs", partial(noisy_blobs, 2), 100_000, "euclidean"),
        ("8-D blobs", partial(noisy_blobs, 8), 20_000, "euclidean"),
    ]
    if (real := real_embeddings(options)) is not None:  # They have length 1, for the peer.
        workloads.append(("embeddings", partial(more_embeddings, real), 10_000, "cosine"))
    os.environ["NUMBA_NUM_THREADS"] = "1"
    columns = "workload", "window", "ours", "refit", "ratio", "one event", "longest pause"
    table("HDBSCAN, events/s", *columns, "bytes a point", "two windows later")
    for name, make, window, metric in workloads:
        window //= 5 if options.quick else 1
        X = make(2 * window)
        with threadpool_limits(1):
            rate, usual, longest = slide(X, window, metric)
        peer = in_fresh_process(refit, X[-window:])
        speeds = per_second(rate), per_second(peer), f"{rate / peer:.1f}x"
        times = f"{usual * 1e6:.0f} µs", f"{longest * 1e3:.0f} ms"
        row(
            name,
            f"{window:,}",
            *speeds,
            *times,
            *in_fresh_process(bytes_held, make, window, metric),
        )


def run(options):
    if options.data and (path := options.data / "batteries" / "shapes.parquet").exists():
        shapes(path)
    steadiness(1000 if options.quick else 5000)
    speed(options)
