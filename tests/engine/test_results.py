"""Results in the user's own fields and units: `label`, `load`, descriptions and members."""

import json
import multiprocessing
import pickle
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial import ConvexHull

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans, load
from stream_cluster.errors import RunError, UsageError


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    groups = np.arange(900) % 3
    columns = {
        "mass": random.normal(3000 + 1500 * groups, 100),
        "depth": random.normal(np.array([18, 14, 22])[groups], 0.3),
        "site": np.array(["north", "south", "north"])[groups],
    }
    return pd.DataFrame(columns, index=[f"r{i}" for i in random.permutation(900)])


@pytest.mark.parametrize("scale", ["auto", "standard"])
def test_scaling_travels_with_the_model(scale, frame, tmp_path):
    engine = Engine(OnlineKMeans(3), scale=scale, two_pass=True, state=tmp_path / "state")
    labels = [verdict.cluster for verdict in engine.stream(frame)]
    engine.model.save(tmp_path / "saved.zip")
    copies = [
        load(tmp_path / "state"),
        load(tmp_path / "saved.zip"),
        pickle.loads(pickle.dumps(engine.model)),
    ]
    X = frame[["mass", "depth"]].to_numpy()
    for model in (engine.model, *copies):
        for rows in (
            frame,
            frame.iloc[:, ::-1],
            pl.from_pandas(frame),
            frame.to_dict("records"),
            X,
        ):
            assert model.predict(rows).tolist() == labels
        assert sorted(model.centers_[:, 0]) == pytest.approx([3000, 4500, 6000], abs=30)
        assert model.judge(X).anomalies.mean() < 0.02
        assert model.update_one({"mass": 4500, "depth": 14}).label == labels[1]
    again = Engine(OnlineKMeans(), start_from=tmp_path / "saved.zip", freeze=True).stream(frame)
    assert [verdict.cluster for verdict in again] == labels


def test_a_keyed_state_predicts_each_row_by_its_key(frame, tmp_path):
    engine = Engine(OnlineKMeans(2), key="site", two_pass=True, state=tmp_path)
    labels = [verdict.cluster for verdict in engine.stream(frame)]
    assert load(tmp_path).predict(frame).tolist() == labels
    assert load(tmp_path).predict([{"site": "east", "mass": 1, "depth": 1}]).tolist() == [-1]
    north = (frame.site == "north").to_numpy()
    assert engine.models["north"].predict(frame[north]).tolist() == np.array(labels)[north].tolist()


def test_predict_goes_through_the_stored_terms_and_fills_gaps(frame, tmp_path):
    engine = Engine(OnlineKMeans(3), features="log(mass),depth,site", two_pass=True, state=tmp_path)
    labels = [verdict.cluster for verdict in engine.stream(frame)]
    new = frame[:3].assign(mass=[3000, np.nan, np.nan], depth=[18, 14, np.nan])
    assert load(tmp_path).predict(new).tolist() == [*labels[:2], -1]
    with pytest.raises(ValueError, match="lacks the feature 'site'"):
        load(tmp_path).predict(new.drop(columns="site"))


@pytest.mark.parametrize("library", [pd, pl])
def test_label_gives_a_row_for_each_from_the_final_model(library, frame):
    frame = frame.sort_values("mass")
    frame.iloc[5, :2] = np.nan
    frame.iloc[700, 1] = 60
    engine = Engine(OnlineKMeans(3), incomplete="reject")
    labelled = engine.label(frame if library is pd else pl.from_pandas(frame))
    assert isinstance(labelled, library.DataFrame)
    if library is pd:
        assert labelled.index.equals(frame.index)
    else:
        labelled = labelled.to_pandas()
    assert list(labelled.columns) == ["cluster", "score", "anomaly", "rejected"]
    assert labelled.cluster.tolist() == engine.model.predict(frame).tolist()
    assert labelled.rejected.dropna().tolist() == [labelled.rejected.iloc[5]] == ["mass is missing"]
    assert labelled.anomaly.iloc[700] and labelled.score.isna().sum() == 1


def test_descriptions_name_what_sets_a_cluster_apart(frame):
    clusters = sorted(Engine(OnlineKMeans(3)).run(frame).clusters, key=lambda one: one.center)
    for cluster, trait in zip(
        clusters, ("low mass (3,0", "low depth (14", "high mass"), strict=True
    ):
        assert trait[:9] in cluster.description


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("batch_size", [50, 10_000])
def test_describe_gives_embeddings_their_words(batch_size, tmp_path):
    topics = [
        "my card has not arrived",
        "my refund is still pending",
        "my password stopped working",
    ]
    random, kinds = np.random.default_rng(0), np.arange(600) % 3
    frame = pl.DataFrame(
        {
            "v": np.eye(8)[kinds] + random.normal(0, 0.05, (600, 8)),
            "text": [topics[k] for k in kinds],
        }
    )
    Engine(OnlineKMeans(3), describe="text", state=tmp_path, batch_size=batch_size).run(frame)
    lines = run(tmp_path, "inspect . --json")
    described = {cluster["description"] for cluster in json.loads(lines)["clusters"]}
    assert described == {f'{topic.removeprefix("my ")}: "{topic}"' for topic in topics}


