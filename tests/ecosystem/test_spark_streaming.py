"""Spark against single-process runs, on two executor processes, across a kill."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances

pytest.importorskip("pyspark")
sys.path.append(str(Path(__file__).parents[1] / "kafka"))

import spark_queries as queries
import toy_models
from apache import ApacheCluster
from brokers import eventually
from pyspark import cloudpickle
from pyspark.errors import StreamingQueryException
from spark_queries import FEATURES

from stream_cluster import (
    Detector,
    Engine,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    Patterns,
    Topics,
    load,
    snapshot,
)
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.spark import GlobalKMeans, judge_by_key

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]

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
    write_batches(folder / "events", [frame[:10]])
    return frame


@pytest.fixture(scope="module")
def servers(folder, events):
    """A topic of two partitions. Within each micro-batch's share, the rows are shuffled."""
    with closing(ApacheCluster(folder)) as cluster:
        cluster.create("events", 2)
        parts = [part.sample(fraction=1, shuffle=True, seed=0) for part in events.iter_slices(3000)]
        values = pl.concat(parts).write_ndjson().splitlines()
        cluster.produce("events", [{"value": v, "partition": n % 2} for n, v in enumerate(values)])
        yield cluster.servers


@pytest.fixture(scope="module")
def environment(folder):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in queries.cluster_environment(folder).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def spark(folder, environment):
    session = queries.start_session(folder, **queries.with_kafka_jars())
    yield session
    session.stop()


@pytest.fixture(scope="module")
def killed(folder, events, servers, environment):
    with (folder / "killed.log").open("w") as log:
        command = [sys.executable, queries.__file__, folder, servers]
        status = subprocess.run(command, stderr=log, timeout=900).returncode
    assert status == -signal.SIGKILL, (folder / "killed.log").read_text()[-5000:]
    assert load(folder / "global.zip").events == len(events[:9000].drop_nulls(FEATURES))


@pytest.fixture(scope="module")
def restarted(killed, spark, folder, servers):
    batches = {"kmeans": [], "dbscan": [], "global": []}
    queries.run_all(spark, folder, servers, lambda name, batch: batches[name].append(batch))
    assert list(batches.values()) == [[queries.FATAL_BATCH, BATCHES - 1]] * 3
    assert spark.sparkContext._jsc.sc().getExecutorIds().size() == 2


def in_one_process(model, rows, **options):
    """From a source that cannot be read ahead, as a key's rows on Spark cannot."""
    verdicts = Engine(model, **options).stream(iter([rows]))
    columns = {"cluster": pl.Int64, "score": pl.Float64, "anomaly": pl.Boolean}
    found = [(verdict.cluster, verdict.score, verdict.anomaly) for verdict in verdicts]
    return pl.DataFrame(found, columns, orient="row").fill_nan(None)


def judged(spark, folder, batches, model, **options):
    write_batches(folder / "in", *([batch] for batch in batches))
    verdicts = judge_by_key(queries.read(spark, folder / "in"), model, order_by="n", **options)
    found = []
    collect = lambda frame, _: found.append(pl.DataFrame(frame.toArrow()))  # noqa: E731
    queries.start(verdicts, collect, folder / "checkpoint").awaitTermination()
    return pl.concat(found).sort("n")


@pytest.mark.parametrize("kind", queries.KEYED_MODELS)
def test_verdicts_and_states_equal_a_single_process_run(restarted, spark, folder, events, kind):
    verdicts = pl.read_parquet(folder / kind / "*" / "*.parquet").sort("id")
    assert verdicts["id"].to_list() == list(range(ROWS))
    assert verdicts["at"].dt.epoch().equals(events["at"].dt.epoch())
    assert verdicts["rejected"].is_null().equals(events["y"].is_not_null())
    assert set(verdicts["rejected"]) == {None, "y is missing"}
    assert not verdicts["late"].any()

    store = spark.read.format("statestore").load(str(folder / "checkpoints" / kind))
    states = {row.key[0]: row.value.groupState.snapshot for row in store.collect()}
    assert set(states) == {"a", "b", None}
    for (device,), rows in events.drop_nulls(FEATURES).group_by("device"):
        model = queries.KEYED_MODELS[kind].clone()
        expected = in_one_process(model, rows, features=FEATURES, time="at")
        assert expected["anomaly"].any()
        ours = verdicts.filter(pl.col("device").eq_missing(device), pl.col("rejected").is_null())
        assert_frame_equal(ours[expected.columns], expected, check_exact=True)
        saved = RunState.restored(snapshot.loads(states[device])).models.model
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


