"""Text and buckets against plain numbers, and the plain command on real tables and logs."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import adjusted_rand_score

from benchmarks.commands import clustering
from benchmarks.common import per_second, row, table
from stream_cluster import Engine, OnlineKMeans

LINES = [
    "accepted connection from 10.2.{}.{} on port 443",
    "request {} for /api/orders took {} ms",
    "user u{} failed to log in after {} attempts",
    "cache eviction removed {} entries in {} ms",
    "block blk_{} of size {} was written to the replica",
]
# The file, the field with the true groups, k, and the features.
LABELLED = [
    ("streams/penguins.csv", "species", 3, None),
    ("text/hdfs.csv", "template", "auto", "message"),
    ("text/bgl.csv", "template", "auto", "message"),
]


def requests(count):
    random = np.random.default_rng(0)
    kinds, numbers = random.integers(len(LINES), size=count), random.integers(250, size=(count, 2))
    return pl.DataFrame(
        {
            "time": (1.7e9 + np.arange(count) / 100).round(2),
            "host": pl.Series(random.integers(100, size=count)).cast(pl.String),
            "ms": random.lognormal(3, 1, count).round(2),
            "bytes": random.integers(100, 50_000, count),
            "port": random.integers(1000, size=count),
            "message": [
                LINES[kind].format(*pair) for kind, pair in zip(kinds, numbers, strict=True)
            ],
        }
    )


def rates(count):
    buckets = ["--time", "time", "--every", "1m"]
    sketches = ["--features", "count(),p95(ms),distinct(port)"]
    cases = {
        "`--features ms,bytes`": ["--features", "ms,bytes"],
        "`words(message)`": ["--features", "words(message)"],
        "`category(host),ms`": ["--features", "category(host),ms"],
        "`rate(bytes),ms` with `--time`": ["--features", "rate(bytes),ms", "--time", "time"],
        "`--every 1m`": buckets,
        "the same for each of 100 keys": [*buckets, "--key", "host"],
        "the same with `p95` and `distinct`": [*buckets, "--key", "host", *sketches],
    }
    table(f"`kmeans -k 16` on {count:,} JSON Lines of 6 fields", "with", "records/s", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        requests(count).write_ndjson(log := Path(folder, "log.jsonl"))
        found = {name: count / clustering(log, *words, repeats=2) for name, words in cases.items()}
    for name, rate in found.items():
        row(name, per_second(rate), f"{rate / next(iter(found.values())):.2f}")


def agreement(data):
    table("`kmeans --two-pass`, against the true groups", "file", "k", "clusters", "ARI")
    for name, truth, k, features in LABELLED:
        engine = Engine(OnlineKMeans(k), features=features, keep=truth, two_pass=True)
        pairs = [(one.fields[truth], one.cluster) for one in engine.stream(data / name)]
        score = adjusted_rand_score(*zip(*pairs, strict=True))
        row(name, k, len(engine.reports.overall().clusters), f"{score:.3f}")


def run(options):
    rates(50_000 if options.quick else 1_000_000)
    if options.data:
        agreement(options.data)
