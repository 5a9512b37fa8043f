"""The history in snapshots, as `inspect --html` shows it."""

import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
from served import blobs

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.dashboard.page import render_report
from stream_cluster.engine import read_state


def data_of(state):
    page = render_report(read_state(state))
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def test_a_thousand_events_give_a_curve_of_true_values(tmp_path):
    frame = blobs(1000)
    Engine(OnlineKMeans(1), state=tmp_path).run(frame)
    (view,) = data_of(tmp_path)["views"]
    assert len(view["curve"]) >= 20 and view["curve"][-1]["events"] == 1000
    for moment in view["curve"]:
        X = frame[: moment["events"]].to_numpy()
        np.testing.assert_allclose(moment["sse"], ((X - X.mean(axis=0)) ** 2).sum())


def test_the_history_is_bounded_and_keeps_its_start_and_its_drift(tmp_path):
    calm = np.random.default_rng(0).normal(size=(60_000, 2))
    calm[20_000:21_000] *= 8
    Engine(OnlineKMeans(1), state=tmp_path, report_every=10).run(calm)
    (view,) = data_of(tmp_path)["views"]
    events = [moment["events"] for moment in view["curve"]]
    assert 150 <= len(events) <= 401 and np.diff([0, *events]).max() < 1000
    assert any(moment["drift"] for moment in view["curve"] if 20_000 < moment["events"] < 23_000)
    assert view["points"]["columns"]["0"] == calm[-3000:, 0].tolist()
    assert len(view["anomalies"]) == 50


def test_a_resumed_run_and_other_batch_sizes_give_the_same_page(tmp_path):
    blobs(5000).write_csv(path := tmp_path / "log.csv")
    model = IncrementalDBSCAN(0.5, window=800)
    Engine(model.clone(), state=tmp_path / "whole").run(path)
    for limit in (1777, None):
        Engine(model.clone(), state=tmp_path / "parts", limit=limit, batch_size=300).run(path)
    assert data_of(tmp_path / "parts") == data_of(tmp_path / "whole")


def test_points_have_their_present_clusters_and_anomalies_their_reasons(tmp_path):
    frame = blobs(3000).with_columns(site=pl.lit("north"), secret=pl.lit("hunter2"))
    model = IncrementalDBSCAN(0.1, window=2000)
    options = {"keep": ["site"], "scale": "standard", "anomalies": tmp_path / "flagged"}
    Engine(model, state=tmp_path / "s", **options).run(frame)
    data = data_of(tmp_path / "s")
    (view,) = data["views"]
    assert view["points"]["labels"] == model.points().labels.tolist()
    np.testing.assert_allclose(view["points"]["columns"]["1"], frame["y"][-2000:], atol=1e-9)
    line = json.loads((tmp_path / "flagged").read_text().splitlines()[-1])
    shown = view["anomalies"][-1]
    assert (shown["position"], shown["kept"]) == (line["position"], ["north"])
    assert shown["features"][0]["expected"] == line["features"][0]["expected"]
    assert "hunter2" not in json.dumps(data)


def test_many_keys_leave_the_history_small(tmp_path):
    frame = blobs(5000).with_columns(site=pl.format("s{}", pl.int_range(5000) % 250))
    Engine(OnlineKMeans(1), key="site", state=tmp_path).run(frame)
    data = data_of(tmp_path)
    traced = [view for view in data["views"] if view["points"]["labels"]]
    assert (len(traced), data["keys"]["count"]) == (24, 250)
    assert traced[3]["points"]["columns"]["0"] == frame.filter(site=traced[3]["key"])["x"].to_list()


def test_the_command_takes_a_saved_model_and_replaces_only_its_own_page(tmp_path):
    model = IncrementalDBSCAN(0.8)
    model.update(blobs(200).to_numpy())
    model.save(tmp_path / "model")
    assert len(data_of(tmp_path / "model")["views"][0]["points"]["labels"]) == 200

    def inspect(target):
        command = [sys.executable, "-m", "stream_cluster", "inspect", "model", "--html", target]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert inspect("page.html").returncode == inspect("page.html").returncode == 0
    assert not re.search(r'(src|href)="(?!data:)', (tmp_path / "page.html").read_text())
    refused = inspect("model")
    assert refused.returncode == 2 and "not an earlier report" in refused.stderr
