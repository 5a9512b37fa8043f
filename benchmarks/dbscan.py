"""DBSCAN on a full sliding window: each event is one insertion and one expiry."""

import os
import time
from functools import partial

import numpy as np
from sklearn.cluster import DBSCAN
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
from stream_cluster import IncrementalDBSCAN

MIN_SAMPLES = 10
SINGLE_EVENTS = 10_000
REFIT_SHARE = 0.05
MOST_PACKAGE_DIMENSIONS = 20


def noisy_blobs(dimensions, events):
    return blobs(events, dimensions, 10, box=20, noise=0.05)


def uniform(events):
    return np.random.default_rng(0).uniform(-20, 20, (events, 2))


def places(events):
    return noisy_blobs(2, events) * [2, 4]


def wide_blobs(events):
    return blobs(events, 384, 30, box=3, noise=0.05)


# name: data, window, eps, metric
WORKLOADS = {
    "2-D blobs": (partial(noisy_blobs, 2), 100_000, 0.11, "euclidean"),
    "2-D blobs, crowded": (partial(noisy_blobs, 2), 100_000, 0.5, "euclidean"),
    "2-D uniform": (uniform, 100_000, 0.215, "euclidean"),
    "2-D blobs, long window": (partial(noisy_blobs, 2), 1_000_000, 0.035, "euclidean"),
    "8-D blobs": (partial(noisy_blobs, 8), 10_000, 1.9, "euclidean"),
    "16-D blobs": (partial(noisy_blobs, 16), 50_000, 2.9, "euclidean"),
    "32-D blobs": (partial(noisy_blobs, 32), 50_000, 5.4, "euclidean"),
    "64-D blobs": (partial(noisy_blobs, 64), 5000, 9.5, "euclidean"),
    "haversine": (places, 100_000, 35.0, "haversine"),
    "384-D blobs, cosine": (wide_blobs, 5000, 0.23, "cosine"),
}


def workloads(options):
    if (real := real_embeddings(options)) is not None:
        for window in (10_000, 40_000):
            yield "embeddings", partial(more_embeddings, real), window, 0.2, "cosine"
    for name, workload in WORKLOADS.items():
        yield name, *workload


def slide(X, window, eps, metric="euclidean", latency_events=SINGLE_EVENTS):
    """Events/s in batches (the best of three stretches), and single events' p99 and worst time."""
    model = IncrementalDBSCAN(eps, MIN_SAMPLES, metric=metric, window=window)
    in_batches(model.update, X[:window])
    batched, single = X[window:-latency_events], X[-latency_events:].tolist()
    thirds = np.array_split(batched, 3)
    rate = max(len(part) / seconds(partial(in_batches, model.update, part)) for part in thirds)
    model.update_one(single.pop())
    ticks = [time.perf_counter()]
    for x in single:
        model.update_one(x)
        ticks.append(time.perf_counter())
    return rate, np.quantile(np.diff(ticks), 0.99), np.diff(ticks).max()


def latencies(p99, worst):
    return f"{p99 * 1e6:.0f} µs", f"{worst * 1e3:.1f} ms"


def refit(X, eps, metric):
    os.environ["PARLAY_NUM_THREADS"] = "1"
    import dbscan

    if metric == "haversine":
        X, eps = np.radians(X), eps / 6371.0088
    if metric == "cosine":  # The Euclidean search is the quicker.
        X = X / np.linalg.norm(X, axis=1, keepdims=True)
        eps, metric = (2 * eps) ** 0.5, "euclidean"
    times = [seconds(lambda: DBSCAN(eps, min_samples=MIN_SAMPLES, metric=metric).fit(X))]
    if metric == "euclidean" and X.shape[1] <= MOST_PACKAGE_DIMENSIONS:
        times.append(seconds(lambda: dbscan.DBSCAN(X, eps, MIN_SAMPLES), 3))
    return REFIT_SHARE * len(X) / min(times)


def bytes_held(make, window, eps, metric):
    """Beyond the coordinates."""
    X = make(2 * window)
    IncrementalDBSCAN(eps, MIN_SAMPLES, metric=metric, window=2500).update(X[:4000])  # loads code
    before, model = (
        resident_bytes(),
        IncrementalDBSCAN(eps, MIN_SAMPLES, metric=metric, window=window),
    )
    in_batches(model.update, X)
    return resident_bytes() - before - window * X[0].nbytes


def run(options):
    with threadpool_limits(1):
        compare(options)
    if (real := real_embeddings(options)) is not None and not options.quick:
        rate = slide(more_embeddings(real, 30_000), 10_000, 0.2, "cosine", 100)[0]
        print(f"\nEmbeddings in a window of 10,000, on all cores: {per_second(rate)} events/s.")


def compare(options):
    columns = "workload", "window", "eps", "ours", "refit", "ratio", "p99", "worst"
    table("DBSCAN, events/s", *columns, "bytes a point", "a point more")
    for name, make, window, eps, metric in workloads(options):
        window //= 10 if options.quick else 1
        X = make(2 * window + 2 * SINGLE_EVENTS)
        rate, *delays = slide(X, window, eps, metric)
        peer = refit(X[-window:], eps, metric)
        held, twice = (
            in_fresh_process(bytes_held, make, n, eps, metric) for n in (window, 2 * window)
        )
        rates = per_second(rate), per_second(peer), f"{rate / peer:.1f}x"
        row(
            name,
            f"{window:,}",
            eps,
            *rates,
            *latencies(*delays),
            f"{held / window:.0f}",
            f"{(twice - held) / window:.0f}",
        )
