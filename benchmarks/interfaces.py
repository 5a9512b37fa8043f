"""Each feature through each interface, short and long, on a log that is not made of blobs."""

import subprocess
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import texts
from benchmarks.commands import COMMAND, clustering
from benchmarks.common import BATCH, longest_stream, per_second, row, seconds, table
from benchmarks.kafka import CLIENTS, backlog, broker
from stream_cluster import (
    Detector,
    Engine,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    Patterns,
    Topics,
    suggest_eps,
)

FEATURES = ["latency", "size", "depth"]
WINDOW = 50_000
MOST_SINGLE_EVENTS = 100_000
MOST_EMBEDDINGS = 1_000_000  # 1.5 GB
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
    (["hdbscan"], ""),
    (["hdbscan"], "--time time --window 10m --changes @changes.jsonl"),
    (["hdbscan"], "--key host --window 1000"),
    (["patterns"], ""),
    (["patterns"], "--key host"),
    (["topics"], ""),
    (["topics"], "--time time --half-life 10m --changes @changes.jsonl"),
    (["topics"], "--key host"),
]
# By command: the model that it runs, and the fields that it reads.
MODELS = {
    "kmeans": (OnlineKMeans(12), FEATURES),
    "hdbscan": (IncrementalHDBSCAN(window=WINDOW), FEATURES),
    "patterns": (Patterns(), ["message"]),
    "topics": (Topics(), ["text"]),
}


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
        message=texts.log_lines(events),
        text=texts.stories(events),
    )


def log_for(command, frame):
    """A command of text gets its text alone, and the others get none."""
    if command in ("patterns", "topics"):
        return frame.select("time", "host", *MODELS[command][1])
    return frame.drop("message", "text")


def models(frame):
    """Each with the rows that it can take."""
    X = frame[FEATURES].to_numpy(order="c")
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
    yield "HDBSCAN", IncrementalHDBSCAN(window=WINDOW), X
    yield "HDBSCAN, haversine", IncrementalHDBSCAN(metric="haversine", window=WINDOW), places
    yield "Patterns", Patterns(), frame["message"]
    yield "Topics, words", Topics(), frame["text"]
    vectors = texts.embeddings(min(len(X), MOST_EMBEDDINGS))
    yield f"Topics, at most {len(vectors):,} embeddings", Topics(), vectors


def batched(model, X):
    model, times = model.clone(), np.arange(len(X)) / 100

    def work():
        for start in range(0, len(X), BATCH):
            model.update(X[start : start + BATCH], times=times[start : start + BATCH])

    return per_second(len(X) / seconds(work))


def singly(model, X):
    model, events = model.clone(), list(X[:MOST_SINGLE_EVENTS])
    if not isinstance(model, Patterns | Topics):
        events = [dict(enumerate(x.tolist())) for x in events]

    def work():
        for at, event in enumerate(events):
            model.update_one(event, time=at / 100)

    return per_second(len(events) / seconds(work))


def compare_models(frame, sizes, is_wanted):
    table("Models, events/s", "model", *(f"`update`, {size:,}" for size in sizes), "`update_one`")
    for name, model, X in models(frame):
        if is_wanted(name):
            singly(model, X[:2000]), batched(model, X[:2000])  # loads the kernels
            row(name, *(batched(model, X[:size]) for size in sizes), singly(model, X))


def engine_rate(model, source, events, **options):
    engine = Engine(model.clone(), **options)
    return per_second(events / seconds(lambda: engine.run(source)))


def compare_iterables(frame, sizes, is_wanted):
    def items(columns, size, split):
        return (
            item for part in frame[columns].head(size).iter_slices(BATCH) for item in split(part)
        )

    of_any = {"dicts": pl.DataFrame.to_dicts, "frames": lambda part: [part]}
    of_numbers = {"rows": pl.DataFrame.rows, "arrays": lambda part: [part.to_numpy()]}
    of_text = {"strings": pl.DataFrame.to_series}
    table("`Engine.run` on a generator, events/s", "model", "of", *(f"{size:,}" for size in sizes))
    for command, (model, columns) in MODELS.items():
        if is_wanted(command):
            engine_rate(model, frame[columns].head(1000), 1000)  # loads the kernels
            for name, split in (of_any | (of_numbers if columns == FEATURES else of_text)).items():
                row(
                    command, name, *(engine_rate(model, items(columns, n, split), n) for n in sizes)
                )


def piped(command, log):
    with subprocess.Popen(["cat", log], stdout=subprocess.PIPE) as cat:
        arguments = [*COMMAND, *map(str, command), "-", "--output", "-"]
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        return seconds(lambda: subprocess.run(arguments, stdin=cat.stdout, check=True, **quiet))


def command_times(frame, folder, is_wanted):
    def shown(words):
        return f"`{' '.join(map(str, words))}`"

    @cache
    def log(command):
        log_for(command, frame).write_ndjson(path := folder / f"{command}.jsonl")
        return path

    for suffix, write in FORMATS.items():
        if is_wanted(name := f"{shown(KMEANS)} on `.{suffix}`"):
            write(log_for("kmeans", frame), path := folder / f"log.{suffix}")
            yield name, clustering(path, command=KMEANS, repeats=1)
            path.unlink()
    for command in KMEANS, ["hdbscan"], ["patterns"], ["topics"]:
        if is_wanted(name := f"{shown(command)} from one pipe to another"):
            yield name, piped(command, log(command[0]))
    for command, options in OPTIONS:
        if is_wanted(name := shown([*command, *options.replace("@", "").split()])):
            arguments = [*options.replace("@", f"{folder}/").split(), "--overwrite"]
            yield name, clustering(log(command[0]), *arguments, command=command, repeats=1)


def compare_commands(frame, sizes, is_wanted):
    table("Whole commands, seconds", "command", *(f"{size:,}" for size in sizes))
    with tempfile.TemporaryDirectory() as folder:
        times = [dict(command_times(frame.head(size), Path(folder), is_wanted)) for size in sizes]
    for name in times[0]:
        row(name, *(f"{of_size[name]:.2f}" for of_size in times))


def compare_kafka(frame, sizes, is_wanted):
    table("A Kafka topic, events/s", "model", "client", *(f"{size:,}" for size in sizes))
    with broker() as cluster:
        for command in filter(is_wanted, MODELS):
            model, columns = MODELS[command]
            with ExitStack() as topics:
                messages = frame[columns].to_struct().struct.json_encode()
                urls = {
                    size: cluster.url(topics.enter_context(backlog(cluster, messages[:size])))
                    for size in sizes
                }
                for client in CLIENTS:
                    rate = partial(engine_rate, model, until_end=True, kafka_client=client)
                    rate(urls[sizes[0]], sizes[0])  # loads the kernels and the client
                    row(command, client, *(rate(url, size) for size, url in urls.items()))


def run(options):
    sizes = sorted({1000, longest_stream(options, 10_000_000, 100_000)})
    frame = requests(sizes[-1])
    for compare in compare_models, compare_iterables, compare_commands, compare_kafka:
        compare(frame, sizes, options.only.search)
