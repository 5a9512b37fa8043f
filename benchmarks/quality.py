"""How good the clusters are: SSE after one pass, automatic k, log templates, topics and eps."""

import numpy as np
import polars as pl
from drain3.drain import Drain
from scipy.stats import anderson, gmean
from sklearn.cluster import DBSCAN, KMeans, MiniBatchKMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min

from benchmarks.common import data_sets, in_batches, row, table
from stream_cluster import OnlineKMeans, suggest_eps
from stream_cluster.features.words import word_vectors
from stream_cluster.models.text import masked

G_MEANS_CRITICAL_VALUE = 1.8692  # for a significance of 0.0001
G_MEANS_MOST = 200
FEW_CENTRES = 3, 8, 20
MOST_ROWS = 50_000


def sse(X, centres):
    return (pairwise_distances_argmin_min(X - X.mean(0), centres - X.mean(0))[1] ** 2).sum()


def streamed(k, X):
    model = OnlineKMeans(k)
    in_batches(model.update, X)
    return model.centers_


def both_orders(X):
    return X, np.random.default_rng(0).permutation(X)


def g_means(X):
    """Hamerly and Elkan's k, with all the data in hand: the most that a stream could hope for."""

    def split(centre, members):
        if len(members) < 16 or not np.ptp(members, axis=0).any():
            return [centre]
        halves = KMeans(2, n_init=1, random_state=0).fit(members).cluster_centers_
        test = anderson(members @ (halves[0] - halves[1]), method="interpolate")
        return list(halves) if test.statistic > G_MEANS_CRITICAL_VALUE else [centre]

    centres = [X.mean(0)]
    while len(centres) < G_MEANS_MOST:
        fit = KMeans(len(centres), init=np.array(centres), n_init=1).fit(X)
        parts = [split(c, X[fit.labels_ == i]) for i, c in enumerate(fit.cluster_centers_)]
        if sum(map(len, parts)) == len(centres):
            return len(centres)
        centres = [centre for part in parts for centre in part]
    return f"over {G_MEANS_MOST}"


def by_drain(texts):
    """Each line's template in Drain3's final tree, with its default settings."""
    drain = Drain()
    first = [drain.add_log_message(text)[0] for text in texts]
    return [(drain.match(t, "fallback") or f).cluster_id for t, f in zip(texts, first, strict=True)]


def by_cosine(X):
    model = OnlineKMeans("auto", metric="cosine")
    in_batches(model.update, X)
    return model.predict(X)


def agreement(truth, labels):
    return f"{adjusted_rand_score(truth, labels):.2f} ({len(set(labels))})"


def compare_text(folder):
    table(
        "Log templates: adjusted Rand index (clusters)",
        "data",
        "templates",
        "ours",
        "Drain3",
        "Drain3 on our masked lines",
    )
    for path in sorted(folder.glob("*.csv")):
        texts, truth = pl.read_csv(path).select("message", "template")
        found = by_cosine(word_vectors(texts)), by_drain(texts), by_drain(masked(texts))
        row(path.stem, truth.n_unique(), *(agreement(truth, labels) for labels in found))

    table(
        "Topics of embeddings: adjusted Rand index (clusters)",
        "data",
        "ours",
        "batch k-means given k",
    )
    for path in sorted(folder.glob("*.parquet")):
        embeddings, truth = pl.read_parquet(path).select("embedding", "topic")
        X = np.array(embeddings.to_list())
        batch = KMeans(truth.n_unique(), n_init=10, random_state=0).fit_predict(X)
        row(path.stem, agreement(truth, by_cosine(X)), agreement(truth, batch))
        waits = [messages_until_born(X, truth.to_numpy(), new) for new in truth.unique().sort()]
        prompt = [wait for wait in waits if wait is not None and wait <= 30]
        print(
            f"\nHeld back in turn, {len(prompt)} of {len(waits)} topics are born within 30 "
            f"messages, after {np.median(prompt):.0f} at the median."
        )


def messages_until_born(X, topics, new):
    """One topic is held back for two thirds of the stream. None if it never gets a birth."""
    others, random = np.flatnonzero(topics != new), np.random.default_rng(0)
    before, after = np.split(others, [2 * len(others) // 3])
    after = random.permutation(np.append(after, np.flatnonzero(topics == new)))
    model, is_new = OnlineKMeans("auto", metric="cosine"), topics[after] == new
    model.update(X[before])
    changes, labels = model.update(X[after]).changes, model.predict(X)
    own = np.bincount(labels[topics == new]).argmax()
    births = [one.event for one in changes if one.kind == "born" and one.cluster == own]
    return int(is_new[: births[0] - len(before)].sum()) if births else None


def compare_unscaled(sets):
    """Heavy tails and few centres make the worst local optima."""
    table("SSE over that of batch k-means, in order", "data", *(f"k = {k}" for k in FEW_CENTRES))
    for name, X, _ in sets:
        X = X[:MOST_ROWS]
        batches = {k: KMeans(k, n_init=10, random_state=0).fit(X).inertia_ for k in FEW_CENTRES}
        row(name, *(f"{sse(X, streamed(k, X)) / batch:.3f}" for k, batch in batches.items()))


def run(options):
    sets = list(data_sets(options, "shapes", "vectors"))
    sets = sets or [
        ("sorted blobs", *make_blobs(10_000, 4, centers=30, shuffle=False, random_state=0))
    ]
    round_sets = [entry for entry in sets if "chameleon" not in entry[0]]

    table(
        "SSE over that of batch k-means", "data", "in order", "shuffled", "MiniBatchKMeans in order"
    )
    ratios = []
    for name, X, y in round_sets:
        k = max(len(set(y)), 8)
        peer = MiniBatchKMeans(k, random_state=0)
        in_batches(peer.partial_fit, X)
        centres = [*(streamed(k, rows) for rows in both_orders(X)), peer.cluster_centers_]
        batch = KMeans(k, n_init=10, random_state=0).fit(X).inertia_
        ratios.append([sse(X, found) / batch for found in centres])
        row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]))
    row("geometric mean", *(f"{ratio:.3f}" for ratio in gmean(ratios)))

    if options.data:
        compare_unscaled(data_sets(options, "vectors", "anomaly"))
        compare_text(options.data / "text")

    table("Automatic k", "data", "labels", "in order", "shuffled", "batch G-means")
    gaussian = np.random.default_rng(0).normal(size=(20_000, 5))
    for name, X, y in [*round_sets, ("one Gaussian", gaussian, [0])]:
        row(
            name, len(set(y)), *(len(streamed("auto", rows)) for rows in both_orders(X)), g_means(X)
        )

    table("Adjusted Rand index of DBSCAN", "data", "min_samples", "suggested eps", "best eps found")
    for name, X, y in sets:
        for min_samples in (5, 10) if "chameleon" in name else ():
            eps = suggest_eps(X, min_samples)
            tried = [eps, *np.geomspace(eps / 2, eps * 2, 41)]
            scores = [
                adjusted_rand_score(y, DBSCAN(e, min_samples=min_samples).fit_predict(X))
                for e in tried
            ]
            row(name, min_samples, f"{scores[0]:.2f}", f"{max(scores):.2f}")
