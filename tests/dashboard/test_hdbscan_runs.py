"""The `hdbscan` command, with keys, entities, a state, its members and its map."""

import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from stream_cluster import Engine, IncrementalHDBSCAN
from stream_cluster.dashboard.page import render_report
from stream_cluster.engine import read_state

TOWNS = np.array([[48.2, 16.4], [47.1, 15.4], [47.8, 13.0]])
OPTIONS = {"key": "fleet", "time": "time", "entity": "van", "delete_when": "status=off"}


@pytest.fixture
def vans(tmp_path):
    """Two fleets of 300 vans, in towns whose sizes differ tenfold."""
    random = np.random.default_rng(0)
    van = random.integers(600, size=3000)
    places = TOWNS[van % 3] + random.normal(size=(3000, 2)) * (0.005 * 10 ** (van % 3 / 2))[:, None]
    frame = pl.DataFrame(
        {
            "time": pl.from_epoch(pl.int_range(1_800_000_000, 1_800_003_000, eager=True)),
            "fleet": np.where(van < 300, "red", "blue"),
            "van": [f"v{one}" for one in van],
            "status": np.where(random.random(3000) < 0.03, "off", "on"),
            "latitude": places[:, 0],
            "longitude": places[:, 1],
        }
    )
    frame.write_csv(tmp_path / "vans.csv")
    return frame


def run(source, folder, **options):
    folder.mkdir(exist_ok=True)
    outputs = {name: folder / f"{name}.jsonl" for name in ("output", "changes")}
    model = IncrementalHDBSCAN(metric="haversine", window="20m")
    Engine(model, state=folder / "state", **outputs | OPTIONS | options).run(source)
    return [path.read_text() for path in outputs.values()]


def test_a_resumed_run_writes_what_a_whole_one_does(vans, tmp_path):
    source = tmp_path / "vans.csv"
    output, changes = run(source, tmp_path / "whole")
    for limit in 7, 1000:
        run(source, tmp_path / "parts", limit=limit)
    assert run(source, tmp_path / "parts") == [output, changes]
    assert len(output.splitlines()) == 3000
    assert {json.loads(line)["key"] for line in changes.splitlines()} == {"red", "blue"}


@pytest.mark.slow
def test_the_command_exports_each_vans_town(vans, tmp_path):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    for command in (
        [
            "hdbscan",
            "vans.csv",
            "--metric=haversine",
            "--min-cluster-size=30",
            "--state=s",
            *options,
        ],
        ["inspect", "s", "--members", "members.csv"],
    ):
        subprocess.run([sys.executable, "-m", "stream_cluster", *command], cwd=tmp_path, check=True)
    members = pl.read_csv(tmp_path / "members.csv")
    last = vans.unique("van", keep="last").filter(status="on")
    assert sorted(members["entity"]) == sorted(last["van"])
    for fleet in members.partition_by("key"):
        towns = fleet["entity"].str.slice(1).cast(int) % 3
        assert adjusted_rand_score(towns, fleet["cluster"]) == 1


def test_the_page_has_a_map_of_the_vans(vans, tmp_path):
    run(tmp_path / "vans.csv", tmp_path)
    page = render_report(read_state(tmp_path / "state"))
    for view in json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["views"]:
        assert view["points"]["map"] and view["points"]["entities"]
        ids = {cluster["id"] for cluster in view["clusters"]}
        assert len(ids) == 3 and set(view["points"]["labels"]) - {-1} == ids


def test_a_second_pass_knows_a_cluster_that_came_last(tmp_path):
    random, output = np.random.default_rng(0), tmp_path / "output.jsonl"
    X = random.normal(size=(3000, 2)) + 20 * (np.arange(3000) >= 2980)[:, None]
    pl.DataFrame(X, schema=["x", "y"]).write_csv(source := tmp_path / "sorted.csv")
    report = Engine(IncrementalHDBSCAN(), two_pass=True, output=output).run(source)
    small = min(report.clusters, key=lambda cluster: cluster.size)
    assert pl.read_ndjson(output)["cluster"][-20:].to_list() == [small.id] * 20
