"""The bounds of `Patterns` and `Topics`: memory and speed on lines that never repeat."""

import time

import numpy as np

from benchmarks.common import in_fresh_process, per_second, resident_bytes, row, table
from stream_cluster import Patterns, Topics

BATCH = 5000


def noise(random, count, words):
    """Lines of random words of seven letters."""
    letters = random.integers(ord("a"), ord("z") + 1, (count, words, 8), np.uint8)
    letters[:, :, -1] = ord(" ")
    return [line.tobytes().decode() for line in letters]


def soak(kind, lines, words):
    """The rate, the megabytes gained by half way and by the end, and the clusters then."""
    model, random, spent, sizes = kind(), np.random.default_rng(0), 0.0, []
    kind().update(noise(random, 10, words))
    before, batch = resident_bytes(), max(BATCH * 8 // words, 10)
    for _ in range(2):
        for _ in range(max(lines // 2 // batch, 1)):
            texts, start = noise(random, batch, words), time.perf_counter()
            model.update(texts)
            spent += time.perf_counter() - start
        sizes.append(f"{(resident_bytes() - before) / 1e6:.0f}")
    clusters = len(model.report(descriptions=False).clusters)
    return f"{model.events:,}", per_second(model.events / spent), *sizes, f"{clusters:,}"


def run(options):
    lines = 400_000 if options.quick else 10_000_000
    table(
        "Pure noise", "model", "words a line", "lines", "a second", "MB half way", "MB", "clusters"
    )
    for kind in Patterns, Topics:
        for words, count in (8, lines), (2000, max(lines // 200, 24_000)):
            row(f"`{kind.__name__}`", f"{words:,}", *in_fresh_process(soak, kind, count, words))
