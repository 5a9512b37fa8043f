"""Make 0.3.0.tar.xz. Run it with release 0.3.0 as the `stream_cluster` on the path.

Each command has a folder `stopped`, as a crash left it, and a folder `unbroken`, from a run to the
end. Both have `inspect.jsonl`, which is what `inspect --json` said of the state.
"""

import json
import os
import shutil
import tarfile
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from unittest import mock

import numpy as np
import polars as pl
import released_runs as runs
from brokers import MockCluster

from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.engine.checkpoints import Checkpoints
from stream_cluster.kafka import python_client
from stream_cluster.kafka.client import TopicIdentity

RELEASE = "0.3.0"
FOLDER = runs.MADE_IN
MESSAGES = ["order placed by card", "search gave no results", "user signed in"]


class Crash(BaseException):
    pass


def write_events():
    """Three groups, with some wild values and some missing. One host pauses for ten minutes.

    The load leaps twice: across the last snapshot, and after it.
    """
    random = np.random.default_rng(0)
    groups = random.integers(3, size=runs.RECORDS)
    X = np.array([[0, 0], [12, 3], [5, 14]])[groups] + random.normal(size=(runs.RECORDS, 2))
    X[640::70, 1] += 40
    load = random.normal(50, 2, runs.RECORDS)
    load[790:810] += 100
    load[1400:1410] += 900
    sent = random.integers(95, 105, runs.RECORDS).cumsum()
    records = [
        {
            "t": 1_700_000_000 + n,
            "host": "ab"[n % 2] if 700 < n < 1300 else "abc"[n % 3],
            "ship": f"ship-{random.integers(150)}",
            "status": "gone" if n % 41 == 40 else "here",
            "x": x,
            "y": y,
            "load": round(load[n], 1),
            "sent": int(sent[n]),
            "message": MESSAGES[groups[n]],
        }
        for n, (x, y) in enumerate(X.round(3).tolist())
    ]
    for record in records[149::300]:
        record["x"] = record["y"] = None
    texts = [json.dumps(one) + "\n" for one in records]
    (FOLDER / "events.jsonl").write_text("".join(texts))
    (FOLDER / "reversed.jsonl").write_text("".join(reversed(texts)))
    pl.DataFrame(records).select("x", "y").write_parquet(FOLDER / "events.parquet")
    places = "".join(f"{x + 40:.3f},{y + 20:.3f}\n" for x, y in X)
    (FOLDER / "places.csv").write_text("longitude,latitude\n" + places)
    return [one for one in records if one["x"] is not None]


def log_lines():
    """The events as a text log, with a new kind of line wherever the load leaps."""
    for record in runs.lines(FOLDER / "events.jsonl"):
        text = f"INFO {record['message']} in {record['load']} ms"
        if record["load"] > 100:
            text = "FATAL out of memory" if record["load"] > 500 else "ERROR the disk is full"
        yield f"{datetime.fromtimestamp(record['t'], UTC):%Y-%m-%d %H:%M:%S} {text}\n"


def crashing():
    moving_to = Checkpoints.moving_to

    @contextmanager
    def move_or_crash(checkpoints, position):
        with moving_to(checkpoints, position):  # Within it, no last snapshot is taken.
            if checkpoints._state.tally.records >= runs.SAVED + 200:
                raise Crash
            yield

    return mock.patch.object(Checkpoints, "moving_to", move_or_crash)


def write_parts(whole, parts):
    for path, part in parts.items():
        path.write_text("".join(whole[part]))


