"""Long drifting runs through the engine with snapshots on: memory, size and speed stay flat."""

import math
import tempfile
import time
from functools import partial
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
from sklearn.cluster import DBSCAN

from benchmarks import texts
from benchmarks.common import (
    in_fresh_process,
    longest_stream,
    per_second,
    resident_bytes,
    row,
    table,
)
from stream_cluster import (
    Engine,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    Patterns,
    Topics,
    load,
)

CHUNK = 100_000
STAGES = 5


def drifting_blobs(sizes):
    random = np.random.default_rng(0)
    centres = random.uniform(-20, 20, (10, 2))
    for size in sizes:
        centres += random.normal(size=centres.shape) / 2
        X = centres[random.integers(10, size=size)] + random.normal(size=(size, 2))
        X[::50] = centres.mean(0) + random.uniform(-40, 40, X[::50].shape)
        yield X


def drifting_texts(make, sizes):
    for size, end in zip(sizes, accumulate(sizes), strict=True):
        yield make(size, end - size).to_frame()


def soak(model, make_chunks, events):
    chunks_per_stage = math.ceil(events / STAGES / CHUNK)
    size = events // STAGES // chunks_per_stage
    chunks = make_chunks([size] * chunks_per_stage * STAGES)

    def source(folder):
        for stage in range(1, STAGES + 1):
            began = time.perf_counter()
            yield from islice(chunks, chunks_per_stage)
            rate = per_second(size * chunks_per_stage / (time.perf_counter() - began))
            stored = max((path.stat().st_size for path in folder.glob("*.zip")), default=0)
            sizes = f"{resident_bytes() / 1e6:.0f} MB", f"{stored / 1e3:,.0f} kB"
            row(model, f"{stage * size * chunks_per_stage:,}", rate, *sizes)

    with tempfile.TemporaryDirectory() as folder:
        Engine(model, state=folder, snapshot_every="1s").run(source(Path(folder)))
        if isinstance(model, IncrementalDBSCAN):
            print(f"\nEqual to scikit-learn at the end: {is_exact(load(folder))}")


def is_exact(model):
    points = model.points()
    batch = DBSCAN(model.eps, min_samples=model.min_samples, algorithm="kd_tree").fit(points.X)
    ours, theirs = points.labels[points.is_core], batch.labels_[points.is_core]
    return (
        np.array_equal(points.is_core.nonzero()[0], batch.core_sample_indices_)
        and np.array_equal(points.labels == -1, batch.labels_ == -1)
        and len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))
    )


def run(options):
    """The faster the model, the longer its run."""
    longest = longest_stream(options, 100_000_000, 2_000_000)
    runs = [
        (OnlineKMeans(10, half_life=200_000), drifting_blobs, 1),
        (IncrementalHDBSCAN(window=100_000), drifting_blobs, 10),
        (Patterns(), partial(drifting_texts, texts.log_lines), 5),
        (Topics(half_life=200_000), partial(drifting_texts, texts.stories), 10),
        (IncrementalDBSCAN(0.11, 10, window=100_000), drifting_blobs, 2),
    ]
    table("Soak", "model", "events", "events/s", "memory", "snapshot")
    for model, make_chunks, shrink in runs:
        if options.only.search(type(model).__name__):
            in_fresh_process(soak, model, make_chunks, longest // shrink)
