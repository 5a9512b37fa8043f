"""Each feature through each interface, short and long, on a log that is not made of blobs."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.commands import COMMAND, clustering
from benchmarks.common import BATCH, per_second, row, seconds, table
from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans, suggest_eps

FEATURES = ["latency", "size", "depth"]
WINDOW = 50_000
MOST_SINGLE_EVENTS = 300_000
KMEANS, DBSCAN = ["kmeans", "-k", 12], ["dbscan", "--eps", 0.3]
FORMATS = {
    "jsonl": pl.DataFrame.write_ndjson,
    "jsonl.gz": partial(pl.DataFrame.write_ndjson, compression="gzip"),
    "jsonl.zst": partial(pl.DataFrame.write_ndjson, compression="zstd"),
    "json": pl.DataFrame.write_json,
    "csv": pl.DataFrame.write_csv,
    "tsv": partial(pl.DataFrame.write_csv, separator="\t"),
    "parquet": pl.DataFrame.write_parquet,
}
OPTIONS = [
    (["kmeans"], ""),
    (KMEANS, "--scale robust"),
    (KMEANS, "--time time --half-life 10m"),
    (KMEANS, "--time time --sort"),
    (KMEANS, "--key host"),
    (KMEANS, "--key host --time time --forget-keys-after 1h"),
    (KMEANS, "--where route=search"),
    (KMEANS, "--keep host,route"),
    (KMEANS, "--anomalies @anomalies.jsonl --changes @changes.jsonl --alert-rate 0.01"),
    (KMEANS, "--reports @reports.jsonl --report-every 10000"),
    (KMEANS, "--snapshot-every 100000"),
    (KMEANS, "--record @recording.jsonl"),
    (KMEANS, "--two-pass"),
    (KMEANS, "--serve 0"),
    (KMEANS, "--features latency,log(size),category(route)"),
    (KMEANS, "--time time --every 1m --key host"),
    (["watch"], ""),
    (["watch"], "--key host --incidents @incidents.jsonl"),
    (["dbscan"], ""),
    (DBSCAN, "--time time --window 10m"),
    (DBSCAN, "--key host --window 1000"),
    (DBSCAN, "--entity host"),
    (DBSCAN, "--changes @changes.jsonl"),
    (DBSCAN, "--reports @reports.jsonl --report-every 100000"),
    (DBSCAN, "--snapshot-every 100000"),
]


def requests(events):
    """Skewed, rounded and slowly drifting measurements of six routes, a hundred a second."""
    random, at = np.random.default_rng(7), np.arange(events)
    route = random.zipf(1.6, events) % 6
    typical = random.uniform(1, 3.5, (6, 3))[route] + 0.3 * np.sin(at / 300_000)[:, None]
    X = np.exp(typical + 0.15 * random.standard_t(5, (events, 3)).clip(-6, 6)).round(2)
    routes = pl.Series(["home", "search", "cart", "pay", "login", "help"])
    return pl.DataFrame(X, FEATURES, orient="row").with_columns(
        time=pl.Series(1_700_000_000_000 + 10 * at)
        .cast(pl.Datetime("ms"))
        .dt.to_string("%FT%T%.3fZ"),
        host="web" + pl.Series(random.zipf(1.3, events) % 100).cast(pl.String),
        route=routes.gather(route),
    )


def models(X):
    """Each with the rows that it can take."""
    places = X[:, :2] % 80
    yield "k-means", OnlineKMeans(12), X
    yield "k-means, automatic k", OnlineKMeans("auto"), X
    yield "k-means, half-life 10m", OnlineKMeans(12, half_life="10m"), X
    for metric in ("cosine", "correlation", "kl", "haversine"):
        yield (
            f"k-means, {metric}",
            OnlineKMeans(12, metric=metric),
            places if metric == "haversine" else X,
        )
    for metric in ("euclidean", "manhattan", "chebyshev", "cosine", "correlation", "haversine"):
        rows = places if metric == "haversine" else X
        eps = suggest_eps(rows[:WINDOW], metric=metric)
        yield f"DBSCAN, {metric}", IncrementalDBSCAN(eps, metric=metric, window=WINDOW), rows
    yield "Detector", Detector(), X
    yield "DBSCAN, window 10m", IncrementalDBSCAN(suggest_eps(X[:WINDOW]), window="10m"), X


def batched(model, X):
    model, times = model.clone(), np.arange(len(X)) / 100

    def work():
        for start in range(0, len(X), BATCH):
            model.update(X[start : start + BATCH], times=times[start : start + BATCH])

    return per_second(len(X) / seconds(work))


def singly(model, X):
    model, events = model.clone(), [dict(enumerate(x)) for x in X[:MOST_SINGLE_EVENTS].tolist()]

    def work():
        for at, event in enumerate(events):
            model.update_one(event, time=at / 100)

    return per_second(len(events) / seconds(work))


def compare_models(frame, sizes):
    table("Models, events/s", "model", *(f"`update`, {size:,}" for size in sizes), "`update_one`")
    for name, model, X in models(frame[FEATURES].to_numpy(order="c")):
        singly(model, X[:2000])  # loads the kernels
        row(name, *(batched(model, X[:size]) for size in sizes), singly(model, X))


def compare_iterables(frame, sizes):
    def slices(size):
        return frame[FEATURES].head(size).iter_slices(BATCH)

    sources = {
        "dicts": lambda size: (x for part in slices(size) for x in part.to_dicts()),
        "rows": lambda size: (x for part in slices(size) for x in part.rows()),
        "arrays": lambda size: (part.to_numpy() for part in slices(size)),
        "frames": slices,
    }
    table("`Engine.run` on a generator, events/s", "of", *(f"{size:,}" for size in sizes))
    for name, source in sources.items():
        engines = {size: Engine(OnlineKMeans(12)) for size in sizes}
        row(name, *(per_second(n / seconds(partial(engines[n].run, source(n)))) for n in sizes))


def piped(log):
    with subprocess.Popen(["cat", log], stdout=subprocess.PIPE) as cat:
        command = [*COMMAND, *map(str, KMEANS), "-", "--output", "-"]
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        return seconds(lambda: subprocess.run(command, stdin=cat.stdout, check=True, **quiet))


def command_times(frame, folder):
    for name, write in FORMATS.items():
        write(frame, path := folder / f"log.{name}")
        yield f"`kmeans -k 12` on `.{name}`", clustering(path, command=KMEANS, repeats=1)
        if name != "jsonl":
            path.unlink()
    yield "JSON Lines from one pipe to another", piped(log := folder / "log.jsonl")
    for command, options in OPTIONS:
        arguments = [*options.replace("@", f"{folder}/").split(), "--overwrite"]
        shown = " ".join(map(str, [*command, *options.replace("@", "").split()]))
        yield f"`{shown}`", clustering(log, *arguments, command=command, repeats=1)


def compare_commands(frame, sizes):
    table("Whole commands, seconds", "command", *(f"{size:,}" for size in sizes))
    with tempfile.TemporaryDirectory() as folder:
        times = [dict(command_times(frame.head(size), Path(folder))) for size in sizes]
    for name in times[0]:
        row(name, *(f"{of_size[name]:.2f}" for of_size in times))


def run(options):
    sizes = (1000, 100_000) if options.quick else (1000, 1_000_000, 10_000_000)
    frame = requests(sizes[-1])
    compare_models(frame, sizes)
    compare_iterables(frame, sizes)
    compare_commands(frame, sizes)
