"""`watch` and its `Detector`: pages on labelled series, ranks on tables, speed and memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from river import anomaly
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import minmax_scale

from benchmarks.anomaly import WARM_UP, by_river
from benchmarks.commands import COMMAND, timed
from benchmarks.common import (
    data_sets,
    in_batches,
    in_fresh_process,
    per_second,
    resident_bytes,
    row,
    seconds,
    table,
)
from stream_cluster import Detector

FALSE_PAGE_COST = 0.11  # of a window found at its start, in the benchmark's standard profile
QUIET = 50  # events without a flag after which a peer may page again, as for `watch`
HELD_OUT = ("apps", "cloud")  # whose even series played no part in choosing the settings

PEERS = {
    "HalfSpaceTrees": lambda X: by_river(anomaly.HalfSpaceTrees(seed=0), minmax_scale(X)),
    "LODA": lambda X: by_river(anomaly.LODA(seed=0), minmax_scale(X)),
    "IsolationForest (batch)": lambda X: -IsolationForest(random_state=0).fit(X).score_samples(X),
}
RIVER_SCRIPT = """
import json, sys
from river.anomaly import HalfSpaceTrees
model = HalfSpaceTrees(seed=0)
with open(sys.argv[1]) as lines:
    for line in lines:
        event = json.loads(line)
        del event["time"]
        if model.score_one(event) > 0.99:
            print(line, end="")
        model.learn_one(event)
