"""A pipe or generator ends with what a file would get, and no verdict waits for that."""

import json
import os
import queue
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from seeds import seeds

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans, load


def readings(count=700):
    X = np.random.default_rng(0).normal(size=(count, 2)) + 9 * (np.arange(count) % 2)[:, None]
    return [{"n": i, "ms": a, "bytes": 1000 * b} for i, (a, b) in enumerate(X.round(4).tolist())]


FIRST_RECORDS = {
    "a null": {"n": -1, "ms": None, "bytes": 5.5},
    "a gap": {"bytes": 5.5},
    "a banner": {"msg": "starting", "pid": 4242},
    "a banner with numbers": {"workers": 4, "port": 80, "uptime": 0.5, "threads": 7, "heap": 2.5},
}


@pytest.mark.parametrize("first", FIRST_RECORDS.values(), ids=FIRST_RECORDS)
def test_an_odd_first_record_does_not_decide_the_features(first):
    rows, from_file, from_pipe = [first, *readings()], OnlineKMeans(2), OnlineKMeans(2)
    Engine(from_file).run(rows)
    report = Engine(from_pipe).run(iter(rows))
    assert set(from_pipe.feature_names) == set(from_file.feature_names) == {"ms", "bytes"}
    assert (report.events + report.rejected, from_pipe.events) == (701, from_file.events)
    assert len(set(zip(from_pipe.predict(rows[1:]), from_file.predict(rows[1:]), strict=True))) == 2


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (OnlineKMeans(2), {}),
        (OnlineKMeans(2), {"scale": "standard"}),
        (IncrementalDBSCAN("auto"), {"key": "k"}),
    ],
)
def test_each_verdict_comes_before_the_next_record(model, options):
    rows, judged = [row | {"k": "ab"[row["n"] % 2]} for row in readings(40)], queue.Queue()

    def lockstep():
        for position, row in enumerate(rows):
            yield row
            assert judged.get(timeout=60) == position

    slowly = []
    for verdict in Engine(model.clone(), **options).stream(lockstep()):
        slowly.append(verdict)
        judged.put(verdict.position)
    assert slowly == list(Engine(model.clone(), **options).stream(iter(rows)))


@pytest.mark.parametrize("model", [OnlineKMeans(2), IncrementalDBSCAN("auto", window=300)])
def test_restarts_in_warm_up_and_a_replay_change_no_verdict(model, tmp_path):
    rows = [FIRST_RECORDS["a gap"], *readings()]
    whole = list(Engine(model.clone(), record=tmp_path / "live.jsonl").stream(iter(rows)))
    parts = [
        verdict
        for part in (rows[:1], rows[1:20], rows[20:250], rows[250:])
        for verdict in Engine(model.clone(), state=tmp_path / "state").stream(iter(part))
    ]
    assert parts == whole
    assert list(Engine(model.clone()).stream(tmp_path / "live.jsonl")) == whole


@pytest.mark.parametrize("eps", ["auto", 900.0])
@pytest.mark.parametrize("first_extra", [2500, 20, 60])
def test_changes_account_for_the_clusters_that_a_new_choice_replaces(tmp_path, eps, first_extra):
    model, alive, rows = IncrementalDBSCAN(eps, min_samples=3), set(), readings(2500)
    for row in rows[first_extra:]:
        row["queue"] = 0.5 + 7000 * (row["n"] % 3)
    report = Engine(model, changes=tmp_path / "changes").run(iter(rows))
    for change in map(json.loads, (tmp_path / "changes").read_text().splitlines()):
        ended = {"died": [change["cluster"]], "merged": change["others"]}.get(change["kind"], [])
        begun = {"born": [change["cluster"]], "split": change["others"]}.get(change["kind"], [])
        assert alive >= set(ended) and not alive & set(begun)
        alive = alive - set(ended) | set(begun)
    assert alive == {cluster.id for cluster in report.clusters}


@pytest.mark.parametrize("kind", [list, iter])
def test_kept_text_stays_text_though_the_first_records_lack_it(kind):
    notes = ["12345", "true", 7, "[1]", [1]]
    rows = [{"x": 1.5, "note": None}] * 600 + [{"x": 1.5, "note": note} for note in notes]
    verdicts = list(Engine(OnlineKMeans(1), features="x", keep="note").stream(kind(rows)))
    assert [verdict.fields["note"] for verdict in verdicts[600:]] == notes


ODD_VALUES = [None, "", "x", -1e308, [], {}, [[1]], True, "1,5", 10**30, {"a": {"b": 1}}, "\0"]


@seeds(6, quick=1)
def test_odd_records_are_each_judged_or_rejected_once(seed, tmp_path):
    chance, rows = random.Random(seed), readings(200)
    for row in rows:
        row |= {"t": 1.7e9 + row["n"], "k": chance.choice("ab"), "tag": chance.choice("pq")}
        if chance.random() < 0.15:
            row[chance.choice([*row, "new"])] = chance.choice(ODD_VALUES)
    features = [None, "log(bytes),rate(n),category(tag)", "ms,words(tag)"][seed % 3]
    options = {"features": features, "time": "t", "key": "k" if seed % 2 else None, "keep": "tag"}
    outputs = {name: tmp_path / name for name in ("output", "rejects", "reports", "record")}
    Engine(OnlineKMeans(2, half_life="1m"), **options, **outputs).run(iter(rows))
    texts = [outputs[name].read_text() for name in ("output", "rejects")]
    positions = [json.loads(line)["position"] for line in "".join(texts).splitlines()]
    assert sorted(positions) == list(range(200))


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_signal_on_a_busy_pipe_judges_all_that_was_taken_from_it(number, tmp_path):
    reader, writer = os.pipe()
    line, written, is_over = b'{"x": 1.25, "y": 2.5}\n', [0], threading.Event()
    command = [sys.executable, "-m", "stream_cluster", "kmeans", "-", "-k", "1", "--state", "s"]
    process = subprocess.Popen(
        [*command, "--limit", "50000000"], stdin=reader, cwd=tmp_path, stdout=subprocess.DEVNULL
    )

    def produce():
        while not is_over.is_set():
            written[0] += os.write(writer, line * 180)  # small enough to be written whole
            if written[0] == len(line) * 180 * 2000:
                process.send_signal(number)
        os.close(writer)

    threading.Thread(target=produce, daemon=True).start()
    assert process.wait(300) == 0
    is_over.set()
    with open(reader, "rb") as rest:  # noqa: PTH123
        unread = len(rest.read())
    assert load(tmp_path / "s").events == (written[0] - unread) // len(line)


def test_a_frozen_run_keeps_nothing_of_new_keys(tmp_path):
    Engine(OnlineKMeans(1), key="k", state=tmp_path / "a").run([{"k": "a", "x": 1.5}])
    rows = [{"k": f"new{i}", "x": 1.5, "t": 1.7e9 + i} for i in range(5000)]
    engine = Engine(
        OnlineKMeans(1), start_from=tmp_path / "a", freeze=True, time="t", state=tmp_path / "b"
    )
    assert len(list(engine.stream(rows))) == 5000
    assert list(engine.models) == ["a"]
    assert b"new4000" not in (tmp_path / "b/snapshot.zip").read_bytes()
