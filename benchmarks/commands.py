"""Whole commands and the engine, on all cores."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import blobs, per_second, row, seconds, table
from stream_cluster import Engine, OnlineKMeans

COMMAND = [sys.executable, "-m", "stream_cluster"]
FEATURES = [f"f{j}" for j in range(8)]

RIVER_SCRIPT = """
import json, sys
from river.cluster import KMeans
model = KMeans(16, seed=0)
with open(sys.argv[1]) as lines, open(sys.argv[2], "w") as output:
    for position, line in enumerate(lines):
        cluster = model.learn_predict_one(json.loads(line))
        output.write(json.dumps({"position": position, "cluster": cluster}) + "\\n")
"""
POLARS_SCRIPT = """
import sys, polars as pl
frame = pl.read_ndjson(sys.argv[1]).with_row_index("position")
columns = dict(cluster=pl.col("position") % 16, score="f0", anomaly=pl.col("f1") > 0)
frame.select("position", **columns).write_ndjson(sys.argv[2])
"""
ECHO_SCRIPT = "import sys\nfor line in sys.stdin: print(line, end='', flush=True)"


def timed(command, repeats=3, before=lambda: None, **environment):
    def once():
        before()
        run = {"check": True, "capture_output": True, "env": os.environ | environment}
        return seconds(lambda: subprocess.run(list(map(str, command)), **run))

    return min(once() for _ in range(repeats))


def clustering(source, *options, command=("kmeans", "-k", 16), **how):
    state, output = source.with_name("state"), source.with_name("verdicts.jsonl")

    def clear():
        shutil.rmtree(state, ignore_errors=True)
        output.unlink(missing_ok=True)

    arguments = [*command, source, "--output", output, "--state", state, *options]
    return timed([*COMMAND, *arguments], before=clear, **how)


def write_files(frame, folder):
    """The same events in each format, and with 1% of the lines cut short."""
    frame.write_ndjson(folder / "log.jsonl")
    frame.write_ndjson(folder / "log.jsonl.gz", compression="gzip")
    frame.write_ndjson(folder / "log.jsonl.zst", compression="zstd")
    frame.write_json(folder / "log.json")
    frame.write_csv(folder / "log.csv")
    frame.write_parquet(folder / "log.parquet")
    for name in ("log.jsonl", "log.csv"):
        lines = (folder / name).read_text().splitlines()
        lines[50::100] = [line[:30] for line in lines[50::100]]
        (folder / f"bad-{name}").write_text("\n".join(lines) + "\n")


def throughput(frame, folder):
    events, log, scratch = len(frame), folder / "log.jsonl", folder / "peer.jsonl"
    write_files(frame, folder)
    frame.head(events // 10).write_ndjson(folder / "tenth.jsonl")
    river = (
        events
        / 10
        / timed([sys.executable, "-c", RIVER_SCRIPT, folder / "tenth.jsonl", scratch], 1)
    )
    polars = events / timed([sys.executable, "-c", POLARS_SCRIPT, log, scratch])
    plain = events / clustering(log)

    def show(name, rate):
        row(name, per_second(rate), f"{rate / plain:.2f}")

    table(
        f"`kmeans -k 16` on {events:,} events of 8 features",
        "input",
        "events/s",
        "against JSON Lines",
    )
    show("JSON Lines", plain)
    show("peer: a `json` and river script, on a tenth of it", river)
    show("peer: polars only reading it and writing four columns", polars)
    keys = np.random.default_rng(0).integers(1000, size=events)
    frame.with_columns(key=keys).with_columns(key=pl.format("k{}", "key")).write_ndjson(scratch)
    show("with `--key`, 1,000 keys", events / clustering(scratch, "--key", "key"))
    for name in ("jsonl.gz", "jsonl.zst", "json", "csv", "parquet"):
        show(f"`.{name}`", events / clustering(folder / f"log.{name}"))
    for name in ("jsonl", "csv"):
        show(f"`.{name}` with 1% bad lines", events / clustering(folder / f"bad-log.{name}"))
    dicts, array = frame.head(events // 4).to_dicts(), frame.to_numpy()
    sources = {
        "a list of dicts": (lambda: dicts, len(dicts)),
        "a generator of dicts": (lambda: iter(dicts), len(dicts)),
        "a generator of arrays": (lambda: iter(np.array_split(array, events // 1024)), events),
    }
    for name, (source, count) in sources.items():
        took = seconds(lambda source=source: Engine(OnlineKMeans(16)).run(source()), 2)
        show(f"`Engine.run` on {name}, no output", count / took)


def pipe_latency(command, frame):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    delays = []
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        for event in frame.to_dicts():
            time.sleep(0.005)
            start = time.perf_counter()
            process.stdin.write(json.dumps(event).encode() + b"\n")
            os.read(process.stdout.fileno(), 65536)
            delays.append(time.perf_counter() - start)
    return f"{np.quantile(delays[5:], 0.99) * 1e3:.1f} ms"


def waits(frame, folder):
    small = folder / "small.csv"
    frame.head(1000).write_csv(small)
    table("Waiting", "for", "time")
    row("`--help`", f"{timed([*COMMAND, '--help']):.2f} s")
    for model in ("kmeans", "dbscan"):
        row(f"`{model}` on 1,000 rows", f"{clustering(small, command=[model]):.2f} s")
        took = clustering(small, command=[model], repeats=1, XDG_CACHE_HOME=str(folder / model))
        row("the same on the first run, compiling", f"{took:.0f} s")
    ours = pipe_latency([*COMMAND, "kmeans", "-", "-k", "16", "--output", "-"], frame.head(700))
    bare = pipe_latency([sys.executable, "-c", ECHO_SCRIPT], frame.head(700))
    row("one event on an idle pipe, p99", f"{ours} (a bare echo: {bare})")


def run(options):
    frame = pl.DataFrame(blobs(100_000 if options.quick else 2_000_000, 8, 16).round(4), FEATURES)
    with tempfile.TemporaryDirectory() as folder:
        throughput(frame, Path(folder))
        waits(frame, Path(folder))
