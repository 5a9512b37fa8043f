"""Spark against single-process runs, on two executor processes, across a kill."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import pairwise_distances

pytest.importorskip("pyspark")

import spark_queries as queries
from pyspark.errors import StreamingQueryException
from spark_queries import FEATURES

from stream_cluster import IncrementalDBSCAN, OnlineKMeans, load, snapshot
from stream_cluster.errors import UsageError
from stream_cluster.models.loading import from_state
from stream_cluster.spark import GlobalKMeans, judge_by_key

pytestmark = pytest.mark.slow

ROWS, BATCHES = 12_000, 4
CLOCKS_GO_BACK = datetime(2024, 10, 27, 1, tzinfo=UTC).timestamp()


def write_batches(folder, *batches):
    """Each batch is a list of frames. Spark takes files in order of their modification times."""
    folder.mkdir(exist_ok=True)
    for frame in (frame for batch in batches for frame in batch):
        number = len(list(folder.iterdir()))
        frame.write_parquet(path := folder / f"{number}.parquet")
        os.utime(path, (CLOCKS_GO_BACK + number,) * 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spark")


@pytest.fixture(scope="module")
def events(folder):
    """Overlapping blobs that arrive a few at a time, a second apart. Every 1000th row is bad."""
    random = np.random.default_rng(0)
    X, blobs = make_blobs(ROWS, 3, centers=12, cluster_std=1.5, random_state=0)
    X = X[np.argsort(blobs + random.normal(0, 2, ROWS))]
    ids = np.arange(ROWS)
    micros = (int(CLOCKS_GO_BACK) - ROWS // 2 + ids) * 10**6 + 123_456
    frame = pl.DataFrame(X, schema=FEATURES).with_columns(
        id=ids,
        at=pl.Series(micros).cast(pl.Datetime("us", "UTC")),
        device=pl.Series([["a", "b", None][i] for i in random.integers(3, size=ROWS)]),
    )
    frame = frame.with_columns(y=pl.when(pl.col("id") % 1000 != 999).then("y"))
    shuffled = (part[random.permutation(len(part))] for part in frame.iter_slices(ROWS // BATCHES))
    write_batches(folder / "events", *(part.iter_slices(len(part) // 2) for part in shuffled))
    return frame


@pytest.fixture(scope="module")
def environment(folder):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in queries.cluster_environment(folder).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def spark(folder, environment):
    session = queries.start_session(folder)
    yield session
    session.stop()


@pytest.fixture(scope="module")
def killed(folder, events, environment):
    with (folder / "killed.log").open("w") as log:
        command = [sys.executable, queries.__file__, folder]
        status = subprocess.run(command, stderr=log, timeout=900).returncode
    assert status == -signal.SIGKILL, (folder / "killed.log").read_text()[-5000:]
    assert load(folder / "global.zip").events == len(events[:9000].drop_nulls(FEATURES))


@pytest.fixture(scope="module")
def restarted(killed, spark, folder):
    batches = {"kmeans": [], "dbscan": [], "global": []}
    queries.run_all(spark, folder, lambda name, batch: batches[name].append(batch))
    assert list(batches.values()) == [[queries.FATAL_BATCH, BATCHES - 1]] * 3
    assert spark.sparkContext._jsc.sc().getExecutorIds().size() == 2


@pytest.mark.parametrize("kind", queries.KEYED_MODELS)
def test_verdicts_and_states_equal_a_single_process_run(restarted, spark, folder, events, kind):
    verdicts = pl.read_parquet(folder / kind / "*" / "*.parquet").sort("id")
    assert verdicts["id"].to_list() == list(range(ROWS))
    assert verdicts["at"].dt.epoch().equals(events["at"].dt.epoch())
    assert verdicts["rejected"].is_null().equals(events["y"].is_not_null())
    assert set(verdicts["rejected"]) == {None, "y is missing or not a finite number"}
    assert not verdicts["late"].any()

    store = spark.read.format("statestore").load(str(folder / "checkpoints" / kind))
    states = {row.key[0]: row.value.groupState.snapshot for row in store.collect()}
    assert set(states) == {"a", "b", None}
    for (device,), rows in events.drop_nulls(FEATURES).group_by("device"):
        model = queries.KEYED_MODELS[kind].clone()
        alone = model.update(rows[FEATURES], times=rows["at"].dt.epoch() / 1e6)
        assert alone.anomalies.any()
        expected = {"cluster": alone.labels, "score": alone.scores, "anomaly": alone.anomalies}
        ours = verdicts.filter(pl.col("device").eq_missing(device), pl.col("rejected").is_null())
        assert_frame_equal(
            ours[list(expected)], pl.DataFrame(expected).fill_nan(None), check_exact=True
        )
        saved = from_state(snapshot.loads(states[device])["model"])
        assert (saved.events, saved.centers) == (model.events, model.centers)


def test_the_global_model_learns_each_row_once_and_as_well(restarted, folder, events):
    X = events.drop_nulls(FEATURES)[FEATURES]
    merged, alone = load(folder / "global.zip"), queries.GLOBAL_MODEL.clone()
    alone.update(X)

    def sse(model):
        return (pairwise_distances(X, model.centers_).min(axis=1) ** 2).sum()

    assert sum(cluster.size for cluster in merged.report().clusters) == len(X)
    assert sse(merged) <= 1.03 * sse(alone)
    assert merged.report().sse <= 1.03 * alone.report().sse

    command = [sys.executable, "-m", "stream_cluster", "inspect", folder / "global.zip", "--json"]
    report = json.loads(subprocess.check_output(command))
    assert (report["events"], report["rejected"]) == (len(X), ROWS - len(X))
    assert report["sse"] == merged.report().sse


def test_a_global_model_must_go_with_its_checkpoint(spark, tmp_path):
    def learn(model, checkpoint, rows):
        write_batches(
            tmp_path / "in", [pl.DataFrame({"x": rows, "t": [60.0 * len(rows)] * len(rows)})]
        )
        learner = GlobalKMeans(model, path, features="x", time="t")
        frame = queries.read(spark, tmp_path / "in")
        queries.start(frame, learner, tmp_path / checkpoint).awaitTermination()

    path, model = tmp_path / "model.zip", OnlineKMeans(1, half_life="1m")
    learn(model, "first", [0.0])
    learn(model, "first", [4.0, 6.0])
    assert load(path).centers_[0, 0] == pytest.approx((0 / 2 + 4 + 6) / 2.5)
    with pytest.raises(StreamingQueryException, match="not written with this query's checkpoint"):
        learn(model, "second", [1.0])
    with pytest.raises(StreamingQueryException, match="n_clusters=1, not 2"):
        learn(model.clone({"n_clusters": 2}), "first", [1.0])
    assert load(path).events == 3
    path.unlink()
    with pytest.raises(StreamingQueryException, match="lacks the batches from 0 on"):
        learn(model, "first", [1.0])


def test_awkward_columns_and_late_rows(spark, tmp_path):
    def judge(model, steps, values):
        batch = pl.DataFrame(
            {"n": [step and big + step for step in steps], "data": [{"x": x} for x in values]}
        ).with_columns(
            key=1,
            day=date(2024, 3, 31),
            naive=datetime(2024, 3, 31, 2, 30, 0, 1),
            price=Decimal("1.10"),
            raw=b"\xff",
        )
        write_batches(tmp_path / "in", [batch])
        verdicts = judge_by_key(
            queries.read(spark, tmp_path / "in"),
            model,
            key=["key", "day"],
            order_by="n",
            features="data.x",
            time="naive",
            keep=["data.x", "price", "raw"],
        )
        rows = []
        collect = lambda frame, _: rows.extend(frame.toArrow().to_pylist())  # noqa: E731
        queries.start(verdicts, collect, tmp_path / "checkpoint").awaitTermination()
        same = batch.drop("n", "data").row(0, named=True)
        assert all(row.items() >= same.items() for row in rows)
        return [
            (r["n"] and r["n"] - big, r["x"], r["cluster"], r["late"], r["rejected"]) for r in rows
        ]

    big, model = 2**62, IncrementalDBSCAN(1, 2, window="1h")
    assert judge(model, [5, None, 3, 3], ["0", "0", "0.5", "0.25"]) == [
        (None, "0", None, None, "n is missing"),
        (3, "0.25", -1, False, None),
        (3, "0.5", 0, False, None),
        (5, "0", 0, False, None),
    ]
    assert judge(model, [6], ["n/a"]) == [
        (6, "n/a", None, None, "data.x is missing or not a finite number")
    ]
    assert judge(model, [7, 4], ["9", "1"]) == [(4, "1", 0, True, None), (7, "9", -1, False, None)]
    with pytest.raises(StreamingQueryException, match="eps=1, not 2"):
        judge(model.clone({"eps": 2}), [8], ["0"])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (IncrementalDBSCAN("auto"), {}, "suggest_eps"),
        (IncrementalDBSCAN(window="1h"), {}, "needs a `time` column"),
        (OnlineKMeans(half_life="1h"), {"time": "device"}, "to_timestamp"),
        (OnlineKMeans(), {"features": "at"}, "at must be a column of numbers"),
        (OnlineKMeans(), {"features": []}, "one or more columns"),
        (OnlineKMeans(), {"order_by": "device"}, "numbers or timestamps"),
        (OnlineKMeans(), {"keep": "Score"}, "two columns called score"),
    ],
)
def test_mistakes_are_refused_before_a_query_starts(spark, folder, events, model, options, message):
    frame = queries.read(spark, folder / "events").selectExpr("*", "1 as Score")
    with pytest.raises(UsageError, match=message):
        judge_by_key(frame, model, **{"key": "device", "order_by": "id", "features": "x"} | options)


@pytest.mark.parametrize(
    ("model", "path", "message"),
    [
        (IncrementalDBSCAN(), "model.zip", "only k-means"),
        (OnlineKMeans(half_life=100), "model.zip", "as a duration"),
        (OnlineKMeans(), "hdfs:///model.zip", "file on the driver"),
    ],
)
def test_what_cannot_be_merged_is_refused(model, path, message):
    with pytest.raises(UsageError, match=message):
        GlobalKMeans(model, path, features="x")
