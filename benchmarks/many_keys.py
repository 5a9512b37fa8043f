"""A million young keys through each command, and what a key costs once it is past warm-up."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import COMMAND
from benchmarks.common import in_fresh_process, resident_bytes, row, table
from stream_cluster import Detector, Engine
from stream_cluster.engine import Observer

COMMANDS = (("kmeans",), ("dbscan", "--eps", "1"), ("watch",))
PAST_WARM_UP = 600  # events


def write_log(folder, keys, each, features):
    """Every key has `each` events, in random order among the others'."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame({f"f{j}": random.normal(size=keys * each) for j in range(features)})
    names = "host-" + pl.Series(random.permutation(keys * each) % keys).cast(pl.String)
    frame.with_columns(key=names).write_parquet(log := Path(folder, f"{keys}x{each}.parquet"))
    return log


def measure(command, log):
    """Seconds and peak bytes of a run with a new state, and the bytes of its snapshot."""
    with tempfile.TemporaryDirectory() as state:
        arguments = [*COMMAND, *command, log, "--key", "key", "--state", state]
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        took = time.perf_counter() - start
        assert process.returncode == 0
        return took, usage.ru_maxrss * 1024, Path(state, "snapshot.zip").stat().st_size


def memory_with(keys):
    """The bytes held after the last snapshot, and at the peak."""
    random, marks = np.random.default_rng(0), []

    class Meter(Observer):
        reads_labels = False

        def saved(self):
            # The peak that getrusage gives would start from the parent's.
            peak = 1024 * int(
                re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
            )
            marks.append(np.array([resident_bytes(), peak]))

    def frames():
        for key in range(0, keys, 10):
            names = key + np.arange(10 * PAST_WARM_UP) % 10
            yield pl.DataFrame({"key": names, "x": random.normal(size=len(names))})

    with tempfile.TemporaryDirectory() as state:
        options = {"state": state, "observers": [Meter()]}
        Engine(Detector(), features="x", key="key", **options).run(frames())
    return marks[-1]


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

    # From one lot of keys to two, so that buffers and libraries do not count.
    few, many = (in_fresh_process(memory_with, count) for count in (mature, 2 * mature))
    held, peak = (many - few) / mature
    table(f"watch, for each key of {PAST_WARM_UP:,} events", "memory", "peak, with a snapshot")
    row(f"{held / 1e3:.1f} kB", f"{peak / 1e3:.1f} kB")
