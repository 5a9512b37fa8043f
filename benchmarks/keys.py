"""The peak memory of a command with many small keys, and of keys that differ in their fields."""

import os
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from benchmarks.commands import COMMAND
from benchmarks.common import row, table


def cost(*arguments):
    """The peak memory, and the processor's time."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*COMMAND, *arguments], **quiet)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    return f"{usage.ru_maxrss * 1024 / 1e6:,.0f} MB", f"{usage.ru_utime + usage.ru_stime:.1f} s"


def peak_memory(frame, *command):
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(log := Path(folder, "log.parquet"))
        return cost(*command, log, "--key", "key", "--state", Path(folder, "state"))[0]


def watching_telegraf(keys, measurements, rounds):
    """Each measurement has 13 fields of its own."""
    random = np.random.default_rng(0)
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as log:
        for step, key in product(range(rounds), range(keys)):
            name, values = f"m{key % measurements}", random.normal(50, size=13).round(3).tolist()
            fields = {f"{name}_{at}": value for at, value in enumerate(values)}
            record = {"fields": fields, "name": name, "tags": {"host": f"h{key // measurements}"}}
            log.write(orjson.dumps(record | {"timestamp": 1_700_000_000 + 10 * step}) + b"\n")
        log.flush()
        return cost("watch", log.name, "--key", "name,tags.host")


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
    keys, rounds = (60, 20) if options.quick else (1000, 500)
    table(f"`watch` on {keys:,} keys of 13 fields each", "fields in all", "memory", "processor")
    for measurements in (1, 30):
        row(13 * measurements, *watching_telegraf(keys, measurements, rounds))
