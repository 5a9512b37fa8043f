"""`judge_by_key` beside Spark queries of the same shape that compute nothing."""

import tempfile
from pathlib import Path

from benchmarks.spark import (
    CLUSTERS,
    CORES,
    FEATURES,
    FEW_KEYS,
    SMALL,
    batch_seconds,
    session,
    write_batches,
)
from stream_cluster import OnlineKMeans

VERDICTS = "key long, id long, cluster long, score double, anomaly boolean, late boolean"
VERDICTS += ", rejected string"
# At this value Spark no longer measures its Arrow batch after every row.
UNMEASURED = {"spark.sql.execution.arrow.maxBytesPerBatch": 2**31 - 1}


def run(options) -> None:
    large = 20_000 if options.quick else 2_000_000
    plan = [(rows, FEW_KEYS) for rows in (large // 2, SMALL, SMALL, large, large)]
    print(f"Spark local[{CORES}]: core-µs an event, in micro-batches of {large:,}")
    with tempfile.TemporaryDirectory() as name, session(folder := Path(name)) as spark:
        first = write_batches(folder / "events", plan)[0][0]
        reader = spark.readStream.schema(spark.read.parquet(str(first)).schema)
        events = reader.option("maxFilesPerTrigger", CORES).parquet(str(folder / "events"))
        for number, (title, query, settings) in enumerate(QUERIES):
            for setting, value in settings.items():
                spark.conf.set(setting, value)
            writer = query(events).writeStream.format("noop")
            seconds = batch_seconds(writer, folder / str(number))
            cost = CORES * (min(seconds[3:]) - min(seconds[1:3])) / (large - SMALL)
            print(f"  {title:60}{cost * 1e6:6.2f}")


def crossing(events):
    """No shuffle and no state: the rows only go to Python, and blank verdicts come back."""

    def blank(batches):
        import numpy as np
        import pyarrow as pa

        for batch in batches:
            zeros = np.zeros(len(batch), np.int64)
            verdicts = {"cluster": zeros, "score": zeros / 1, "anomaly": zeros > 0}
            verdicts |= {"late": zeros > 0, "rejected": pa.nulls(len(batch), pa.string())}
            yield pa.record_batch({"key": batch["key"], "id": batch["id"]} | verdicts)

    return events.selectExpr("key", "id", f"array({', '.join(FEATURES)})").mapInArrow(
        blank, VERDICTS
    )


def stateful(events):
    """Spark's own way to keep a state for each key."""

    def blank(key, frames, state):
        state.update((b"",))
        verdict = {"cluster": 0, "score": 0.0, "anomaly": False, "late": False, "rejected": None}
        for frame in frames:
            yield frame[["key", "id"]].assign(**verdict)

    return events.groupBy("key").applyInPandasWithState(
        blank, VERDICTS, "snapshot binary", "append", "NoTimeout"
    )


def judged(events):
    from stream_cluster.spark import judge_by_key

    return judge_by_key(events, OnlineKMeans(CLUSTERS), key="key", order_by="id", features=FEATURES)


QUERIES = [
    ("to Python and back, with no shuffle, state or model", crossing, {}),
    ("a stateful function that does nothing", stateful, {}),
    ("judge_by_key", judged, {}),
    ("judge_by_key, with maxBytesPerBatch at 2147483647", judged, UNMEASURED),
]
