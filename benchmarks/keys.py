"""The peak memory of a command with many small keys."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import COMMAND
from benchmarks.common import row, table


def peak_memory(frame, *command):
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(log := Path(folder, "log.parquet"))
        arguments = [*COMMAND, *command, log, "--key", "key", "--state", Path(folder, "state")]
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    return f"{usage.ru_maxrss * 1024 / 1e6:,.0f} MB"


def run(options):
    keys, random = 100 if options.quick else 10_000, np.random.default_rng(0)
    table(f"Peak memory with {keys:,} keys", "events for each key", "k-means", "DBSCAN")
    for each in (30, 100):
        frame = pl.DataFrame(random.normal(size=(keys * each, 4)), list("abcd"), orient="row")
        frame = frame.with_columns(key=random.integers(keys, size=len(frame)))
        row(
            each,
            peak_memory(frame, "kmeans", "-k", "4"),
            peak_memory(frame, "dbscan", "--eps", "1"),
        )