def test_describe_quotes_the_text_nearest_to_each_centre():
    random, kinds = np.random.default_rng(0), np.arange(300) % 2
    vectors = np.eye(40)[kinds] + random.normal(0, 0.05, (300, 40))
    vectors[[100, 201]] = 7 * np.eye(40)[:2]
    frame = pl.DataFrame({"v": vectors, "text": [f"message {n}" for n in range(300)]})
    engine = Engine(OnlineKMeans(2, metric="cosine"), describe="text")
    engine.run(frame)
    quotes = {one.description.split('"')[1] for one in engine.reports.overall().clusters}
    assert quotes == {"message 100", "message 201"}


def run(folder, words):
    command = [sys.executable, "-m", "stream_cluster", *words.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_members_are_the_stored_points_with_their_positions_and_outlines(tmp_path):
    random, rows = np.random.default_rng(0), []
    for i in range(400):
        lon, lat = random.normal([30 + 5 * (i % 2), 60], 0.05).tolist()
        rows.append({"ship": f"=s{i % 100}", "lon": "?" if i == 7 else lon, "lat": lat})
    for limit in (250, None):
        model = IncrementalDBSCAN(20, metric="haversine")
        Engine(model, entity="ship", state=tmp_path / "s", limit=limit).run(rows)
    run(tmp_path, "inspect s --members m.csv")
    members = pd.read_csv(tmp_path / "m.csv")
    assert members.position.tolist() == list(range(300, 400))
    assert members.lon.tolist() == pytest.approx([row["lon"] for row in rows[300:]], 1e-14)
    assert members.cluster.tolist() == model.points().labels.tolist()
    assert members.entity[0] == "'=s0"

    run(tmp_path, "inspect s --members m.geojson")
    features = json.loads((tmp_path / "m.geojson").read_text())["features"]
    assert [one["geometry"]["type"] for one in features] == ["Polygon"] * 2 + ["Point"] * 100
    assert features[2]["geometry"]["coordinates"] == [rows[300]["lon"], rows[300]["lat"]]
    for outline in features[:2]:
        ring = np.array(outline["geometry"]["coordinates"][0])
        own = members[members.cluster == outline["properties"]["cluster"]][["lon", "lat"]]
        area = (ring[:-1, 0] * ring[1:, 1] - ring[1:, 0] * ring[:-1, 1]).sum() / 2
        assert area == pytest.approx(ConvexHull(own).volume)


def test_load_falls_back_to_the_previous_snapshot_in_a_private_folder(frame, tmp_path):
    Engine(OnlineKMeans(3), state=tmp_path / "s", snapshot_every=600).run(
        [*frame.to_dict("records"), {}]
    )
    for path in (tmp_path / "s", *(tmp_path / "s").glob("*.[zj]*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    (tmp_path / "s/snapshot.zip").write_bytes(b"rubbish")
    assert load(tmp_path / "s").events == 600


class Tagged(OnlineKMeans):
    def __init__(self, tag, n_clusters=3):
        super().__init__(n_clusters)
        self.tag = tag


@pytest.mark.parametrize("key", [None, "site"])
def test_a_subclass_with_a_required_argument_runs_and_resumes(key, frame, tmp_path):
    for limit in (100, None):
        engine = Engine(Tagged("mine"), key=key, state=tmp_path, limit=limit)
        report = engine.run(frame)
    assert report.events == len(frame)
    assert {model.tag for model in engine.models.values()} == {"mine"}


def _run_in_child(frame):
    with pytest.raises(RunError, match="spawn"):
        Engine(OnlineKMeans(3)).run(frame)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_in_a_forked_child_is_refused_rather_than_stuck(frame):
    Engine(OnlineKMeans(3)).run(frame)
    child = multiprocessing.get_context("fork").Process(
        target=_run_in_child, args=[frame], daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_label_refuses_what_cannot_give_a_row_for_each(frame):
    with pytest.raises(UsageError, match="leave out every"):
        Engine(OnlineKMeans(3), every="1m").label(frame)


def test_a_model_that_has_seen_nothing_loads_and_starts_a_run(frame, tmp_path):
    OnlineKMeans(3).save(tmp_path / "blank.zip")
    assert load(tmp_path / "blank.zip").n_clusters == 3
    report = Engine(OnlineKMeans(), start_from=tmp_path / "blank.zip").run(frame)
    assert (len(report.clusters), report.sse_units) == (3, "scaled")