"""


def worth(lateness):
    """About 1 at the start of a window, which is -1; 0 at its end; and about -1 long after it."""
    return -np.tanh(2.5 * lateness)


def numenta_points(windows, pages):
    """For one series: its points above never paging, the windows found, and the false pages."""
    pages = pages[(pages >= min(int(0.15 * len(windows)), 750)) & (windows[pages] >= 0)]
    points, found, costs = 0.0, 0, np.ones(len(pages))
    for number in np.unique(windows[windows > 0]):
        start, end = np.flatnonzero(windows == number)[[0, -1]]
        if len(hits := pages[(start <= pages) & (pages <= end)]):
            points += 1 + worth((hits[0] - end - 1) / (end - start + 1)) / worth(-1)
            found += 1
        lateness = (pages[pages > end] - end) / max(end - start, 1)
        costs[pages > end] = np.where(lateness > 3, 1, -worth(lateness))
    is_false = windows[pages] == 0
    return points - FALSE_PAGE_COST * costs[is_false].sum(), found, is_false.sum()


def numenta_score(series, pages):
    """100 is a page at the start of each window and no other. 0 is never paging."""
    windows = [one["window"].to_numpy() for one in series]
    points, found, false = np.sum(list(map(numenta_points, windows, pages)), axis=0)
    count = sum(len(np.unique(own[own > 0])) for own in windows)
    return 50 * points / count, f"{found:.0f} of {count}", f"{false:.0f}"


def pages_of_watch(path, series):
    fields = ["--key", "series", "--time", "timestamp", "--ignore", "window", "--incidents", "-"]
    done = subprocess.run([*COMMAND, "watch", path, *fields], check=True, capture_output=True)
    pages = [
        line for line in map(json.loads, done.stdout.splitlines()) if line["status"] != "resolved"
    ]
    for one in series:
        positions = [page["position"] for page in pages if page["key"] == one["series"][0]]
        yield np.flatnonzero(np.isin(one["position"], positions))


def pages_of_peer(detect, series):
    """With the one threshold that scores best, which `watch` has to do without."""
    scores = [
        detect(one.drop("position", "timestamp", "series", "window").to_numpy()) for one in series
    ]

    def pages(threshold):
        flags = (np.flatnonzero(own > threshold) for own in scores)
        return [own[np.diff(own, prepend=-2 * QUIET) > QUIET] for own in flags]

    thresholds = np.quantile(np.concatenate(scores), 1 - np.geomspace(1e-5, 0.05, 30))
    return max(map(pages, thresholds), key=lambda found: numenta_score(series, found)[0])


def paging(path, quick):
    series = pl.read_parquet(path).with_row_index("position").partition_by("series")
    pages = {"`watch`": list(pages_of_watch(path, series))}
    if not quick and "value" in series[0].columns:  # The peers are too slow for many metrics.
        pages |= {name: pages_of_peer(detect, series) for name, detect in PEERS.items()}
    columns = "score", "windows found", "false pages", "odd series", "even series"
    tuned_on = "the odd ones" if path.stem in HELD_OUT else "all"
    title = f"The Numenta score on the {len(series)} series of {path.stem}, tuned on {tuned_on}"
    table(title, "detector", *columns)
    for name, own in pages.items():
        score, *counts = numenta_score(series, own)
        halves = (numenta_score(series[start::2], own[start::2])[0] for start in (0, 1))
        row(name, f"{score:.1f}", *counts, *(f"{half:.1f}" for half in halves))


def ranking(sets, most):
    detectors = {"`Detector`": lambda X: Detector().update(X).scores} | PEERS
    table("ROC-AUC / average precision on shuffled tables, not scaled", "data", *detectors)
    results = []
    for name, X, y in sets:
        rows = np.random.default_rng(0).permutation(len(X))[:most]
        if (labels := y[rows][WARM_UP:]).any():
            scores = [detect(X[rows])[WARM_UP:] for detect in detectors.values()]
            results.append(
                [(roc_auc_score(labels, s), average_precision_score(labels, s)) for s in scores]
            )
            row(name, *(f"{auc:.3f} / {precision:.2f}" for auc, precision in results[-1]))
    row("mean", *(f"{auc:.3f} / {precision:.2f}" for auc, precision in np.mean(results, axis=0)))


def readings(events, features):
    return np.random.default_rng(0).normal(0.5, 0.1, (events, features))


def speed(events):
    table("Events a second", "work", "ours", "HalfSpaceTrees", "ratio")

    def show(work, ours, theirs):
        row(work, per_second(ours), per_second(theirs), f"{ours / theirs:.1f}")

    def compare_models(X):
        few = X[: events // 50]
        ours = len(X) / seconds(lambda: in_batches(Detector().update, X), 3)
        theirs = len(few) / seconds(lambda: by_river(anomaly.HalfSpaceTrees(seed=0), few))
        show(f"`Detector.update`, {X.shape[1]}-D", ours, theirs)

    for features in (1, 8):
        compare_models(readings(events, features))
    frame = pl.DataFrame(readings(events, 8)).with_columns(time=1.8e9 + pl.int_range(events))
    with tempfile.TemporaryDirectory() as folder:
        frame.write_ndjson(log := Path(folder, "log.jsonl"))
        frame.head(events // 10).write_ndjson(tenth := Path(folder, "tenth.jsonl"))
        ours = events / timed([*COMMAND, "watch", log], 2)
        theirs = events / 10 / timed([sys.executable, "-c", RIVER_SCRIPT, tenth], 1)
    show("`watch` on JSON Lines, 8-D, whole process", ours, theirs)


def bytes_for_a_key(keys):
    X, times = readings(3000, 1), 1800.0 * np.arange(3000)
    Detector().update(X, times=times)
    before, models = resident_bytes(), [Detector() for _ in range(keys)]
    for model in models:
        model.update(X, times=times)
    return (resident_bytes() - before) / keys


def run(options):
    if options.data:
        for path in sorted((options.data / "series").glob("*.parquet")):
            paging(path, options.quick)
        ranking(data_sets(options, "anomaly"), 700 if options.quick else 10_000)
    speed(10_000 if options.quick else 1_000_000)
    table("Memory", "work", "bytes")
    each = in_fresh_process(bytes_for_a_key, 200 if options.quick else 2000)
    row("a `Detector` of one feature, past warm-up", f"{each:,.0f}")
