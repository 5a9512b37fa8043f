"""What each release wrote opens whole, and carries on under the command that made it."""

import json
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import closing
from functools import cache

import numpy as np
import polars as pl
import pytest
import released_runs as runs
from brokers import MockCluster
from released_runs import lines

from stream_cluster import load

REPLAYS = {
    "dbscan": "dbscan --eps 0.6 --window 500 --alert-rate 0.01",
    "kmeans": "kmeans -k 3 --alert-rate 0.01",
    "watch": "watch",
}
_MODELS = ["kmeans", "kmeans-cosine", "kmeans-warming", "dbscan", "dbscan-places"]
MODELS = {"0.2.0": _MODELS, "0.3.0": [*_MODELS, "kmeans-words"]}
COUNTS = ["key", "events", "anomalies", "rejected", "late"]


def commands(wanted=lambda name: True):
    pairs = [(release, name) for release, names in runs.COMMANDS.items() for name in names]
    return pytest.mark.parametrize(("release", "name"), [one for one in pairs if wanted(one[1])])


def labelled(command):
    return commands(lambda name: name.startswith(command) and "output" in runs.outputs(name))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    @cache
    def unpacked(release):
        folder = tmp_path_factory.mktemp(release)
        with tarfile.open(runs.archive(release)) as archive:
            archive.extractall(folder, filter="data")
        return folder

    return unpacked


@pytest.fixture(scope="module")
def webhook():
    with runs.receiver(200) as address_and_bodies:
        yield address_and_bodies


@pytest.fixture(scope="module")
def resumed(request, released, webhook):
    """Gives the folder of a command, which was inspected, resumed and inspected again."""
    chosen = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]

    def inspect(folder, name):
        return folder, ["inspect", "state", "--json", "--html", f"{name}.html"], name

    @cache
    def resume_all(release):
        root, steps = released(release), []
        names = {one.get("name") for one in chosen if one.get("release") == release}
        with closing(MockCluster()) as cluster:
            runs.fill_topic(cluster, root / "events.jsonl")
            for name in filter(names.__contains__, runs.COMMANDS[release]):
                folder = shutil.copytree(root / name / "stopped", root / name / "resumed")
                resume = folder, runs.arguments(name, cluster.servers, webhook[0]), "summary"
                steps += [inspect(folder, "before"), resume, inspect(folder, "after")]
                if name in REPLAYS:
                    replay = f"{REPLAYS[name]} ../unbroken/record.jsonl --output -"
                    steps.append((folder, replay.split(), "replayed"))
            script = [sys.executable, runs.__file__, json.dumps(steps, default=str)]
            subprocess.run(script, check=True, timeout=1200)

    def folder_of(release, name):
        resume_all(release)
        folder = released(release) / name / "resumed"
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


def assert_warm(scores, flags, released_scores, released_flags):
    """A later Detector may score otherwise. But it must not warm up again, or see other faults."""
    scores, released_scores = np.array(scores, float), np.array(released_scores, float)
    flags, released_flags = np.array(flags), np.array(released_flags)
    is_scored = ~np.isnan(released_scores)
    assert np.nanmedian(abs(scores - released_scores)) < 0.25
    assert not np.isnan(scores[is_scored]).any()
    assert flags[np.nanargmax(released_scores)] and np.mean(flags != released_flags) < 0.02


def only(names, records):
    return [{name: record[name] for name in names if name in record} for record in records]


def column(name, records):
    return [record[name] for record in records]


def both_runs(folder, output):
    """The lines of the resumed run, and those of the release's unbroken one."""
    return [lines(folder / f"../{run}/{output}.jsonl") for run in ("resumed", "unbroken")]


def saved_events(folder):
    return sum(column("events", lines(folder / "inspect.jsonl")))


def substance(name, reports):
    if name.startswith("watch"):
        return only(COUNTS, reports)
    return [
        only([*COUNTS, "noise", "sse"], [report])[0]
        | {"clusters": only(["id", "size", "center", "sse"], report["clusters"])}
        for report in reports
    ]


@commands()
def test_a_state_opens_with_its_clusters_counts_and_history(resumed, release, name):
    folder = resumed(release, name)
    assert_same(lines(folder / "before"), substance(name, lines(folder / "inspect.jsonl")))
    if "young" in name:  # A page has only a few of so many keys.
        return
    history = json.loads((folder / "history.json").read_text())
    if name.startswith("watch"):
        history = {key: {"anomalies": view["anomalies"]} for key, view in history.items()}
    assert_same(runs.history(folder / "before.html"), history)
    if "incidents" in runs.outputs(name):
        shown = json.loads((folder / "incidents.json").read_text())
        assert runs.incidents_shown(folder / "before.html") == shown


@commands()
def test_every_record_has_one_line_and_the_saved_lines_stay(resumed, release, name):
    folder = resumed(release, name)
    for output in {"output", "rejects"}.intersection(runs.outputs(name)):
        found, expected = both_runs(folder, output)
        assert column("position", found) == column("position", expected)
        if output == "output" and "two-pass" not in name:
            saved = saved_events(folder)
            assert found[:saved] == lines(folder / "../stopped/output.jsonl")[:saved]
    counts = only(["key", "events", "rejected"], lines(folder / "../unbroken/inspect.jsonl"))
    assert_same(lines(folder / "after"), counts)


