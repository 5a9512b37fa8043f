"""The history in snapshots, as `inspect --html` shows it."""

import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from served import blobs, data_of

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans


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


def hosts_with_bursts(count, keys):
    random = np.random.default_rng(1)
    values, site = random.normal(size=count), random.integers(0, keys, count)
    values[count // 2 : count // 2 + 300] += 40
    return pl.DataFrame({"t": 1.7e9 + np.arange(count), "x": values, "site": site})


@pytest.mark.slow
@pytest.mark.parametrize("alerts", [False, True])
def test_keys_incidents_and_readings_do_not_depend_on_batches_or_restarts(alerts, tmp_path):
    hosts_with_bursts(90_000, 30).write_parquet(path := tmp_path / "log.parquet")

    def run(name, **more):
        more["incidents"] = tmp_path / f"{name}.jsonl" if alerts else None
        options = {"key": "site", "time": "t", "features": ["x"], "state": tmp_path / name}
        Engine(OnlineKMeans(1, alert_rate=0.02), **options, **more).run(path)
        return data_of(tmp_path / name)

    run("parts", limit=61_234, batch_size=17_000)
    parts, whole = run("parts", batch_size=7000), run("whole")
    assert whole["overview"]["incident_count"] > len(whole["overview"]["incidents"]) > 200
    assert parts["overview"] == whole["overview"]
    for name in ("readings", "anomalies"):
        assert [view[name] for view in parts["views"]] == [view[name] for view in whole["views"]]


def test_the_worst_and_the_latest_of_very_many_incidents_are_kept(tmp_path):
    X = np.random.default_rng(0).normal(size=(400_000, 2))
    options = {"state": tmp_path / "s", "anomalies": tmp_path / "flagged", "batch_size": 60_000}
    Engine(OnlineKMeans(1, alert_rate=0.004), **options).run(X)
    flagged = pl.read_ndjson(tmp_path / "flagged").select("position", "score")
    bursts = flagged.group_by(
        (pl.col("position").diff() > 50).fill_null(True).cum_sum().alias("burst")
    ).agg(start=pl.col("position").min() + 1, weight=pl.len() * pl.col("score").max())
    overview = data_of(tmp_path / "s")["overview"]
    resolved = bursts.sort("start").head(len(bursts) - overview["open_count"])
    wanted = {*resolved.top_k(200, by="weight")["start"], *resolved["start"][-30:]}
    assert overview["incident_count"] == len(bursts) > 1000
    assert {one["start"] for one in overview["incidents"] if not one["is_open"]} == wanted


@pytest.mark.parametrize("key", [None, "site"])
def test_incidents_are_the_same_whether_or_not_the_run_alerts(key, tmp_path):
    frame, found = hosts_with_bursts(20_000, 4), []
    for name, more in (("quiet", {}), ("paged", {"incidents": tmp_path / "lines"})):
        model = OnlineKMeans(1, alert_rate=0.005)
        Engine(model, key=key, features=["x"], state=tmp_path / name, **more).run(frame)
        incidents = data_of(tmp_path / name)["overview"]["incidents"]
        names = ("start", "key", "flagged", "score", "is_open")
        found.append(sorted(tuple(one[name] for name in names) for one in incidents))
    lines = map(json.loads, (tmp_path / "lines").read_text().splitlines())
    assert {line["incident"] for line in lines} == {one["id"] for one in incidents}
    assert found[0] == found[1] and len(found[0]) > 20


@pytest.mark.parametrize("keys", [1, 300])
def test_each_stretch_has_the_true_ends_of_its_readings(keys, tmp_path):
    frame = hosts_with_bursts(45_000, keys).with_row_index("place", offset=1)
    Engine(OnlineKMeans(1), key="site", features=["x"], state=tmp_path, batch_size=7001).run(frame)
    views = data_of(tmp_path)["views"]
    assert len(views) == keys
    for view in views[:: 1 + keys // 10]:
        own, readings = frame.filter(site=int(view["key"])), view["readings"]
        starts = own["place"].to_numpy().searchsorted(readings["places"][0][1:])
        parts = np.split(own["x"].to_numpy(), starts)
        assert 32 <= len(parts) <= 1024
        assert readings["features"] == [["x", [list(map(min, parts)), list(map(max, parts))]]]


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
    assert (shown["position"], shown["kept"]) == (line["position"], [["site", "north"]])
    assert shown["features"][0]["expected"] == line["features"][0]["expected"]
    assert "hunter2" not in json.dumps(data)


def test_many_keys_leave_the_history_small(tmp_path):
    frame = blobs(5000).with_columns(site=pl.format("s{}", pl.int_range(5000) % 250))
    Engine(OnlineKMeans(1), key="site", state=tmp_path).run(frame)
    data = data_of(tmp_path)
    traced = [view for view in data["views"] if view["points"]["labels"]]
    assert (len(traced), data["overview"]["key_count"]) == (64, 250)
    assert sum(view["is_traced"] and view["change_count"] for view in data["views"]) == 64
    assert traced[3]["points"]["columns"]["0"] == frame.filter(site=traced[3]["key"])["x"].to_list()


def test_the_command_takes_a_saved_model_and_replaces_only_its_own_page(tmp_path):
    model = IncrementalDBSCAN(0.8)
    model.save(tmp_path / "model")
    assert data_of(tmp_path / "model")["views"] == []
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
