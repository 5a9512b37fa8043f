"""DBSCAN's worst cases, large windows in many dimensions, and snapshots of a large window."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import in_batches, per_second, row, seconds, table
from benchmarks.dbscan import MIN_SAMPLES, latencies, noisy_blobs, slide
from stream_cluster import IncrementalDBSCAN, load, suggest_eps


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


def run(options):
    windows = (1000, 10_000) if options.quick else (100_000, 1_000_000)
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

    table(f"A 2-D window of {windows[1]:,} points", "work", "seconds")
    model = IncrementalDBSCAN(0.035, MIN_SAMPLES, window=windows[1])
    in_batches(model.update, noisy_blobs(2, 2 * windows[1]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        row("a report", f"{seconds(model.report, 2):.3f}")
        row("the stream's stall for a snapshot", f"{seconds(model.to_state, 2):.3f}")
        row("`save`", f"{seconds(lambda: model.save(path)):.3f}")
        row("`load`", f"{seconds(lambda: load(path)):.3f}")
