"""k-means speed. Every contender starts from nothing, on one thread."""

import numba
import numpy as np
import polars as pl
from betula_cluster import Betula
from river.cluster import KMeans as RiverKMeans
from scipy.stats import gmean
from sklearn.cluster import MiniBatchKMeans
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.common import (
    BATCH,
    blobs,
    data_sets,
    in_batches,
    more_embeddings,
    per_second,
    real_embeddings,
    row,
    seconds,
    table,
)
from stream_cluster import OnlineKMeans

SHAPES = [(2, 15, 2_000_000), (16, 32, 1_000_000), (128, 256, 400_000), (768, 64, 200_000)]
SLOW_PEER_EVENTS = 20_000
TABLES = "anomaly/http anomaly/shuttle anomaly/campaign vectors/electricity vectors/donors"


def ours(X, k, **settings):
    return len(X) / seconds(lambda: in_batches(OnlineKMeans(k, **settings).update, X), 3)


def mini_batch(X, k):
    def work():
        in_batches(MiniBatchKMeans(k, random_state=0).partial_fit, X)

    return len(X) / seconds(work, 3)


def betula(X, k):
    def work():
        model = Betula(k, feature="spherical", method="kmeans")
        in_batches(model.partial_fit, X)
        model.partial_fit()
        model.predict(X)

    return len(X) / seconds(work)


@numba.njit(fastmath=True)
def pull_centres(rows, nearest, centres, counts):
    for event, cluster in enumerate(nearest):
        counts[cluster] += 1
        share = 1 / counts[cluster]
        for j in range(rows.shape[1]):
            centres[cluster, j] += share * (rows[event, j] - centres[cluster, j])


def bare_loop(X, k):
    """Running means, found by one float32 product for each batch: no scores, summary or solves."""

    def work():
        centres, counts = X[:: len(X) // k][:k].astype(np.float32), np.zeros(k)
        for start in range(0, len(X), BATCH):
            rows = X[start : start + BATCH].astype(np.float32, copy=False)
            closeness = rows @ centres.T
            closeness -= np.square(centres).sum(axis=1) / 2
            pull_centres(rows, closeness.argmax(axis=1), centres, counts)

    return len(X) / seconds(work, 3)


def one_by_one(make_call, X):
    events = [dict(enumerate(x)) for x in X.tolist()]

    def work():
        call = make_call()
        for event in events:
            call(event)

    return len(X) / seconds(work, 2)


def compare_update(name, X, k, **settings):
    rate = ours(X, k, **settings)
    peers = mini_batch(X, k), betula(X[: 8_000_000 // X.shape[1]], k)
    row(name, *map(per_second, (rate, *peers, bare_loop(X, k))), times(rate / max(peers)))


def compare_tables(folder, shrink):
    columns = "ours", "MiniBatchKMeans", "bare loop", "ratio", "the bare loop's ratio"
    table("k-means `update` on standardised tables, events/s", "data, order, k", *columns)
    ratios = {"in order": [], "shuffled": []}
    for name in TABLES.split():
        X = scale(pl.read_parquet(folder / f"{name}.parquet").drop("label").to_numpy(order="c"))
        X = X[: len(X) // shrink]
        for order, rows in zip(ratios, (X, np.random.default_rng(0).permutation(X)), strict=True):
            for k in (8, 64):
                rate, peer, bare = ours(rows, k), mini_batch(rows, k), bare_loop(rows, k)
                ratios[order].append((rate / peer, bare / peer))
                cells = *map(per_second, (rate, peer, bare)), *map(times, ratios[order][-1])
                row(f"{name.split('/')[1]}, {order}, {k}", *cells)
    for order, found in ratios.items():
        row(f"geometric mean, {order}", "", "", "", *map(times, gmean(found)))


def times(ratio):
    return f"{ratio:.1f}x"


def compare_predict(name, X, k):
    model, peer = OnlineKMeans(k), MiniBatchKMeans(k, random_state=0)
    in_batches(model.update, X[:20_000])
    in_batches(peer.partial_fit, X[:20_000])
    rates = [len(X) / seconds(lambda m=m: in_batches(m.predict, X), 2) for m in (model, peer)]
    row(name, *map(per_second, rates), times(rates[0] / rates[1]))


def compare_one(X, k):
    rate = one_by_one(lambda: OnlineKMeans(k).update_one, X)
    peer = one_by_one(lambda: RiverKMeans(k, seed=0).learn_predict_one, X[:SLOW_PEER_EVENTS])
    row(f"{X.shape[1]}, {k}", per_second(rate), per_second(peer), times(rate / peer))


@threadpool_limits.wrap(limits=1)
def run(options):
    shrink = 20 if options.quick else 1
    shapes = [(d, k, events // shrink) for d, k, events in SHAPES]
    if options.data:
        compare_tables(options.data, shrink)

    table(
        "k-means `update`, events/s",
        "data, dimensions, k",
        "ours",
        "MiniBatchKMeans",
        "betula",
        "bare loop",
        "ratio",
    )
    if (real := real_embeddings(options)) is not None:
        X = more_embeddings(real, 200_000 // shrink)
        for k in (77, 256):
            compare_update(f"embeddings, {X.shape[1]}, {k}", X, k, metric="cosine")
    for name, X, y in data_sets(options, "vectors"):
        k = max(len(set(y)), 8)
        compare_update(f"{name} ({len(X):,} rows), {X.shape[1]}, {k}", X, k)
    for d, k, events in shapes:
        compare_update(f"blobs, {d}, {k}", blobs(events, d, k), k)
    for d, k, events in shapes[1::2]:
        compare_update(f"float32 blobs, {d}, {k}", blobs(events, d, k).astype(np.float32), k)
    for d, k, events in shapes[1:]:
        compare_update(f"overlapping, {d}, {k}", blobs(events // 2, d, k, box=0.5), k)

    table("k-means `update_one` with a dict, events/s", "dimensions, k", "ours", "river", "ratio")
    for d, k, _ in shapes[:2]:
        compare_one(blobs(200_000 // shrink, d, k), k)

    table("k-means `predict`, events/s", "dimensions, k", "ours", "MiniBatchKMeans", "ratio")
    for d, k, events in shapes:
        compare_predict(f"{d}, {k}", blobs(events // 2, d, k), k)

    table("k-means settings, on 8-D blobs with k = 16, events/s", "setting", "ours")
    X = blobs(1_000_000 // shrink, 8, 16) + 20
    row("default", per_second(ours(X, 16)))
    row('`n_clusters="auto"`', per_second(ours(X, "auto")))
    for half_life in (100_000, 1000):
        row(f"`half_life={half_life}`", per_second(ours(X, 16, half_life=half_life)))
    for metric in ("cosine", "correlation", "kl", "haversine"):
        rows = X[:, :2].copy() if metric == "haversine" else X
        row(f'`metric="{metric}"`', per_second(ours(rows, 16, metric=metric)))
    row("a random walk in place of blobs", per_second(ours((X - X.mean(0)).cumsum(0), 16)))
    row("the first 1,000 events only", per_second(ours(X[:1000], 16)))
