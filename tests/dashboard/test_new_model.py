"""A new model needs only its own class. Keys, a state, incidents and the dashboard follow."""

import json
import pickle
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from served import served
from toy_models import Powers, Records

from stream_cluster import Detector, Engine, load, snapshot
from stream_cluster.dashboard.page import render_report
from stream_cluster.engine import read_state
from stream_cluster.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPIKES = {901: "b", 2402: "c"}  # by position
OPTIONS = {"key": "host", "time": "time", "features": ["load", "heat"], "scale": "none"}


@pytest.fixture(params=[Records, Powers])
def toy(request):
    return request.param


@pytest.fixture
def frame():
    load_, heat = np.random.default_rng(0).uniform(20, 30, (2, 3000))
    load_[list(SPIKES)] = 5000
    time = pl.from_epoch(pl.int_range(1_800_000_000, 1_800_003_000, eager=True))
    return pl.DataFrame({"time": time, "host": list("abc") * 1000, "load": load_, "heat": heat})


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run(model, source, folder, **options):
    folder.mkdir(exist_ok=True)
    names = ("output", "anomalies", "incidents", "changes")
    outputs = {name: folder / f"{name}.jsonl" for name in names}
    return Engine(model, state=folder / "state", **outputs | OPTIONS | options).run(source)


def test_it_has_the_calls_of_the_other_models(toy, frame, tmp_path):
    X, whole, single = frame["load", "heat"][:1000], toy(), toy()
    verdicts = whole.update(X)
    assert verdicts.ids[verdicts.anomalies].tolist() == [901]
    assert [single.update_one(x).anomaly for x in X.to_dicts()] == verdicts.anomalies.tolist()
    with pytest.raises(ValueError, match="row 0: 'heat' is NaN"):
        whole.update([[1, np.nan]])
    whole.save(tmp_path / "model.zip")
    for twin in single, load(tmp_path / "model.zip"), pickle.loads(pickle.dumps(whole)):
        assert type(twin) is toy and twin.report() == whole.report()
        assert twin.judge([[25, 25], [1e6, 25]]).anomalies.tolist() == [False, True]
    assert (whole.report().events, whole.report().anomalies, whole.clone().events) == (1000, 1, 0)


@pytest.mark.parametrize("scale", ["none", "auto"])
def test_a_resumed_run_with_keys_writes_what_a_whole_one_does(toy, scale, frame, tmp_path):
    frame.write_ndjson(source := tmp_path / "events.jsonl")
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    report = run(toy(), source, whole, scale=scale)
    for limit in 40, 1000:
        run(toy(), source, parts, scale=scale, limit=limit)
    assert run(toy(), source, parts, scale=scale) == report
    for name in "output", "anomalies", "changes":
        assert lines(parts / f"{name}.jsonl") == lines(whole / f"{name}.jsonl")
    for folder in whole, parts:
        pages = [line for line in lines(folder / "incidents.jsonl") if line["status"] == "open"]
        assert {page["position"]: page["key"] for page in pages} == SPIKES
    assert {key: type(one) for key, one in load(parts / "state").items()} == dict.fromkeys(
        "abc", toy
    )


def test_its_state_makes_a_page(toy, frame, tmp_path):
    run(toy(), frame, tmp_path)
    page = render_report(read_state(tmp_path / "state"))
    data = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    assert {incident["key"] for incident in data["overview"]["incidents"]} == {"b", "c"}
    (view,) = (view for view in data["views"] if view["key"] == "b")
    described = [cluster["description"] for cluster in view["clusters"]]
    assert described == (["about 1e1", "about 1e3"] if toy is Powers else [])
    assert view["report"]["sse"] is None and sum(view["points"]["flags"]) == 1


@pytest.mark.parametrize("model", [Records, Powers, Detector])
def test_only_a_model_with_clusters_has_them_in_its_lines_and_metrics(model, frame, tmp_path):
    paths = {name: tmp_path / f"{name}.jsonl" for name in ("output", "anomalies")}
    with served(model(), features=["load", "heat"], **paths) as live:
        live.frames.put(frame)
        report, metrics = live.report_at(3000), live.get("metrics")[1]
        assert live.get("")[0] == 200
    shown = [
        "clusters" in report,
        "stream_cluster_clusters" in metrics,
        "cluster" in lines(paths["output"])[0],
        "nearest_cluster" in lines(paths["anomalies"])[0],
    ]
    assert set(shown) == {model is Powers}
    assert report["anomalies"] and report.get("sse") is None and "stream_cluster_sse" not in metrics


def test_a_stored_kind_finds_its_package_and_imports_nothing_else(tmp_path):
    Detector().save(path := tmp_path / "model.zip")
    program = f"import stream_cluster; print(stream_cluster.load({str(path)!r}).kind)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "detector\n"
    for kind in "this", "..cli", "records of another":
        snapshot.write(path, {"model": Records().to_state() | {"kind": kind}})
        with pytest.raises(UsageError, match=r"^the snapshot holds a model of the unknown kind"):
            load(path)
    assert "this" not in sys.modules