def run_command(name, broker):
    stopped, unbroken = FOLDER / name / "stopped", FOLDER / name / "unbroken"
    for folder in (stopped, unbroken):
        folder.mkdir(parents=True)
    events, log = (FOLDER / "events.jsonl").read_text().splitlines(True), list(log_lines())
    if "pipe" in name:
        write_parts(events, {stopped / "piped": np.s_[: runs.PIPED], unbroken / "piped": np.s_[:]})
    if "followed" in name:
        write_parts(log, {stopped / "app.log": np.s_[:1200], unbroken / "app.log": np.s_[:]})

    with runs.receiver(503) as (address, _), suppress(Crash), crashing():
        status = runs.run(stopped, runs.arguments(name, broker, address))
        assert "pipe" in name and status == 0, f"{name} ended with {status}"
    with runs.receiver(200) as (address, _):
        assert runs.run(unbroken, runs.arguments(name, broker, address)) == 0

    if "pipe" in name:
        write_parts(events, {stopped / "piped": np.s_[runs.PIPED :]})
    if "followed" in name:  # It is rotated while the run is stopped.
        write_parts(log, {stopped / "app.log.1": np.s_[:1200], stopped / "app.log": np.s_[1200:]})
    for folder in (stopped, unbroken):
        page = folder / "page.html"
        inspect = ["inspect", "state", "--json", "--html", page.name]
        assert runs.run(folder, inspect, "inspect.jsonl") == 0
        (folder / "history.json").write_text(json.dumps(runs.history(page)))
        (folder / "incidents.json").write_text(json.dumps(runs.incidents_shown(page)))
        page.unlink()
    shutil.rmtree(unbroken / "state")
    (stopped / "state/previous.zip").unlink()
    (unbroken / "reports.jsonl").unlink(missing_ok=True)


def save_models(records):
    rows = [{"x": one["x"], "y": one["y"]} for one in records]
    loads = [{"load": one["load"]} for one in records]
    places = [{"longitude": row["x"] + 40, "latitude": row["y"] + 20} for row in rows]
    models = {
        "kmeans": (OnlineKMeans(3), rows),
        "kmeans-cosine": (OnlineKMeans("auto", metric="cosine", half_life=400), rows),
        "kmeans-warming": (OnlineKMeans(3), rows),
        "dbscan": (IncrementalDBSCAN(0.6, window=500), rows),
        "dbscan-places": (IncrementalDBSCAN(60, metric="haversine", window=500), places),
        "kmeans-words": (OnlineKMeans(3), records),
        "detector": (Detector(), loads),
        "detector-warming": (Detector(), loads),
    }
    (FOLDER / "models").mkdir()
    for name, (model, events) in models.items():
        learnt = 20 if "warming" in name else runs.SAVED
        if "words" in name:  # An engine leaves its preprocessing with the model.
            Engine(model, features="x,y,category(host),words(message)").run(events[:learnt])
        else:
            model.update(events[:learnt])
        model.save(FOLDER / "models" / f"{name}.zip")
        rest = events[learnt : learnt + (800 if "detector" in name else 300)]
        facts = {"report": model.report().to_dict(), "rest": rest}
        facts |= {"predicted": model.predict(rest).tolist()}
        verdicts = model.update(rest)
        facts |= {"labels": verdicts.labels.tolist(), "scores": verdicts.scores.tolist()}
        facts |= {"flags": verdicts.anomalies.tolist()}
        (FOLDER / "models" / f"{name}.json").write_text(json.dumps(facts))


def run_spark():
    import released_spark
    import spark_queries

    os.environ.update(spark_queries.cluster_environment(FOLDER))
    released_spark.run_queries(FOLDER, RELEASE, batches=[0, 1])
    for name in ("spark-home", "scratch", "warehouse", "spark/in"):
        shutil.rmtree(FOLDER / name, ignore_errors=True)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    FOLDER.mkdir()
    save_models(write_events())
    # Each mock cluster has an id of its own, so none is stored, as from an old broker.
    no_ids = mock.patch.object(python_client, "TopicIdentity", lambda *_: TopicIdentity())
    with closing(MockCluster()) as cluster, no_ids:
        runs.fill_topic(cluster, FOLDER / "events.jsonl")
        for name in runs.COMMANDS[RELEASE]:
            run_command(name, cluster.servers)
    run_spark()
    with tarfile.open(runs.archive(RELEASE), "w:xz", preset=9) as archive:
        archive.add(FOLDER, ".", filter=anonymous)
    shutil.rmtree(FOLDER)