def requests(count=1200):
    """Two kinds of request, which only a narrow feature and a category tell apart."""
    random, n = np.random.default_rng(1), np.arange(count)
    kind = random.integers(2, size=count)
    return pl.DataFrame(
        {
            "n": n,
            "key": n % 2,
            "t": 1.7e9 + n,
            "kind": kind,
            "load": kind + random.normal(0, 0.05, count),
            "noise": random.normal(0, 1000, count),
            "bytes": random.lognormal(5, 2, count),
            "total": np.cumsum(random.random(count)),
            "status": np.array(["ok", "slow"])[kind],
            "vector": random.normal(size=(count, 3)).tolist(),
        }
    )


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (OnlineKMeans(3, half_life="5m"), ["load", "noise", "log(bytes)", "rate(total)"]),
        (IncrementalDBSCAN("auto", window="5m"), ["load", "status", "vector"]),
        (IncrementalHDBSCAN(window="5m"), ["load", "vector"]),
        (Detector(), ["load"]),
    ],
    ids=["terms", "text", "hdbscan", "detector"],
)
def test_terms_scaling_and_a_wild_time_are_as_in_the_engine(spark, tmp_path, model, features):
    rows = requests()
    rows[900, "t"], rows[1100, "load"] = 2e9, 50
    options = {"features": features, "time": "t"}

    found = judged(
        spark, tmp_path, [rows[:5], rows[5:901], rows[901:]], model, key="key", **options
    )

    assert found["anomaly"][1100]
    for key in (0, 1):
        expected = in_one_process(model.clone(), rows.filter(key=key), **options)
        ours = found.filter(key=key)
        assert_frame_equal(ours[expected.columns], expected, check_exact=True)


def test_a_detector_has_each_keys_own_features_which_a_restart_may_change(spark, tmp_path):
    a, b, c = np.random.default_rng(0).normal(size=(3, 800))
    a[1::2] = b[:100] = b[100::2] = np.nan
    a[404] = 50
    rows = pl.DataFrame({"n": range(800), "key": ["x", "y"] * 400, "a": a, "b": b, "c": c})
    rows, found, expected = rows.fill_nan(None), [], []

    for part, features in (rows[:400], ["a", "b", "c"]), (rows[400:], ["a", "b"]):
        batches = [part[:50], part[50:]]
        found += [judged(spark, tmp_path, batches, Detector(), key="key", features=features)]
        options = {"features": features, "limit": part["n"].max() + 1, "state": tmp_path / "state"}
        expected += [one.score for one in Engine(Detector(), key="key", **options).stream(rows)]

    assert pl.concat(found)["score"].to_list() == expected
    assert found[1]["anomaly"][4]


def test_a_detector_judges_a_log_by_its_patterns(spark, tmp_path):
    messages = [
        f"INFO request {n} was served to {'root' if n < 1000 else 'ann'}" for n in range(1200)
    ]
    messages[1100] = "ERROR the disk is full"
    rows = requests().with_columns(message=pl.Series(messages))
    options = {"key": "key", "features": ["words(message)"], "time": "t"}
    found = judged(spark, tmp_path, [rows[:5], rows[5:1090], rows[1090:]], Detector(), **options)
    assert found.filter("anomaly")["n"].to_list() == [1100]


def test_a_trained_model_brings_its_scaling(spark, tmp_path):
    rows, features = requests(), ["load", "noise"]
    Engine(trained := OnlineKMeans(2), features=features).run(rows[:1000])
    found = judged(spark, tmp_path, [rows[1000:]], trained, key="key", features=features)
    assert found["cluster"].to_list() == trained.predict(rows[1000:]).tolist()
    assert trained.events == 1000


def test_an_idle_key_is_forgotten_but_not_for_one_wild_time(spark, tmp_path):
    def batch(first, key, *times):
        return pl.DataFrame({"t": times, "key": key, "x": 0.0}).with_row_index("n", first)

    def is_remembered(first, *batches):
        """Two points make a cluster, so a key that starts afresh gives noise."""
        options = {"key": "key", "features": "x", "time": "t", "forget_keys_after": "1h"}
        last = batch(first, "idle", 1.7e9 + 1)
        found = judged(spark, tmp_path, [*batches, last], IncrementalDBSCAN(1, 2), **options)
        return found["cluster"][-1] >= 0

    start = [
        batch(0, "idle", 1.7e9, 1.7e9),
        batch(2, "busy", 1.7e9 + 60, 2e9),
        batch(4, "busy", 2e9),
    ]
    assert is_remembered(9, *start)
    later = [batch(first, "busy", 1.7e9 + 9000, 1.7e9 + 9001) for first in (10, 12)]
    assert not is_remembered(19, *later)


