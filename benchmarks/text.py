"""`Patterns` and `Topics` against their peers: quality on the data in `--data`, and speed."""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import polars as pl
from river.cluster import TextClust
from river.feature_extraction import BagOfWords
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from benchmarks.common import BATCH, in_batches, per_second, row, seconds, table
from stream_cluster import Detector, Engine, Patterns, Topics
from stream_cluster.models.topics.embedding import load_embedder

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
DRAIN_SETUP = r"""
from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

def new_miner():
    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(r"\d+", "*")]
    return TemplateMiner(config=config)
"""
DRAIN_SCRIPT = f"""{DRAIN_SETUP}
import sys
miner = new_miner()
for line in open(sys.argv[1]):
    miner.add_log_message(line.rstrip())
for cluster in miner.drain.clusters:
    print(cluster.size, cluster.get_template())
"""


def new_miner():
    exec(DRAIN_SETUP, names := {})
    return names["new_miner"]()


def grouping_accuracy(truth, labels):
    """The share of lines whose group holds exactly the lines of their true template."""
    pairs, templates, groups = (
        Counter(zip(truth, labels, strict=True)),
        Counter(truth),
        Counter(labels),
    )
    right = (
        n for (template, group), n in pairs.items() if n == templates[template] == groups[group]
    )
    return sum(right) / len(truth)


def by_drain(lines):
    miner = new_miner()
    first = [miner.add_log_message(line)["cluster_id"] for line in lines]
    last = (miner.match(line, "fallback") for line in lines)
    return [final.cluster_id if final else own for own, final in zip(first, last, strict=True)]


def compare_patterns(logs):
    table(
        "Log templates: grouping accuracy",
        "log",
        "templates",
        "`Patterns`",
        "Drain3, numbers masked",
    )
    scores = []
    for (system,), own in logs.group_by("system", maintain_order=True):
        lines, truth, model = own["message"].to_list(), own["template"].to_list(), Patterns()
        in_batches(model.update, lines)
        found = model.predict(lines).tolist(), by_drain(lines)
        scores.append([grouping_accuracy(truth, labels) for labels in found])
        row(system, len(set(truth)), *(f"{score:.3f}" for score in scores[-1]))
    row("mean", "", *(f"{score:.3f}" for score in np.mean(scores, axis=0)))


def time_patterns(logs, count):
    """On the logs' lines in random order, each number of which is drawn anew."""
    random = Random(0)
    lines = [
        re.sub(r"\d+", lambda number: str(random.randrange(10 ** len(number[0]))), line)
        for line in random.choices(logs["message"].to_list(), k=count // 10)
    ]

    def drain():
        miner = new_miner()
        for line in lines:
            miner.add_log_message(line)

    ours = seconds(lambda: in_batches(Patterns().update, lines), 3)
    speed("`Patterns.update`", "Drain3", len(lines), ours, seconds(drain))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "app.log")).write_text("".join(f"{line}\n" for line in lines) * 10)

        def command(*arguments):
            subprocess.run([sys.executable, *arguments, path], check=True, capture_output=True)

        ours = seconds(lambda: command("-m", "stream_cluster", "patterns"), 2)
        watching = seconds(lambda: command("-m", "stream_cluster", "watch"), 2)
        peer = seconds(lambda: command("-c", DRAIN_SCRIPT))
    speed("`stream-cluster patterns`", "a Drain3 script", 10 * len(lines), ours, peer)
    speed("`stream-cluster watch`", "a Drain3 script", 10 * len(lines), watching, peer)


def watch_logs(logs):
    """The lines have no times and no labelled faults, so a grave one is planted at the end."""
    table("`watch` on real logs", "system", "new patterns", "pages", "a kernel panic pages")
    for (system,), lines in logs.group_by("system", maintain_order=True):
        frame = pl.DataFrame({"message": [*lines["message"], "FATAL kernel panic"]})
        with tempfile.TemporaryDirectory() as folder:
            engine = Engine(Detector(), incidents=(path := Path(folder, "incidents.jsonl")))
            engine.run(frame)
            alerts = pl.read_ndjson(path).filter(pl.col("status") != "resolved")
        pages = alerts.filter(pl.col("position") < len(lines), status="open")
        new = sum(one.is_new and one.first_event < len(lines) for one in engine.reports.patterns)
        row(system, new, len(pages), "yes" if len(lines) in alerts["position"] else "no")


def labels_on_arrival(events):
    model = Topics()
    starts = range(0, len(events), BATCH)
    return np.concatenate([model.update(events[at : at + BATCH]).labels for at in starts])


def compare_topics(sets):
    table(
        "Topics: adjusted Rand index of the labels on arrival",
        *("data", "topics", "words", "embeddings", "words, second half", "embeddings, second half"),
    )
    for name, texts, vectors, truth in sets:
        scores = (
            adjusted_rand_score(truth[start:], labels_on_arrival(events[start:]))
            for start in (0, len(truth) // 2)
            for events in (texts, vectors)
        )
        row(name, len(set(truth)), *(f"{score:.3f}" for score in scores))


def time_topics(name, texts, vectors):
    def text_clust():
        peer = BagOfWords() | TextClust(real_time_fading=False)
        for text in texts:
            peer.learn_one(text)

    ours = seconds(lambda: in_batches(Topics().update, texts), 3)
    speed(f"`Topics` on the words of {name}", "TextClust", len(texts), ours, seconds(text_clust))

    model = Topics()
    model.update(vectors)
    k = len(model.report().clusters)
    ours = seconds(lambda: in_batches(Topics().update, vectors), 3)
    peer = seconds(lambda: in_batches(MiniBatchKMeans(k, random_state=0).partial_fit, vectors), 3)
    speed("`Topics` on its embeddings", f"MiniBatchKMeans, k = {k}", len(texts), ours, peer)

    some, embedder = texts[: 2 * BATCH], load_embedder(EMBEDDING_MODEL, None)
    ours = seconds(lambda: in_batches(Topics(embed=EMBEDDING_MODEL).update, some))
    peer = seconds(lambda: [embedder.embed([text]) for text in some])
    speed("the same with `embed`", "that model, one text at a time", len(some), ours, peer)


def speed(work, peer_name, count, ours, peer):
    row(work, per_second(count / ours), peer_name, per_second(count / peer), f"{peer / ours:.1f}")


def labelled_texts(folder):
    for path in sorted(folder.glob("*.parquet")):
        frame = pl.read_parquet(path)
        texts = frame["text"].to_list()
        if "embedding" in frame:
            vectors = np.array(frame["embedding"].to_list(), np.float32)
        else:
            vectors = load_embedder(EMBEDDING_MODEL, None).embed(texts)
        yield path.stem, texts, vectors, frame["topic"].to_list()


def run(options):
    """For one thread each, set OMP_NUM_THREADS=1 and POLARS_MAX_THREADS=1."""
    if not options.data:
        print("\nThe text suite needs --data, with batteries/logs.parquet and text/*.parquet.")
        return
    logs = pl.read_parquet(options.data / "batteries/logs.parquet")
    sets = list(labelled_texts(options.data / "text"))
    compare_patterns(logs)
    watch_logs(logs)
    compare_topics(sets)
    table("Text: events a second", "work", "ours", "peer", "theirs", "ratio")
    with threadpool_limits(1):
        time_patterns(logs, 100_000 if options.quick else 1_000_000)
        for name, texts, vectors, _ in sets:
            time_topics(name, texts, vectors)
