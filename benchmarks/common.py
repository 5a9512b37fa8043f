"""Data, clocks and tables for the suites."""

import ctypes
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

BATCH = 1024


def blobs(events, dimensions, k, box=10.0, noise=0.0, seed=0):
    """Unit Gaussians with centres in a box of ±`box`, and a share of uniform noise."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(events, dimensions))
    X += random.uniform(-box, box, (k, dimensions))[random.integers(k, size=events)]
    strays = random.random(events) < noise
    X[strays] = random.uniform(-box, box, (strays.sum(), dimensions))
    return X


def real_embeddings(options):
    """The sentence embeddings in `--data`, if there are any."""
    paths = sorted((options.data / "text").glob("*.parquet")) if options.data else []
    return pl.read_parquet(paths[0])["embedding"].to_numpy().astype(np.float32) if paths else None


def more_embeddings(real, events):
    """Each is a real one, plus 0.35 of the difference of two others and a little noise."""
    random = np.random.default_rng(0)
    base, a, b = random.integers(len(real), size=(3, events))
    X = real[base] + np.float32(0.35) * (real[a] - real[b])
    X += np.float32(0.01) * random.standard_normal(X.shape, np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def data_sets(options, *folders):
    for folder in folders if options.data else ():
        for path in sorted((options.data / folder).glob("*.parquet")):
            frame = pl.read_parquet(path)
            yield path.stem, frame.drop("label").to_numpy(order="c"), frame["label"].to_numpy()


def longest_stream(options, usual, quick):
    return options.events or (quick if options.quick else usual)


def seconds(work, repeats=1):
    """The best of `repeats` runs."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - start)
    return best


def in_batches(call, X):
    for start in range(0, len(X), BATCH):
        call(X[start : start + BATCH])


def resident_bytes():
    ctypes.CDLL(None).malloc_trim(0)  # so that memory already freed does not count
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def in_fresh_process(function, *arguments):
    """So that memory freed by earlier work does not hide what this work takes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def per_second(rate):
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if rate >= size:
            return f"{rate / size:.3g}{suffix}"
    return f"{rate:.0f}"


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