def test_without_a_time_a_key_is_forgotten_by_the_clock(spark, tmp_path):
    write_batches(tmp_path / "in", [pl.DataFrame({"n": 0, "key": "a", "x": 0.0})])
    options = {"key": "key", "order_by": "n", "features": "x", "forget_keys_after": "1s"}
    verdicts = judge_by_key(queries.read(spark, tmp_path / "in"), OnlineKMeans(1), **options)
    query = verdicts.writeStream.format("noop").start(checkpointLocation=str(tmp_path / "c"))

    def has_dropped_it():
        assert query.isActive, query.exception()
        operators = [one for batch in query.recentProgress for one in batch.stateOperators]
        return any(one.numRowsRemoved == 1 for one in operators)

    try:
        eventually(has_dropped_it, 300)
    finally:
        query.stop()


def test_the_global_model_scales_takes_terms_and_doubts_a_lone_time(spark, tmp_path):
    rows = requests(2400)
    rows[1500, "t"] = 2e9
    batches = [rows[:0], rows[:3], rows[3:1500], rows[1500], rows[1501:]]
    write_batches(tmp_path / "in", *([batch] for batch in batches))
    features, path = ["load", "noise", "category(status)"], tmp_path / "model.zip"
    learner = GlobalKMeans(OnlineKMeans(2, half_life="1h"), path, features=features, time="t")
    queries.start(queries.read(spark, tmp_path / "in"), learner, tmp_path / "c").awaitTermination()

    merged, alone = load(path), OnlineKMeans(2, half_life="1h")
    Engine(alone, features=features, time="t").run(rows)
    assert adjusted_rand_score(rows["kind"], merged.predict(rows)) == 1
    weights = [sorted(one.size for one in m.report().clusters) for m in (merged, alone)]
    assert (merged.events, weights[0]) == (2400, pytest.approx(weights[1], rel=0.01))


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
    assert judge(model, [6], ["n/a"]) == [(6, "n/a", None, None, "data.x is missing")]
    assert judge(model, [7, 4], ["9", "1"]) == [(4, "1", 0, True, None), (7, "9", -1, False, None)]
    with pytest.raises(StreamingQueryException, match="eps=1, not 2"):
        judge(model.clone({"eps": 2}), [8], ["0"])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (OnlineKMeans(), {"forget_keys_after": 100}, "as a duration"),
        (OnlineKMeans(), {"features": "cube(x)"}, "neither a field nor a known term"),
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
        (OnlineKMeans(), "dbfs:/model.zip", "file on the driver"),
        (OnlineKMeans(), "hdfs:///model.zip", "file on the driver"),
    ],
)
def test_what_cannot_be_merged_is_refused(model, path, message):
    with pytest.raises(UsageError, match=message):
        GlobalKMeans(model, path, features="x")


def test_a_model_that_the_workers_cannot_import_resumes_from_its_checkpoint(spark, tmp_path):
    """Its class reaches them by value, as one from a notebook or a script does."""
    rows = pl.DataFrame({"n": range(90), "device": ["a", "b"] * 45, "x": [1.0] * 89 + [5000.0]})
    cloudpickle.register_pickle_by_value(toy_models)
    try:
        verdicts = judged(
            spark, tmp_path, rows.iter_slices(30), toy_models.Records(), key="device", features="x"
        )
    finally:
        cloudpickle.unregister_pickle_by_value(toy_models)
    assert verdicts.filter("anomaly")["n"].to_list() == [89]


@pytest.mark.parametrize(
    ("model", "feature"), [(Patterns, "text"), (Topics, "text"), (Topics, "vector")]
)
def test_a_model_of_text_gives_each_key_the_labels_of_a_single_run(spark, tmp_path, model, feature):
    kinds = np.random.default_rng(0).integers(3, size=90)
    forms = "disk {} is full", "session opened for a{}x", "took {} seconds"
    texts = [forms[kind].format(n) for n, kind in enumerate(kinds)]
    columns = {"n": range(90), "device": ["a", "b"] * 45, "text": texts}
    rows = pl.DataFrame(columns | {"vector": np.eye(8)[kinds].tolist()})
    verdicts = judged(
        spark, tmp_path, rows.iter_slices(30), model(), key="device", features=feature
    )
    for start in 0, 1:
        expected = model().update(rows[feature][start::2]).labels
        assert verdicts["cluster"][start::2].to_list() == expected.tolist()
