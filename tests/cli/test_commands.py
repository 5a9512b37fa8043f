"""The command line, as a real process."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from seeds import seeds
from sklearn.cluster import DBSCAN

COMMAND = [sys.executable, "-m", "stream_cluster"]
OUTPUTS = ("output", "anomalies", "reports", "changes", "rejects")
STATEFUL = "dbscan ../log.csv --eps 0.3 --window 500 --state s --snapshot-every 400 " + " ".join(
    f"--{name} {name}.jsonl" for name in OUTPUTS
)
# Runs the command line, and kills it just before its Nth fsync: of an output, of a snapshot that
# is not yet in place, or of the state folder.
KILLED_AT_FSYNC = """
import itertools, os, signal, sys
from stream_cluster.cli import main
calls, last, fsync = itertools.count(1), int(sys.argv.pop(1)), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == last else fsync(file)
main()
"""


def run(arguments, folder, command=COMMAND, **more):
    folder.mkdir(exist_ok=True)
    return subprocess.run(
        [*command, *arguments.split()], cwd=folder, capture_output=True, text=True, **more
    )


def written(folder):
    return {name: (folder / f"{name}.jsonl").read_bytes() for name in OUTPUTS}


@pytest.fixture
def X(tmp_path):
    random = np.random.default_rng(0)
    X = (random.normal(size=(3000, 2)) + 8 * random.integers(0, 3, (3000, 1))).round(5)
    rows = [f"{x},{y}\n" + "oops,1\n" * (i % 500 == 7) for i, (x, y) in enumerate(X)]
    (tmp_path / "log.csv").write_text("x,y\n" + "".join(rows))
    return X


def test_dbscan_and_inspect_agree_with_scikit_learn(X, tmp_path):
    done = run(STATEFUL, tmp_path / "a")
    assert done.returncode == 0, done.stderr
    assert "3,000 events" in done.stdout
    assert "Rejected record 8" in done.stderr
    report = json.loads(run("inspect s --json", tmp_path / "a").stdout)
    labels = DBSCAN(eps=0.3, algorithm="kd_tree").fit_predict(X[-500:])
    assert (len(report["clusters"]), report["noise"]) == (labels.max() + 1, (labels < 0).sum())
    assert report == json.loads(written(tmp_path / "a")["reports"].splitlines()[-1])


@seeds(4, quick=1)
def test_kills_and_a_full_disk_change_no_byte(seed, X, tmp_path):
    run(STATEFUL, tmp_path / "whole")
    for fatal in (6, *np.random.default_rng(seed).integers(7, 21, 2)):
        killer = [sys.executable, "-c", KILLED_AT_FSYNC, str(fatal)]
        assert run(STATEFUL, tmp_path / "cut", killer).returncode == -signal.SIGKILL

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    full = run(STATEFUL, tmp_path / "cut", preexec_fn=fill_disk)
    assert full.returncode == 1
    assert full.stderr.splitlines()[-1].startswith("Error: cannot write")
    assert run(STATEFUL, tmp_path / "cut").returncode == 0
    assert written(tmp_path / "cut") == written(tmp_path / "whole")


@pytest.mark.slow
def test_a_disk_that_fills_during_long_batches_loses_no_verdict(tmp_path):
    """Those are written by another thread."""
    X = np.random.default_rng(0).normal(size=(60_000, 2))
    np.savetxt(tmp_path / "long.csv", X, "%.4f", ",", header="x,y", comments="")
    command = "kmeans ../long.csv -k 3 --output v.jsonl --batch-size 15000"
    run(command, tmp_path / "whole")
    whole = (tmp_path / "whole" / "v.jsonl").read_bytes()

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) - 100,) * 2)

    assert run(command, tmp_path / "stateless", preexec_fn=fill_disk).returncode == 1
    stateful = f"{command} --state s --snapshot-every 30000"
    full = run(stateful, tmp_path / "cut", preexec_fn=fill_disk)
    assert full.stderr.splitlines()[-1].startswith("Error: cannot write")
    assert "Resuming after 30,000" in run(stateful, tmp_path / "cut").stderr
    assert (tmp_path / "cut" / "v.jsonl").read_bytes() == whole


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_pipe_gets_each_verdict_at_once_and_a_signal_saves(stop, tmp_path):
    arguments = ["kmeans", "-", "-k", "1", "--output", "-", "--state", "s"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, text=True, **pipes) as process:
        for position in range(3):
            print(json.dumps({"x": position + 0.5}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["position"] == position
        process.send_signal(stop)
        assert process.wait() == 0
        assert "3 events" in process.stderr.read()
    assert json.loads(run("inspect s --json", tmp_path).stdout)["events"] == 3


def run_into(stdout, arguments, folder):
    command = [*COMMAND, *arguments.split()]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run(
        command, cwd=folder, env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True
    )


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.slow
def test_a_closed_pipe_stops_the_run_quietly_and_loses_no_verdict(X, closed_pipe, tmp_path):
    arguments = "kmeans log.csv -k 3 --output - --state s"
    first = run(f"{arguments} --limit 5", tmp_path)
    cut = run_into(closed_pipe, arguments, tmp_path)
    assert cut.returncode == 0
    assert "Error" not in cut.stderr
    rest = run(arguments, tmp_path)
    assert first.stdout + rest.stdout == run("kmeans log.csv -k 3 --output -", tmp_path).stdout


def test_a_summary_that_nobody_reads_is_no_failure(X, closed_pipe, tmp_path):
    done = run_into(closed_pipe, "kmeans log.csv -k 3", tmp_path)
    assert done.returncode == 0
    assert "Error" not in done.stderr


@pytest.mark.slow
def test_a_full_standard_output_is_an_error(X, tmp_path):
    arguments = "kmeans log.csv -k 3 --limit 5 --output -"
    with Path("/dev/full").open("wb") as full:
        done = run_into(full, arguments, tmp_path)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: cannot write standard output")


@pytest.mark.slow
def test_a_followed_file_resumes_after_a_stop(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text('{"x": 1.5}\n')
    command = [*COMMAND, "kmeans", log, "-k", "1", "--follow", "--output", "-", "--state", "s"]
    for first in (0, 2):
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
            for position in (first, first + 1):
                assert json.loads(process.stdout.readline())["position"] == position
                if position > first:
                    process.terminate()
                    assert process.wait() == 0
                with log.open("a") as file:
                    file.write('{"x": 2.5}\n')


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("kmeans nowhere.csv", "nowhere.csv"),
        ("kmeans log.csv --features xx", "xx"),
        ("kmeans log.csv --featurs x", "--features"),
        ("kmeans log.csv -k 0", "-k must"),
        ("dbscan log.csv --window 1h", "--time"),
        ("inspect log.csv", "not a snapshot"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(arguments, hint, X, tmp_path):
    done = run(arguments, tmp_path)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert hint in done.stderr.splitlines()[-1]


def test_the_command_line_overrides_the_config_file(X, tmp_path):
    (tmp_path / "c.toml").write_text('limit = 5\nreports = "-"\n[kmeans]\nk = 2\n[dbscan]\neps = 1')
    done = run("kmeans log.csv --config c.toml --limit 7", tmp_path)
    report = json.loads(done.stdout)
    assert (report["events"], len(report["clusters"])) == (7, 2)


def test_an_unknown_config_option_lists_only_real_ones(X, tmp_path):
    (tmp_path / "c.toml").write_text("k = 2")
    assert (
        "There are: min-samples, metric, window, eps"
        in run("dbscan log.csv --config c.toml", tmp_path).stderr
    )


def test_users_text_cannot_drive_the_terminal(tmp_path):
    line = json.dumps({"k": "[red]\x1b[2J", "x": 1.5})
    done = run("kmeans - -k 1 --key k", tmp_path, input=line + "\n")
    assert "[red]\\x1b[2J" in done.stdout


def test_help_imports_nothing_heavy(tmp_path):
    done = run("kmeans --help", tmp_path, [sys.executable, "-X", "importtime", *COMMAND[1:]])
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--half-life" in done.stdout
    assert "cyclopts" in imported
    assert not imported & {"numpy", "numba", "polars", "river"}


def test_the_demo_runs_both_models(tmp_path):
    done = run("demo --events 5000", tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("5,000 events,") == done.stdout.count("SSE over time") == 2
