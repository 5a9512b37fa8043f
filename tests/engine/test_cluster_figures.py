"""Each figure of a report is checked against pandas, or says what it is."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_cluster import (
    Detector,
    Engine,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    Patterns,
    load,
)
from stream_cluster.errors import UsageError


def customers(count=3000):
    """Overlapping groups, so that a summary's figures are not the labels'."""
    random = np.random.default_rng(0)
    groups = random.integers(3, size=count)
    return pd.DataFrame(
        {
            "age": random.normal(30 + 8 * groups, 4),
            "spend": random.lognormal(3 + groups, 1.2),
            "returns": np.where(random.random(count) < 0.1, np.nan, random.poisson(1 + groups)),
            "plan": np.where(random.random(count) < 0.2 + 0.3 * groups, "<b>gold</b>", "basic"),
        }
    )


def errors(metric, X):
    if metric == "cosine":
        X = X / np.linalg.norm(X, axis=1, keepdims=True)
        return ((X - X.mean(axis=0) / np.linalg.norm(X.mean(axis=0))) ** 2).sum()
    mean = X.mean(axis=0)
    return (X * np.log(X / mean) - X + mean if metric == "kl" else (X - mean) ** 2).sum()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "kl"])
def test_two_passes_give_the_sizes_and_sse_of_the_labels(metric):
    X = np.random.default_rng(1).gamma(2, size=(4000, 12))
    engine = Engine(OnlineKMeans(9, metric=metric), scale="none")
    labels = engine.label(pl.DataFrame(X))["cluster"].to_numpy()
    report = engine.reports.overall()
    for cluster in report.clusters:
        assert cluster.size == (labels == cluster.id).sum()
        assert cluster.sse == pytest.approx(errors(metric, X[labels == cluster.id]))
    assert report.sse == pytest.approx(sum(cluster.sse for cluster in report.clusters))


@pytest.mark.parametrize("model", [OnlineKMeans(3), IncrementalDBSCAN("auto", window=1000)])
def test_two_passes_give_plain_means_under_a_logarithm(model):
    frame, engine = customers(), Engine(model, features="age,spend")
    labels = engine.label(frame)["cluster"]
    report = engine.reports.overall()
    expected = frame[labels >= 0].groupby(labels)[["age", "spend"]].agg("mean")
    found = report.to_frame("pandas").set_index("cluster").loc[expected.index]
    np.testing.assert_allclose(found[["age", "spend"]], expected)
    assert found["size"].tolist() == labels.value_counts()[expected.index].tolist()
    assert report.noise == (labels < 0).sum() and not report.notes()


def test_one_pass_names_a_centre_under_a_logarithm_for_what_it_is():
    report = Engine(OnlineKMeans(3), features="age,spend").run(customers())
    assert list(report.geometric_means) == ["spend"]
    assert "geometric mean" in report._repr_html_()


def test_a_second_pass_that_is_cut_short_ends_as_an_unbroken_one(tmp_path):
    customers().to_csv(tmp_path / "in.csv", index=False)
    options = {"features": "age,spend", "profile": "plan", "two_pass": True}
    whole = Engine(OnlineKMeans(3), **options).run(tmp_path / "in.csv")
    first = Engine(OnlineKMeans(3), state=tmp_path / "s", batch_size=70, **options)
    for verdict in first.stream(tmp_path / "in.csv"):
        if verdict.position == 1234:
            first.stop()
    assert first.reports.overall().events < 3000
    assert (
        Engine(OnlineKMeans(3), state=tmp_path / "s", **options).run(tmp_path / "in.csv") == whole
    )


def test_profiles_are_those_of_pandas(tmp_path):
    frame, engine = customers(), Engine(OnlineKMeans(3), profile="returns,plan", state=tmp_path)
    labels = engine.label(frame)["cluster"]
    report = engine.reports.overall()
    assert engine.model.feature_names == ("age", "spend")
    parts = [(one.profile, frame[labels == one.id]) for one in report.clusters]
    for profile, rows in [*parts, (report.profile, frame)]:
        returns = rows["returns"].agg(["count", "mean", "median"]).to_dict()
        assert profile["returns"] == pytest.approx(returns)
        shares = rows["plan"].value_counts(normalize=True).to_dict()
        assert profile["plan"]["commonest"] == pytest.approx(shares)
    assert load(tmp_path).report() == engine.model.report() == replace(report, anomalies=ANY)
    assert pickle.loads(pickle.dumps(engine.model)).report().events == 3000
    assert json.loads(json.dumps(report.to_dict()))["profiled"] == 3000
    page = report._repr_html_()
    assert "mean(returns)" in page and "&lt;b&gt;gold" in page and "<b>gold" not in page


def test_a_long_stream_is_profiled_from_a_sample_whatever_its_batches():
    frame = customers(130_000)
    small, large = (
        Engine(OnlineKMeans(3), profile="returns,plan", batch_size=size).run(frame)
        for size in (777, 100_000)
    )
    assert small == large and "The profiles are of 50,000 of the events." in small.notes()
    assert small.profile["returns"]["mean"] == pytest.approx(frame["returns"].mean(), rel=0.02)


def test_each_key_and_each_pattern_has_its_profile():
    lines = [
        {"host": "ab"[n % 2], "message": f"{what} job {n} in the queue", "ms": ms + 100 * (n % 2)}
        for n in range(200)
        for what, ms in [("started the", 1), ("could not ever finish", 50)]
    ]
    frame = Engine(Patterns(), key="host", profile="ms").run(lines).to_frame()
    assert frame.select("key", "size", "mean(ms)").rows() == [
        ("a", 100, 1),
        ("a", 100, 50),
        ("b", 100, 101),
        ("b", 100, 150),
    ]


def test_a_run_that_starts_from_another_has_profiles_of_its_own(tmp_path):
    Engine(OnlineKMeans(3), features="age", profile="plan", state=tmp_path).run(customers())
    for fields in ([], ["returns"], ["plan"]):
        report = Engine(OnlineKMeans(3), profile=fields, start_from=tmp_path).run(customers(100))
        assert list(report.profile or ()) == fields


def test_a_model_without_clusters_has_no_profiles():
    with pytest.raises(UsageError, match="describes clusters"):
        Engine(Detector(), profile="plan")


@pytest.mark.parametrize("model", [OnlineKMeans(2), IncrementalDBSCAN(1), Detector()])
def test_verdicts_and_reports_are_frames_of_either_library(model):
    verdicts = model.update(customers(600)[["age", "spend"]].rename(columns={"age": "size"}))
    ours, theirs = verdicts.to_frame(), verdicts.to_frame("pandas")
    assert ours["cluster"].to_list() == theirs["cluster"].tolist() == verdicts.labels.tolist()
    np.testing.assert_array_equal(theirs["score"], verdicts.scores)
    report = model.report()
    frame = report.to_frame("pandas")
    assert frame["size"].tolist() == [cluster.size for cluster in report.clusters]
    if report.clusters:
        assert frame["input_size"].tolist() == [cluster.center[0] for cluster in report.clusters]
    assert "600 events" in report._repr_html_()
    with pytest.raises(ValueError, match="polars"):
        report.to_frame("arrow")


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize("model", [OnlineKMeans("auto"), IncrementalDBSCAN(), IncrementalHDBSCAN()])
def test_a_birth_describes_the_new_cluster(model, kind, tmp_path):
    X = np.random.default_rng(0).normal(size=(4000, 2))
    X[2000::10, 0] += 15
    rows = [{"x": x, "y": y} for x, y in X.tolist()]
    for size in (37, 4000):
        options = {"changes": tmp_path / f"{size}.jsonl", "batch_size": size, "scale": "none"}
        Engine(model.clone({"eps": 1} if model.kind == "dbscan" else {}), **options).run(kind(rows))
    small, large = (pl.read_ndjson(tmp_path / f"{size}.jsonl") for size in (37, 4000))
    births = small.filter(kind="born")
    assert small.equals(large) and not births["description"].has_nulls()
    assert (
        births.filter(pl.col("position") >= 2000)["description"].str.contains(r"x\D+1[2-7]").any()
    )


def test_a_loaded_run_on_text_has_its_descriptions(tmp_path):
    texts = ["disk is full on the server", "user logged in from home"] * 200
    report = Engine(OnlineKMeans(2), state=tmp_path).run([{"message": text} for text in texts])
    loaded = [cluster.description for cluster in load(tmp_path).report().clusters]
    assert loaded == [cluster.description for cluster in report.clusters]
    assert any("disk" in description for description in loaded)


def test_an_engine_chooses_eps_and_scaling_unless_eps_was_given(tmp_path):
    frame = customers()[["age", "spend"]] * [1000, 1]
    chosen = Engine(IncrementalDBSCAN("auto")).run(frame)
    for _ in range(2):  # The second resumes.
        assert Engine(IncrementalDBSCAN(), state=tmp_path).run(frame) == chosen
    assert chosen.noise < 1000 and Engine(IncrementalDBSCAN(0.5)).run(frame).noise > 2900


def test_members_have_their_kept_fields(tmp_path):
    frame = customers(300).reset_index(names="id")
    Engine(IncrementalDBSCAN(9), features="age,spend", keep="id,plan", state=tmp_path / "s").run(
        frame
    )
    members = [sys.executable, "-m", "stream_cluster", "inspect", "s", "--members", "m.jsonl"]
    subprocess.run(members, cwd=tmp_path, check=True, capture_output=True)
    found = pd.read_json(tmp_path / "m.jsonl", lines=True)
    assert found[["id", "plan"]].equals(frame[["id", "plan"]])
