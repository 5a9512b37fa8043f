"""Make 0.2.0.tar.xz. Run it with release 0.2.0 as the `stream_cluster` on the path.

Each command has a folder `stopped`, as a crash left it, and a folder `unbroken`, from a run to the
end. Both have `inspect.jsonl`, which is what `inspect --json` said of the state.
"""

import json
import os
import shutil
import sys
import tarfile
from contextlib import closing, suppress
from unittest import mock

import numpy as np
import released_runs as runs
from brokers import MockCluster

from stream_cluster import IncrementalDBSCAN, OnlineKMeans
from stream_cluster.engine.run import Run

FOLDER = runs.MADE_IN


class Crash(BaseException):
    pass


def write_events():
    """Three groups, with some wild values and some missing. One host pauses for ten minutes."""
    random = np.random.default_rng(0)
    centres = np.array([[0, 0], [12, 3], [5, 14]])[random.integers(3, size=runs.RECORDS)]
    X = centres + random.normal(size=(runs.RECORDS, 2))
    X[640::70, 1] += 40
    records = [
        {
            "t": 1_700_000_000 + n,
            "host": "ab"[n % 2] if 700 < n < 1300 else "abc"[n % 3],
            "ship": f"ship-{random.integers(150)}",
            "status": "gone" if n % 41 == 40 else "here",
            "x": x,
            "y": y,
        }
        for n, (x, y) in enumerate(X.round(3).tolist())
    ]
    for record in records[149::300]:
        record["x"] = record["y"] = None
    (FOLDER / "events.jsonl").write_text("".join(json.dumps(one) + "\n" for one in records))
    places = "".join(f"{x + 40:.3f},{y + 20:.3f}\n" for x, y in X)
    (FOLDER / "places.csv").write_text("longitude,latitude\n" + places)
    return [{"x": one["x"], "y": one["y"]} for one in records if one["x"] is not None]


def run_command(name, broker):
    handle = Run._handle

    def handle_or_crash(run, batch):
        if run._tally.records == runs.SAVED + 200:
            run._mid_batch = True  # so that no last snapshot is taken
            raise Crash
        return handle(run, batch)

    stopped, unbroken = FOLDER / name / "stopped", FOLDER / name / "unbroken"
    for folder in (stopped, unbroken):
        folder.mkdir(parents=True)
    with suppress(Crash), mock.patch.object(Run, "_handle", handle_or_crash):
        sys.exit(f"{name} ended with {runs.run(stopped, runs.arguments(name, broker))}")
    assert runs.run(unbroken, runs.arguments(name, broker)) == 0
    for folder in (stopped, unbroken):
        inspect = ["inspect", "state", "--json", "--html", "page.html"]
        assert runs.run(folder, inspect, "inspect.jsonl") == 0
        (folder / "history.json").write_text(json.dumps(runs.history(folder / "page.html")))
        (folder / "page.html").unlink()
    shutil.rmtree(unbroken / "state")


def save_models(rows):
    places = [{"longitude": row["x"] + 40, "latitude": row["y"] + 20} for row in rows]
    models = {
        "kmeans": (OnlineKMeans(3), rows),
        "kmeans-cosine": (OnlineKMeans("auto", metric="cosine", half_life=400), rows),
        "kmeans-warming": (OnlineKMeans(3), rows),
        "dbscan": (IncrementalDBSCAN(0.6, window=500), rows),
        "dbscan-places": (IncrementalDBSCAN(60, metric="haversine", window=500), places),
    }
    (FOLDER / "models").mkdir()
    for name, (model, events) in models.items():
        learnt = 20 if name == "kmeans-warming" else runs.SAVED
        model.update(events[:learnt])
        model.save(FOLDER / "models" / f"{name}.zip")
        rest = events[learnt : learnt + 300]
        facts = {"report": model.report().to_dict(), "rest": rest}
        facts |= {"predicted": model.predict(rest).tolist()}
        facts |= {"labels": model.update(rest).labels.tolist()}
        (FOLDER / "models" / f"{name}.json").write_text(json.dumps(facts))


def run_spark():
    import released_spark
    import spark_queries

    os.environ.update(spark_queries.cluster_environment(FOLDER))
    released_spark.run_queries(FOLDER, batches=[0, 1])
    for name in ("spark-home", "scratch", "warehouse", "spark/in"):
        shutil.rmtree(FOLDER / name, ignore_errors=True)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    FOLDER.mkdir()
    save_models(write_events())
    with closing(MockCluster()) as cluster:
        runs.fill_topic(cluster, FOLDER / "events.jsonl")
        for name in runs.COMMANDS:
            run_command(name, cluster.servers)
    run_spark()
    with tarfile.open(runs.ARCHIVE, "w:xz", preset=9) as archive:
        archive.add(FOLDER, ".", filter=anonymous)
    shutil.rmtree(FOLDER)
