"""A million young keys through each command, and what a key costs once it is past warm-up."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import COMMAND
from benchmarks.common import row, table

COMMANDS = (("kmeans",), ("dbscan", "--eps", "1"), ("watch",))
PAST_WARM_UP = 600  # events


def write_log(folder, keys, each, features):
    """Every key has `each` events, in random order among the others'."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame({f"f{j}": random.normal(size=keys * each) for j in range(features)})
    names = "host-" + pl.Series(random.permutation(keys * each) % keys).cast(pl.String)
    frame.with_columns(key=names).write_parquet(log := Path(folder, f"{keys}x{each}.parquet"))
    return log


def measure(command, log, *options):
    """Seconds and peak bytes of a run with a new state, and the bytes of its snapshot."""
    with tempfile.TemporaryDirectory() as state:
        arguments = [*COMMAND, *command, log, "--key", "key", "--state", state, *options]
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        took = time.perf_counter() - start
        assert process.returncode == 0
        return took, usage.ru_maxrss * 1024, Path(state, "snapshot.zip").stat().st_size


def run(options):
    keys, mature = (100_000, 1500) if options.quick else (1_000_000, 3000)
    with tempfile.TemporaryDirectory() as folder:
        small, log = write_log(folder, 10, PAST_WARM_UP, 4), write_log(folder, keys, 5, 4)
        title = f"{keys:,} keys of 5 events and 4 features, with --state"
        table(title, "command", "seconds", "peak memory", "snapshot")
        for command in COMMANDS:
            measure(command, small)  # compiles
            took, peak, stored = measure(command, log)
            row(command[0], f"{took:.1f}", f"{peak / 1e6:,.0f} MB", f"{stored / 1e6:,.0f} MB")

        few, many = (
            measure(("watch",), write_log(folder, count, PAST_WARM_UP, 1), "--batch-size", "100000")
            for count in (mature, 2 * mature)
        )
        table(f"watch, for each key of {PAST_WARM_UP:,} events", "peak memory", "snapshot")
        row(*(f"{(many[i] - few[i]) / mature / 1e3:.1f} kB" for i in (1, 2)))
