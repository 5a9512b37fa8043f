"""A run that is left alone: signals, a reader that dies, and options that change."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from stream_cluster import Engine, OnlineKMeans
from stream_cluster.errors import UsageError


def append(log, start, stop):
    with log.open("a") as file:
        for n in range(start, stop):
            record = {"t": 1_700_000_000 + n, "x": n % 7, "id": str(n), "n": n}
            file.write(json.dumps(record) + "\n")


def lines_of(path):
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return list(map(json.loads, whole))


@contextmanager
def command(words, folder, **streams):
    arguments = [sys.executable, "-m", "stream_cluster", *words.split()]
    with subprocess.Popen(arguments, cwd=folder, stderr=subprocess.PIPE, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_live_run_fails_when_its_reader_dies(tmp_path):
    append(tmp_path / "log", 0, 10)
    words = "kmeans log --follow --features x --output -"
    with command(words, tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        append(tmp_path / "log", 10, 20)
        assert process.wait(60) == 1
        assert b"reader has gone" in process.stderr.read()


@pytest.mark.parametrize("buckets", [{}])
def test_kept_fields_may_change_between_runs(buckets, tmp_path):
    log, output = tmp_path / "log", tmp_path / "out"
    features = "mean(x)" if buckets else "x"
    options = {"features": features, "state": tmp_path / "s", "output": output, **buckets}
    for run, keep in enumerate(["", "n,ID", "id", ""]):
        append(log, 10 * run, 10 * run + 10)
        Engine(OnlineKMeans(2), keep=keep, **options).run(log)
        last = lines_of(output)[-1]
        expected = {"id": str(last["position"]), "n": last["position"]}
        assert {name: last[name] for name in expected if name in last} == {
            name: expected[name] for name in keep.lower().split(",") if name
        }
    append(log, 40, 50)
    with pytest.raises(UsageError, match="--keep"):
        Engine(OnlineKMeans(2), keep="absent", **options).run(log)


def test_a_csv_output_never_gets_rows_of_other_columns(tmp_path):
    log, output = tmp_path / "log", tmp_path / "out.csv"
    options = {"features": "x", "state": tmp_path / "s", "output": output}
    append(log, 0, 10)
    Engine(OnlineKMeans(2), **options).run(log)
    append(log, 10, 20)
    with pytest.raises(UsageError, match="other columns"):
        Engine(OnlineKMeans(2), keep="id", **options).run(log)
    output.rename(tmp_path / "old.csv")
    Engine(OnlineKMeans(2), keep="id", **options).run(log)
    header, *rows = output.read_text().splitlines()
    assert header.endswith(",id")
    assert [row.split(",")[-1] for row in rows] == list(map(str, range(10, 20)))
