"""`tune`, and the live view in a pseudo-terminal."""

import json
import os
import pty
import shlex
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from served import blobs
from sklearn.cluster import DBSCAN, KMeans
from sklearn.neighbors import NearestNeighbors

from stream_cluster import OnlineKMeans
from stream_cluster.models.tuning import density_of, elbow_of

COMMAND = [sys.executable, "-m", "stream_cluster"]


def run(folder, *arguments, **more):
    return subprocess.run(
        [*COMMAND, *arguments], cwd=folder, capture_output=True, text=True, **more
    )


def test_the_elbow_is_that_of_batch_k_means():
    X = blobs(1000).to_numpy()
    model = OnlineKMeans("auto")
    model.update(X)
    elbow = elbow_of(model)
    assert elbow.chosen == 3 and elbow.ks == list(range(1, 11))
    batch = [KMeans(k, n_init=5, random_state=0).fit(X).inertia_ for k in elbow.ks]
    np.testing.assert_allclose(elbow.sses, batch, rtol=0.12)


def test_the_k_distances_and_trials_are_scikit_learns():
    X = blobs(1000).to_numpy()
    density = density_of(X, 5, "euclidean")
    distances = NearestNeighbors(n_neighbors=5).fit(X).kneighbors(X)[0][:, -1]
    np.testing.assert_allclose(density.curve[::100], np.quantile(distances, [0, 0.5, 1]))
    assert density.eps in [trial.eps for trial in density.trials]
    for trial in density.trials:
        labels = DBSCAN(trial.eps).fit_predict(X)
        assert (trial.clusters, trial.noise) == (labels.max() + 1, np.mean(labels == -1))


def test_tune_ends_with_commands_that_run(tmp_path):
    frame = blobs(1000, names=("flow rate", "it's")).with_columns(label=1, site=pl.lit("a"))
    frame.write_csv(tmp_path / "my log.csv")
    options = ["--ignore", "label", "--missing=-200", "--key", "site", "--window", "800"]
    tuned = run(tmp_path, "tune", "my log.csv", *options, "--html", "tune.html")
    assert "of 800 points" in tuned.stdout and (tmp_path / "tune.html").exists()
    kmeans, dbscan = (shlex.split(line) for line in tuned.stdout.splitlines()[-2:])
    assert kmeans[:5] == ["stream-cluster", "kmeans", "my log.csv", "-k", "3"]
    assert "--window" in dbscan
    for command in (kmeans, dbscan):
        assert "--ignore" in command and run(tmp_path, *command[1:]).returncode == 0


@pytest.mark.parametrize(("text", "status"), [("", 2), ("x\n1\n", 2), ("x\n" + "1\n" * 50, 0)])
@pytest.mark.slow
def test_tune_on_next_to_nothing(text, status, tmp_path):
    tuned = run(tmp_path, "tune", "-", input=text)
    assert tuned.returncode == status and "Traceback" not in tuned.stderr


def test_a_terminal_gets_the_live_view_with_names_as_text():
    name = "[red]y\x1b]0;title\x07"
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "kmeans", "-", "-k", "3"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"},
    ) as process:
        os.close(terminal)
        process.stdin.write(blobs(1600, names=("x", name)).write_ndjson().encode())
        process.stdin.flush()
        shown = b""
        while b"title\\x07 is " not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    for part in ("SSE", "Largest clusters", "Latest anomalies", "[red]y\\x1b]0;title"):
        assert part.encode() in shown
    assert b"\x1b]0;" not in shown


def suggested(tuned, command):
    return next(
        shlex.split(line)[1:] for line in tuned.stdout.splitlines() if f"r {command} " in line
    )


@pytest.mark.slow
def test_what_tune_predicts_for_dbscan_is_what_its_command_gives(tmp_path):
    """A file that is newest first, has gaps and unlike units, and whose groups come and go."""
    random, ticks = np.random.default_rng(0), np.arange(4000)
    groups = random.integers(1 + ticks // 800)
    x, y = random.normal(size=(2, 4000)) + 12 * groups
    frame = pl.DataFrame({"t": 1_700_000_000 + 60 * ticks, "x": x, "y": 1000 * y})
    frame.with_columns(frame["x"].scatter(ticks[::50], None)).reverse().write_csv(
        tmp_path / "in.csv"
    )
    tuned = run(tmp_path, "tune", "in.csv", "--time", "t", "--window", "12h")
    row = next(line for line in tuned.stdout.splitlines() if "%" in line and "suggested" in line)
    _, clusters, noise, *_ = row.split()
    assert run(tmp_path, *suggested(tuned, "dbscan"), "--reports", "r.jsonl").returncode == 0
    report = json.loads((tmp_path / "r.jsonl").read_text().splitlines()[-1])
    held = report["noise"] + sum(cluster["size"] for cluster in report["clusters"])
    assert (clusters, noise) == ("5", f"{report['noise'] / held:.1%}")
    assert len(report["clusters"]) == 5


@pytest.mark.slow
@pytest.mark.parametrize("source", ["in.csv", "-"])
def test_tune_chooses_k_under_the_half_life_that_it_suggests(source, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 2)) + np.outer(random.integers(2, size=20_000), [12, 0])
    text = pl.DataFrame(X + np.linspace(0, 60, 20_000)[:, None], ["x", "y"]).write_csv()
    (tmp_path / "in.csv").write_text(text)
    command = suggested(run(tmp_path, "tune", source, input=text), "kmeans")
    assert command[2:5] == ["-k", "2", "--half-life"]
