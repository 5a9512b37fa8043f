"""Draw the manual's pictures of the clustering models, from the models themselves."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from example_data import log_lines, orders, pickups

from stream_cluster import (
    Engine,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    Patterns,
    suggest_eps,
)

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = np.array(["#3b6ea5", "#e08a1e", "#3f9b6d", "#8a62b3", "#8c6d4f", "#d16ba5", "#2aa6b8"])
NOISE, FLAG = "#9a9a9a", "#c8372d"
RING = {"s": 70, "fc": "none", "ec": FLAG, "lw": 1.5}


def panels(count, caption, height=3.7, **options):
    figure, axes = plt.subplots(1, count, figsize=(10, height), layout="constrained", **options)
    figure.supxlabel(caption, fontsize=10)
    for panel in axes:
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set_color("#cccccc")
    return figure, axes


def colours(labels):
    return np.where(labels < 0, NOISE, COLOURS[labels % len(COLOURS)])


def draw_clusters():
    caption = "Colours are clusters, grey is noise, and red is flagged."
    figure, (numbers, places, logs) = panels(3, caption, height=3.2, width_ratios=[1, 1, 1.3])

    events = orders()
    verdicts = Engine(OnlineKMeans("auto")).label(events)
    X, labels = events.select("items", "price").to_numpy(), verdicts["cluster"].to_numpy()
    numbers.scatter(*X.T, s=5, c=colours(labels), linewidths=0)
    numbers.scatter(*X[verdicts["anomaly"].to_numpy()].T, **RING)
    numbers.set_title("kmeans: orders, by items and price", loc="left", fontsize=11)

    model = IncrementalHDBSCAN(metric="haversine", window=1200)
    model.update(pickups().select("latitude", "longitude")[:2400])
    points = model.points()
    places.scatter(*points.X.T[::-1], s=6, c=colours(points.labels), linewidths=0)
    places.set_title("hdbscan: taxi pickups", loc="left", fontsize=11)

    model = Patterns()
    verdicts = model.update([line.strip().split(" ", 1)[1] for line in log_lines()])
    clusters = sorted(model.report().clusters, key=lambda cluster: cluster.size)
    for row, cluster in enumerate(clusters):
        colour = FLAG if cluster.id in verdicts.labels[verdicts.anomalies] else COLOURS[cluster.id]
        logs.barh(row, cluster.size, height=0.3, left=40, color=colour, ec=colour)
        logs.text(cluster.size + 70, row, f"{cluster.size:,.0f}", va="center", fontsize=9)
        logs.text(40, row + 0.26, cluster.description, family="monospace", fontsize=9)
    logs.set(xlim=(0, 2200), ylim=(-0.4, len(clusters) - 0.3))
    logs.set_title("patterns: a log's lines", loc="left", fontsize=11)
    figure.savefig(DOCS / "clusters.png", dpi=100)


def draw_kmeans():
    random, places = np.random.default_rng(0), [[1, 1], [10, 2], [2, 10], [11, 11]]
    events = np.repeat(places, 1000, axis=0) + random.normal(size=(4000, 2))
    caption = "Dots are events, coloured by cluster. Crosses are the four centres."
    figure, axes = panels(3, caption, sharex=True, sharey=True)
    model, seen = OnlineKMeans(4), 0
    for panel, end in zip(axes, (1000, 2000, 4000), strict=True):
        model.update(events[seen:end])
        seen = end
        panel.scatter(*events[:end].T, s=4, c=colours(model.predict(events[:end])), linewidths=0)
        panel.scatter(*model.centers_.T, s=110, marker="X", c="black", ec="white")
        panel.set_title(f"After {end:,} events", loc="left", fontsize=11)
    figure.savefig(DOCS / "kmeans.png", dpi=100)


def draw_dbscan():
    events = pickups()
    places = events.select("latitude", "longitude").to_numpy()
    caption = "Large dots are core points, small dots are border points, and crosses are noise."
    figure, axes = panels(3, caption, sharex=True, sharey=True)
    model, seen = IncrementalDBSCAN(0.3, 10, metric="haversine", window="1h"), 0
    for panel, end in zip(axes, (1500, 2300, 3300), strict=True):
        model.update(places[seen:end], times=6.0 * np.arange(seen, end))
        seen, points = end, model.points()
        (y, x), is_noise = points.X.T, points.labels < 0
        sizes = np.where(points.is_core, 16, 5) * ~is_noise
        panel.scatter(x, y, s=sizes, c=colours(points.labels), linewidths=0)
        panel.scatter(x[is_noise], y[is_noise], s=14, marker="x", c=NOISE, linewidths=0.8)
        title = f"At {events['time'][end][11:16]}: {len(model.report().clusters)} clusters"
        panel.set_title(title, loc="left", fontsize=11)
    figure.savefig(DOCS / "dbscan.png", dpi=100)


def shapes():
    random = np.random.default_rng(0)

    def blob(count, x, y, width):
        return random.normal([x, y], width, (count, 2))

    def arc(count, radius, turn):
        angles = random.uniform(0, turn, count)
        return blob(count, 0, 0, 0.25) + radius * np.column_stack([np.cos(angles), np.sin(angles)])

    noise = random.uniform([-9, -6], [9, 6], (80, 2))
    parts = {
        "Round": [blob(400, x, y, 0.9) for x, y in ((-6, -2), (-2, 2.5), (1, -2), (6, 1))],
        "Curved, in noise": [
            arc(900, 5, 2 * np.pi),
            arc(400, 2.6, 4.5),
            blob(150, 0, 0, 0.3),
            noise,
        ],
        "Dense and sparse": [*(blob(400, -6, y, 0.17) for y in (-1, 0, 1)), blob(400, 3, 0, 2)],
    }
    return {name: random.permutation(np.vstack(part)) for name, part in parts.items()}


def draw_choosing():
    figure, axes = plt.subplots(3, 3, figsize=(10, 7), layout="constrained")
    figure.supxlabel("Each model has its automatic settings. Grey points are noise.", fontsize=10)
    for row, (name, X) in zip(axes, shapes().items(), strict=True):
        models = {
            "k-means": OnlineKMeans("auto"),
            "DBSCAN": IncrementalDBSCAN(suggest_eps(X)),
            "HDBSCAN": IncrementalHDBSCAN(),
        }
        row[0].set_ylabel(name, fontsize=11)
        for panel, (title, model) in zip(row, models.items(), strict=True):
            model.update(X)
            labels = model.predict(X) if title == "k-means" else model.points().labels
            ids = np.unique(labels[labels >= 0])
            numbers = np.where(labels < 0, -1, np.searchsorted(ids, labels))
            panel.scatter(*X.T, s=5, c=colours(numbers), linewidths=0)
            panel.set(xticks=[], yticks=[], xlim=(-9.5, 9.5), ylim=(-6.3, 6.3))
            panel.spines[:].set_color("#cccccc")
            panel.set_title(f"{title}: {len(ids)} clusters", loc="left", fontsize=11)
    figure.savefig(DOCS / "choosing.png", dpi=100)


def draw_anomalies():
    random = np.random.default_rng(0)
    events = random.normal(size=(6000, 2)) + 8 * random.integers(2, size=(6000, 1))
    events[[2000, 3500, 5000]] = [[9, -2], [-4, 11], [17, 13]]
    verdicts = OnlineKMeans(2).update(events)
    flagged = verdicts.anomalies.nonzero()[0]
    figure, (plane, scores) = panels(2, "A red ring is a flagged event.", width_ratios=[1, 2])
    plane.scatter(*events.T, s=5, c=colours(verdicts.labels), linewidths=0)
    plane.scatter(*events[flagged].T, **RING)
    plane.set_title("The events, by cluster", loc="left", fontsize=11)
    scores.scatter(verdicts.ids, verdicts.scores, s=5, c=colours(verdicts.labels), linewidths=0)
    scores.scatter(flagged, verdicts.scores[flagged], **RING)
    scores.axvspan(0, 500, color="#eeeeee")
    scores.text(250, 6, "warm-up", rotation=90, ha="center", va="center")
    scores.set(xticks=range(0, 6001, 1000), yticks=range(0, 13, 4), xlabel="event")
    scores.set_title("Their scores, in order of arrival", loc="left", fontsize=11)
    figure.savefig(DOCS / "anomalies.png", dpi=100)


draw_clusters()
draw_kmeans()
draw_dbscan()
draw_choosing()
draw_anomalies()
