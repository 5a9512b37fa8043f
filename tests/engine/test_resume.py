"""Outputs depend on the events alone: not on batch sizes, stops or damaged snapshots."""

import itertools
import json

import numpy as np
import polars as pl
import pytest

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans, load
from stream_cluster.errors import RunError, UsageError

OUTPUTS = ("output", "anomalies", "reports", "changes", "rejects", "record")
SETUPS = {
    "kmeans": (lambda: OnlineKMeans(3), {"scale": "standard"}),
    "two-pass": (lambda: OnlineKMeans(3), {"two_pass": True, "report_every": 700}),
    "timed": (lambda: IncrementalDBSCAN(0.5, window="10m"), {"report_every": "5m"}),
    "keyed": (lambda: IncrementalDBSCAN(0.6, window=300), {"key": "host"}),
    "forgetful": (lambda: OnlineKMeans(2), {"key": "host", "forget_keys_after": "3s"}),
}


def engine_in(folder, setup="kmeans", **more):
    make, options = SETUPS[setup]
    folder.mkdir(exist_ok=True)
    files = {name: folder / f"{name}.jsonl" for name in OUTPUTS}
    common = {"features": "x,y", "time": "t", "state": folder / "state", "alert_rate": 0.01}
    return Engine(make(), **(common | files | options | more))


def written(folder):
    return {name: (folder / f"{name}.jsonl").read_bytes() for name in OUTPUTS}


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("setup", SETUPS)
def test_small_batches_and_interruptions_change_no_byte(setup, records, write_log, tmp_path):
    log = write_log(records)
    engine_in(tmp_path / "whole", setup).run(log)
    for taken in (450, 800):
        verdicts = engine_in(tmp_path / "cut", setup, batch_size=97, snapshot_every=300).stream(log)
        assert len(list(itertools.islice(verdicts, taken))) == taken
        verdicts.close()
    engine_in(tmp_path / "cut", setup, batch_size=211).run(log)
    whole = written(tmp_path / "whole")
    assert written(tmp_path / "cut") == whole
    assert whole["output"].count(b"\n") + whole["rejects"].count(b"\n") == len(records)


@pytest.mark.parametrize("kind", ["list", "array", "frame", "csv", "parquet"])
def test_every_rewindable_source_resumes(kind, tmp_path):
    frame = pl.DataFrame({"x": np.arange(1.0, 11)})
    frame.write_csv(tmp_path / "csv")
    frame.write_parquet(tmp_path / "parquet")
    in_memory = {"list": frame.to_dicts(), "array": frame.to_numpy(), "frame": frame}
    source = in_memory.get(kind, tmp_path / kind)
    options = {"state": tmp_path / "s", "snapshot_every": 6, "batch_size": 2}
    if kind != "array":
        options["features"] = "x"
    verdicts = Engine(OnlineKMeans(1), **options).stream(source)
    assert [next(verdicts).position for _ in range(8)] == list(range(8))
    verdicts.close()
    assert load(tmp_path / "s").events == 6

    model = OnlineKMeans(1)
    report = Engine(model, **options).run(source)
    assert (report.events, report.sse) == (10, pytest.approx(82.5))
    assert model.centers_[0, 0] == pytest.approx(5.5)


def test_a_grown_file_ends_as_if_read_at_once(records, write_log, tmp_path):
    engine_in(tmp_path / "grown").run(write_log(records[:1234]))
    snapshot = tmp_path / "grown/state/snapshot.zip"
    before = snapshot.stat().st_mtime_ns, written(tmp_path / "grown")
    assert list(engine_in(tmp_path / "grown").stream(tmp_path / "log.jsonl")) == []
    assert (snapshot.stat().st_mtime_ns, written(tmp_path / "grown")) == before

    for name, parts in (("once", [records]), ("twice", [records[:1234], records])):
        for part in parts:
            engine_in(tmp_path / name, "timed").run(write_log(part))
    assert written(tmp_path / "twice") == written(tmp_path / "once")


def test_a_damaged_snapshot_falls_back_loudly(records, write_log, tmp_path, caplog):
    log = write_log(records)
    engine_in(tmp_path / "a", snapshot_every=1000).run(log)
    expected = written(tmp_path / "a")
    (tmp_path / "a/state/snapshot.zip").write_bytes(b"rubbish")
    assert next(iter(list(engine_in(tmp_path / "a").stream(log)))).position == 2000
    assert "Falling back" in caplog.text
    assert written(tmp_path / "a") == expected


def test_a_generator_carries_on_and_skips_nothing(tmp_path, caplog):
    options = {"features": "x", "state": tmp_path / "s", "output": tmp_path / "v.jsonl"}
    for values in (range(1, 7), range(7, 11)):
        report = Engine(OnlineKMeans(1), **options).run({"x": x} for x in values)
    assert report.sse == pytest.approx(82.5)
    assert "cannot be rewound" in caplog.text
    lines = options["output"].read_text().splitlines()
    assert [json.loads(line)["position"] for line in lines] == list(range(10))


def test_refusals_touch_nothing(records, write_log, tmp_path):
    log, folder = write_log(records), tmp_path / "a"
    engine_in(folder, limit=1000).run(log)
    (tmp_path / "mine.txt").write_text("precious")

    def everything():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    other = write_log(records[::-1], "other.jsonl")
    before = everything()
    refused = {
        "--features x,y, not x": lambda: engine_in(folder, features="x").run(log),
        "-k 3, not 2": lambda: engine_in(folder, "forgetful").run(log),
        "an input": lambda: engine_in(folder, output=log, overwrite=True).run(log),
        "not empty": lambda: engine_in(folder, output=tmp_path / "mine.txt").run(log),
        "also the file": lambda: engine_in(folder, output=folder / "changes.jsonl").run(log),
        "other.jsonl": lambda: engine_in(folder).run(other),
    }
    for message, attempt in refused.items():
        with pytest.raises(UsageError, match=message):
            attempt()
        assert everything() == before

    running = engine_in(folder).stream(log)
    next(running)
    with pytest.raises(RunError, match="another process"):
        engine_in(folder).run(log)
    running.close()

    (folder / "output.jsonl").write_text("{}\n")
    with pytest.raises(UsageError, match="no longer holds"):
        engine_in(folder).run(log)


@pytest.mark.parametrize("limit", [300, None])
def test_a_second_pass_never_judges_what_the_first_did_not_learn(limit, tmp_path):
    rows = [{"x": i % 7 + 100.0 * (i >= 300)} for i in range(600)]
    options = {"features": "x", "two_pass": True, "state": tmp_path}
    for _ in range(2):
        Engine(OnlineKMeans(2), limit=limit, **options).run(rows if limit else rows[:300])
    with pytest.raises(UsageError, match="learnt only 300 records"):
        Engine(OnlineKMeans(2), **options).run(rows)