@labelled("dbscan")
def test_dbscan_ends_as_the_unbroken_run_did(resumed, release, name):
    folder = resumed(release, name)
    found, expected = both_runs(folder, "output")
    reports = substance(name, lines(folder / "../unbroken/inspect.jsonl"))
    if (release, name) == ("0.2.0", "dbscan-entities"):
        # There a move could end a cluster and begin it under a new id.
        assert [one["cluster"] < 0 for one in found] == [one["cluster"] < 0 for one in expected]
        ((ours,), (theirs,)) = lines(folder / "after"), reports
        by_place = (sorted(one["clusters"], key=lambda c: c["center"]) for one in (ours, theirs))
        assert_same(next(by_place), only(["size", "center"], next(by_place)))
        return
    assert_same(found, expected)
    assert_same(*both_runs(folder, "changes"))
    if "two-pass" in name:  # Its report was the last window's, and is now that of the labels.
        (report,) = lines(folder / "after")
        sizes = {one["id"]: one["size"] for one in report["clusters"]} | {-1: report["noise"]}
        assert Counter(sizes) == Counter(column("cluster", expected))
    else:
        assert_same(lines(folder / "after"), reports)


@commands(lambda name: name in ("kmeans-young", "dbscan-young"))
def test_keys_held_as_bare_events_end_as_in_the_unbroken_run(resumed, release, name):
    folder = resumed(release, name)
    reports = substance(name, lines(folder / "../unbroken/inspect.jsonl"))
    found = lines(folder / "after")
    if name == "kmeans-young":  # Another release solves at other events, and finds other centres.
        assert sum(column("sse", found)) < 1.02 * sum(column("sse", reports))
        reports = only(["key", "events", "noise"], reports)
    assert_same(found, reports)


@labelled("kmeans")
def test_kmeans_keeps_its_cluster_ids(resumed, release, name):
    """Scores may differ from one release to the next, so only the plain events are compared."""
    folder = resumed(release, name)
    found, expected = (column("cluster", run) for run in both_runs(folder, "output"))
    assert np.equal(found, expected)[runs.SAVED :].mean() > 0.95


@labelled("watch")
def test_watch_carries_on_warm(resumed, release, name):
    folder = resumed(release, name)
    found, expected = (run[saved_events(folder) :] for run in both_runs(folder, "output"))
    assert_warm(
        *(column(field, run) for run in (found, expected) for field in ("score", "anomaly"))
    )


@labelled("watch")
def test_open_incidents_are_resolved_under_their_ids(resumed, release, name):
    folder = resumed(release, name)
    found, expected = both_runs(folder, "incidents")
    shown = json.loads((folder / "incidents.json").read_text())
    for incident in shown:
        statuses = [line["status"] for line in found if line["incident"] == incident]
        assert statuses.count("open") == statuses.count("resolved") == 1
    assert set(column("key", found)) == set(column("key", expected))


@commands(lambda name: name == "watch-keyed")
def test_the_lines_that_waited_for_a_receiver_are_sent(resumed, webhook, release, name):
    found, _ = both_runs(resumed(release, name), "incidents")
    assert only(["incident", "status"], webhook[1]) == only(["incident", "status"], found)


@commands(lambda name: name in REPLAYS)
def test_a_recording_replays_and_is_carried_on(resumed, release, name):
    folder = resumed(release, name)
    found, expected = lines(folder / "replayed"), lines(folder / "../unbroken/output.jsonl")
    assert_same(found, expected if name == "dbscan" else only(["position", "host"], expected))
    assert_same(*both_runs(folder, "record"))


@pytest.mark.parametrize(("release", "name"), [(r, name) for r in MODELS for name in MODELS[r]])
def test_a_saved_model_opens_and_learns_on(released, release, name):
    model = load(released(release) / "models" / f"{name}.zip")
    facts = json.loads((released(release) / "models" / f"{name}.json").read_text())
    assert_same([model.report().to_dict()], substance(name, [facts["report"]]))
    assert model.predict(facts["rest"]).tolist() == facts["predicted"]
    same = model.update(facts["rest"]).labels == facts["labels"]
    # Later, k-means may find a better place for a centre than that release did.
    assert same.all() if name.startswith("dbscan") else same[:100].mean() > 0.95
    assert model.events == facts["report"]["events"] + len(facts["rest"])


@pytest.mark.parametrize("name", ["detector", "detector-warming"])
def test_a_saved_detector_opens_and_learns_on(released, name):
    model = load(released("0.3.0") / "models" / f"{name}.zip")
    facts = json.loads((released("0.3.0") / "models" / f"{name}.json").read_text())
    verdicts = model.update(facts["rest"])
    assert_warm(verdicts.scores, verdicts.anomalies, facts["scores"], facts["flags"])
    assert model.events == facts["report"]["events"] + len(facts["rest"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")
@pytest.mark.parametrize("release", runs.COMMANDS)
def test_spark_carries_on_from_its_checkpoints(released, release, monkeypatch):
    pytest.importorskip("pyspark")
    import released_spark
    import spark_queries

    folder = released(release)
    for name, value in spark_queries.cluster_environment(folder).items():
        monkeypatch.setenv(name, value)
    before = load(folder / "spark/global.zip").report()
    assert before.events == 2 * released_spark.BATCH
    released_spark.relocate(folder)
    released_spark.run_queries(folder, release, batches=[0, 1, 2])

    events = released_spark.events(folder)
    after = load(folder / "spark/global.zip").report()
    assert after.events == len(events)
    assert [one.id for one in after.clusters] == [one.id for one in before.clusters]
    for name, model in released_spark.MODELS[release].items():
        parts = sorted((folder / "spark" / name).glob("*/*.parquet"))
        verdicts = pl.concat(map(pl.read_parquet, parts), how="diagonal_relaxed").sort("t")
        assert verdicts["t"].equals(events["t"])
        for (host,), rows in events.group_by("host"):
            alone = model.clone().update(rows[released_spark.FEATURES], times=rows["t"])
            found = verdicts.filter(host=host)
            assert found["score"].is_null().to_list() == np.isnan(alone.scores).tolist()
            if name == "dbscan":
                assert found["cluster"].to_list() == alone.labels.tolist()
