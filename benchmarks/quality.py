"""How good the clusters are: SSE after one pass, automatic k and eps."""

import numpy as np
from scipy.stats import anderson, gmean
from sklearn.cluster import DBSCAN, KMeans, MiniBatchKMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min

from benchmarks.common import data_sets, in_batches, row, table
from stream_cluster import OnlineKMeans, suggest_eps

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
