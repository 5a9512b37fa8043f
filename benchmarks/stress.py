"""The models' worst cases, large windows in many dimensions, and snapshots of large models."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import hdbscan, texts
from benchmarks.common import in_batches, longest_stream, per_second, row, seconds, table
from benchmarks.dbscan import MIN_SAMPLES, latencies, noisy_blobs, slide
from benchmarks.text_noise import noise
from stream_cluster import (
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    Patterns,
    Topics,
    load,
    suggest_eps,
)


def worst_cases(events, window):
    """Each with eps = 1."""
    random = np.random.default_rng(0)
    along, side = random.random(events), random.integers(2, size=events)
    yield (
        "two crowded strips just over eps apart",
        0.3 * along[:, None] + np.outer(side, [0.7072, -0.7072]),
    )
    angles, radius = 2 * np.pi * along, window / 15 / (2 * np.pi)
    yield "a long ring", radius * np.c_[np.cos(angles), np.sin(angles)]
    yield "a long chain, in order", np.c_[np.arange(events) / 8, np.zeros(events)]
    yield "copies of one point", np.ones((events, 2))
    yield "distinct points, all within eps", random.uniform(0, 0.7, (events, 2))
    yield "a stream that wanders for ever", random.normal(size=(events, 2)).cumsum(0) / 4


def worst_texts(events):
    random = np.random.default_rng(0)
    yield "lines that never repeat", noise(random, events, 8)
    yield "copies of one line", ["the disk is full"] * events
    yield (
        "one start, and endings that never repeat",
        [f"could not open the file {line}" for line in noise(random, events, 3)],
    )
    yield "lines of 2,000 words", noise(random, events // 200, 2000)


def stress_dbscan(windows):
    table("DBSCAN's worst cases", "data", "window", "events/s", "p99", "worst")
    for window in windows:
        for name, X in worst_cases(2 * window + 40_000, window):
            rate, *delays = slide(X, window, 1.0)
            row(name, f"{window:,}", per_second(rate), *latencies(*delays))

    table(
        "DBSCAN on blobs at the suggested eps", "dimensions", "window", "events/s", "p99", "worst"
    )
    for dimensions in (5, 8, 16, 32):
        for window in (size // 10 for size in windows):
            X = noisy_blobs(dimensions, window + 12_000)
            rate, *delays = slide(
                X, window, suggest_eps(X[:window], MIN_SAMPLES), latency_events=2000
            )
            row(dimensions, f"{window:,}", per_second(rate), *latencies(*delays))


def stress_hdbscan(window):
    table(f"HDBSCAN's worst cases, in a window of {window:,}", "data", "events/s", "longest pause")
    for name, X in worst_cases(2 * window, window):
        rate, _, longest = hdbscan.slide(X, window, "euclidean")
        row(name, per_second(rate), f"{longest * 1e3:.0f} ms")


def stress_text(kind, events):
    table(f"The worst cases of `{kind.__name__}`", "data", "lines", "lines/s", "clusters")
    kind().update(["loads the kernels"])
    for name, lines in worst_texts(events):
        model = kind()
        rate = len(lines) / seconds(partial(in_batches, model.update, lines))
        row(name, f"{len(lines):,}", per_second(rate), len(model.report().clusters))


def time_snapshots(model, X):
    in_batches(model.update, X)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        works = model.report, model.to_state, lambda: model.save(path), lambda: load(path)
        row(model, *(f"{seconds(work):.3f}" for work in works))


def run(options):
    events, is_wanted = longest_stream(options, 1_000_000, 10_000), options.only.search
    if is_wanted("IncrementalDBSCAN"):
        stress_dbscan((events // 10, events))
    if is_wanted("IncrementalHDBSCAN"):
        stress_hdbscan(events // 10)
    for kind in Patterns, Topics:
        if is_wanted(kind.__name__):
            stress_text(kind, events // 10)

    table("Large models, seconds", "model", "a report", "a snapshot's stall", "`save`", "`load`")
    for model, X in (
        (IncrementalDBSCAN(0.035, MIN_SAMPLES, window=events), noisy_blobs(2, 2 * events)),
        (IncrementalHDBSCAN(window=events // 10), noisy_blobs(2, events // 5)),
        (Patterns(), texts.log_lines(events)),
        (Topics(), texts.stories(events)),
    ):
        if is_wanted(type(model).__name__):
            time_snapshots(model, X)
