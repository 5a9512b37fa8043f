"""Long drifting runs through the engine with snapshots on: memory, size and speed stay flat."""

import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.cluster import DBSCAN

from benchmarks.common import in_fresh_process, per_second, resident_bytes, row, table
from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans, load

CHUNK = 100_000
STAGES = 5


def drifting(events, note_progress):
    random = np.random.default_rng(0)
    centres = random.uniform(-20, 20, (10, 2))
    for done in range(CHUNK, events + 1, CHUNK):
        centres += random.normal(size=centres.shape) / 2
        X = centres[random.integers(10, size=CHUNK)] + random.normal(size=(CHUNK, 2))
        X[::50] = centres.mean(0) + random.uniform(-40, 40, X[::50].shape)
        yield X
        note_progress(done)


def soak(model, events):
    with tempfile.TemporaryDirectory() as folder:
        last = time.perf_counter()

        def note_progress(done):
            nonlocal last
            if done % (events // STAGES) == 0:
                took, last = time.perf_counter() - last, time.perf_counter()
                size = max(path.stat().st_size for path in Path(folder).glob("*.zip"))
                memory = f"{resident_bytes() / 1e6:.0f} MB"
                row(
                    model,
                    f"{done:,}",
                    per_second(events / STAGES / took),
                    memory,
                    f"{size / 1e3:,.0f} kB",
                )

        Engine(model, state=folder, snapshot_every="1s").run(drifting(events, note_progress))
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
    shrink = 50 if options.quick else 1
    table("Soak", "model", "events", "events/s", "memory", "snapshot")
    in_fresh_process(soak, OnlineKMeans(10, half_life=200_000), 100_000_000 // shrink)
    in_fresh_process(soak, IncrementalDBSCAN(0.11, 10, window=100_000), 50_000_000 // shrink)
