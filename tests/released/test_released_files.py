"""What release 0.2.0 wrote opens whole, and carries on under the command that made it."""

import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing

import numpy as np
import polars as pl
import pytest
import released_runs as runs
from brokers import MockCluster
from released_runs import lines

from stream_cluster import load

DBSCAN = [name for name in runs.COMMANDS if name.startswith("dbscan")]
KMEANS = [name for name in runs.COMMANDS if name.startswith("kmeans")]
REPLAYS = {"dbscan": "dbscan --eps 0.6 --window 500", "kmeans": "kmeans -k 3"}
MODELS = ["kmeans", "kmeans-cosine", "kmeans-warming", "dbscan", "dbscan-places"]
RUNS = ["resumed", "unbroken"]
COUNTS = ["key", "events", "anomalies", "rejected", "late", "noise"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(runs.ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def resumed(released):
    """Gives the folder of a command, which was inspected, resumed and inspected again."""

    def inspect(folder, name):
        return folder, ["inspect", "state", "--json", "--html", f"{name}.html"], name

    with closing(MockCluster()) as cluster:
        runs.fill_topic(cluster, released / "events.jsonl")
        steps = []
        for name in runs.COMMANDS:
            folder = shutil.copytree(released / name / "stopped", released / name / "resumed")
            resume = folder, runs.arguments(name, cluster.servers), "summary"
            steps += [inspect(folder, "before"), resume, inspect(folder, "after")]
        for name, command in REPLAYS.items():
            replay = f"{command} ../unbroken/record.jsonl --alert-rate 0.01 --output -"
            steps.append((released / name / "resumed", replay.split(), "replayed"))
        script = [sys.executable, runs.__file__, json.dumps(steps, default=str)]
        subprocess.run(script, check=True, timeout=1200)

    def folder_of(name):
        folder = released / name / "resumed"
        for status in folder.glob("*.status"):
            assert status.read_text() == "0", status.with_suffix(".log").read_text()
        return folder

    return folder_of


def assert_same(found, expected):
    """Later releases may add fields, and may round differently."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_same(found[name], value)
    elif isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, 1e-7) if type(expected) is float else expected)


def only(names, records):
    return [{name: record[name] for name in names if name in record} for record in records]


def substance(report):
    clusters = only(["id", "size", "center", "sse"], report["clusters"])
    return only([*COUNTS, "sse"], [report])[0] | {"clusters": clusters}


@pytest.mark.parametrize("name", runs.COMMANDS)
def test_a_state_opens_with_its_clusters_counts_and_history(resumed, name):
    folder = resumed(name)
    assert_same(lines(folder / "before"), [*map(substance, lines(folder / "inspect.jsonl"))])
    history = json.loads((folder / "history.json").read_text())
    assert_same(runs.history(folder / "before.html"), history)


@pytest.mark.parametrize("name", runs.COMMANDS)
def test_every_record_has_one_line_and_the_saved_lines_stay(resumed, name):
    folder = resumed(name)
    for output in ("output", "rejects"):
        found, expected = (lines(folder / f"../{run}/{output}.jsonl") for run in RUNS)
        assert only(["position"], found) == only(["position"], expected)
    if "two-pass" not in name:
        found, expected = (lines(folder / f"../{run}/output.jsonl") for run in RUNS)
        saved = runs.SAVED - lines(folder / "inspect.jsonl")[0]["rejected"]
        assert found[:saved] == expected[:saved]
    counts = only(["key", "events", "rejected"], lines(folder / "../unbroken/inspect.jsonl"))
    assert_same(lines(folder / "after"), counts)


@pytest.mark.parametrize("name", DBSCAN)
def test_dbscan_ends_as_the_unbroken_run_did(resumed, name):
    folder = resumed(name)
    found, expected = (lines(folder / f"../{run}/output.jsonl") for run in RUNS)
    reports = [*map(substance, lines(folder / "../unbroken/inspect.jsonl"))]
    if name == "dbscan-entities":  # There a move could end a cluster and begin it under a new id.
        assert [one["cluster"] < 0 for one in found] == [one["cluster"] < 0 for one in expected]
        ((ours,), (theirs,)) = lines(folder / "after"), reports
        by_place = (sorted(one["clusters"], key=lambda c: c["center"]) for one in (ours, theirs))
        assert_same(next(by_place), only(["size", "center"], next(by_place)))
        return
    assert_same(found, expected)
    assert_same(*(lines(folder / f"../{run}/changes.jsonl") for run in RUNS))
    assert_same(lines(folder / "after"), reports)


@pytest.mark.parametrize("name", KMEANS)
def test_kmeans_keeps_its_cluster_ids(resumed, name):
    """Scores may differ from one release to the next, so only the plain events are compared."""
    folder = resumed(name)
    found, expected = (lines(folder / f"../{run}/output.jsonl") for run in RUNS)
    same = [a["cluster"] == b["cluster"] for a, b in zip(found, expected, strict=True)]
    assert np.mean(same[runs.SAVED :]) > 0.95


@pytest.mark.parametrize("name", REPLAYS)
def test_a_recording_replays_and_is_carried_on(resumed, name):
    folder = resumed(name)
    found, expected = lines(folder / "replayed"), lines(folder / "../unbroken/output.jsonl")
    assert_same(found, expected if name == "dbscan" else only(["position", "host"], expected))
    assert_same(*(lines(folder / f"../{run}/record.jsonl") for run in RUNS))


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_opens_and_learns_on(released, name):
    model = load(released / "models" / f"{name}.zip")
    facts = json.loads((released / "models" / f"{name}.json").read_text())
    assert_same(model.report().to_dict(), substance(facts["report"]))
    assert model.predict(facts["rest"]).tolist() == facts["predicted"]
    same = model.update(facts["rest"]).labels == facts["labels"]
    # Later, k-means may find a better place for a centre than 0.2.0 did.
    assert same.all() if name.startswith("dbscan") else same[:100].mean() > 0.95
    assert model.events == facts["report"]["events"] + len(facts["rest"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")
def test_spark_carries_on_from_its_checkpoints(released, monkeypatch):
    pytest.importorskip("pyspark")
    import released_spark
    import spark_queries

    for name, value in spark_queries.cluster_environment(released).items():
        monkeypatch.setenv(name, value)
    before = load(released / "spark/global.zip").report()
    assert before.events == 2 * released_spark.BATCH
    released_spark.relocate(released)
    released_spark.run_queries(released, batches=[0, 1, 2])

    events = released_spark.events(released)
    after = load(released / "spark/global.zip").report()
    assert after.events == len(events)
    assert [one.id for one in after.clusters] == [one.id for one in before.clusters]
    for name, model in released_spark.MODELS.items():
        verdicts = pl.read_parquet(released / "spark" / name / "*/*.parquet").sort("t")
        assert verdicts["t"].equals(events["t"])
        for (host,), rows in events.group_by("host"):
            alone = model.clone().update(rows[released_spark.FEATURES], times=rows["t"])
            found = verdicts.filter(host=host)
            assert found["score"].is_null().to_list() == np.isnan(alone.scores).tolist()
            if name == "dbscan":
                assert found["cluster"].to_list() == alone.labels.tolist()
