"""What each patch to numba is worth: the models with all of them, and then without each."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import blobs, in_batches, per_second, row, seconds, table

NEEDS_NO_COMPILING = "quick loading"
COMPILED_AT_ONCE = 2  # Compiling is measured in processor time.


def workloads(events):
    from stream_cluster import IncrementalDBSCAN, OnlineKMeans

    return {
        "k-means 2-D": (OnlineKMeans(10), blobs(10 * events, 2, 10)),
        "k-means 64-D": (OnlineKMeans(10), blobs(events, 64, 10)),
        "DBSCAN 2-D": (IncrementalDBSCAN(0.2, 10, window=20_000), blobs(events, 2, 10, box=20)),
        "DBSCAN 16-D": (IncrementalDBSCAN(3.5, 10, window=5000), blobs(events // 5, 16, 10)),
    }


def work(without, events):
    """In a process of its own. Few events compile or load the kernels, and many time them."""
    from stream_cluster.compiled import patches

    patches.IN_USE.discard(without)
    if without == "no reference counts":  # Code that counts them needs numba's runtime loaded.
        patches.IN_USE.discard(NEEDS_NO_COMPILING)
    for model, X in workloads(2000).values():
        model.update(X)
    figures = {"ready": time.process_time()}
    for name, (model, X) in workloads(events).items() if events else ():
        spent = min(seconds(partial(in_batches, model.clone().update, X)) for _ in range(3))
        figures[name] = len(X) / spent
    return figures


def in_process(caches, without, events=0):
    cache = Path(caches, "all" if without == NEEDS_NO_COMPILING else without)
    command = [sys.executable, "-m", "benchmarks.patches", without, str(events)]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    figures = json.loads(subprocess.check_output(command, env=environment))
    return figures | {"bytes": sum(file.stat().st_size for file in cache.rglob("*.nbc"))}


def run(options):
    from stream_cluster.compiled.patches import IN_USE

    variants = ["all", *sorted(IN_USE)[: 1 if options.quick else None]]
    compiled = [name for name in variants if name != NEEDS_NO_COMPILING]
    names = list(workloads(0))
    with tempfile.TemporaryDirectory() as caches, ThreadPoolExecutor(COMPILED_AT_ONCE) as pool:
        first = dict(zip(compiled, pool.map(partial(in_process, caches), compiled), strict=True))
        table("Patches to numba", "left out", "first start", "later starts", "cache", *names)
        for name in variants:
            figures = in_process(caches, name, 5000 if options.quick else 100_000)
            ready = min(figures["ready"], in_process(caches, name)["ready"])
            row(
                "none" if name == "all" else name,
                f"{first.get(name, first['all'])['ready']:.1f} s",
                f"{ready:.2f} s",
                f"{figures['bytes'] / 1e6:.1f} MB",
                *(per_second(figures[workload]) for workload in names),
            )


if __name__ == "__main__":
    print(json.dumps(work(sys.argv[1], int(sys.argv[2]))))
