"""Spark's overhead: what a micro-batch, an event and a key cost, beside one process."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from stream_cluster import Engine, OnlineKMeans

CORES = 2
CLUSTERS = 16
FEATURES = [f"x{i}" for i in range(8)]
FEW_KEYS = 16
SMALL = 1000


def run(options) -> None:
    from stream_cluster.spark import GlobalKMeans, judge_by_key

    large, many_keys = (20_000, 40) if options.quick else (10_000_000, 400)
    # The events and keys of each micro-batch. The first warms the JVM and the workers up.
    plan = [(large // 4, FEW_KEYS), *[(SMALL, FEW_KEYS)] * 3, (large, FEW_KEYS), (SMALL, many_keys)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = write_batches(folder / "events", plan)[4]
        alone = {
            "judge_by_key": _engine_rate(files, key="key"),
            "GlobalKMeans": _engine_rate(files),
        }
        with session(folder) as spark:
            reader = spark.readStream.schema(spark.read.parquet(str(files[0])).schema)
            events = reader.option("maxFilesPerTrigger", CORES).parquet(str(folder / "events"))
            model = OnlineKMeans(CLUSTERS)
            verdicts = judge_by_key(events, model, key="key", order_by="id", features=FEATURES)
            writers = {
                "judge_by_key": verdicts.writeStream.format("noop"),
                "GlobalKMeans": events.writeStream.foreachBatch(
                    GlobalKMeans(model, folder / "model.zip", features=FEATURES)
                ),
            }
            timings = {mode: batch_seconds(w, folder / mode) for mode, w in writers.items()}

    print(f"Spark local[{CORES}]: k-means, k = {CLUSTERS}, {len(FEATURES)} features, from Parquet")
    for mode, (_, *small, full, wide) in timings.items():
        fixed = min(small)
        per_event = CORES * (full - fixed) / (large - SMALL)
        print(f"{mode}")
        print(f"  one process (Engine)          R  {alone[mode]:12,.0f} events/s")
        print(f"  Spark, {large:>9,} in a batch      {large / full:12,.0f} events/s")
        print(f"  fixed cost of a micro-batch   F  {fixed:12.2f} s")
        print(f"  cost of an event              e  {per_event * 1e6:12.2f} core-µs")
        if mode == "judge_by_key":
            per_key = CORES * (wide - fixed) / (many_keys - FEW_KEYS)
            print(f"  cost of a key in a batch      s  {per_key * 1e3:12.2f} core-ms")
        print(f"  cores to match one process  R e  {alone[mode] * per_event:12.1f}")
        print(f"  cores for 100M events/s   1e8 e  {1e8 * per_event:12,.0f}")
    print(f"  merging one summary           m  {_merge_seconds() * 1e3:12.2f} ms")


def _blobs(rows, random):
    centres = np.random.default_rng(0).uniform(-10, 10, (CLUSTERS, len(FEATURES)))
    return random.normal(centres[random.integers(CLUSTERS, size=rows)])


def write_batches(folder, plan):
    """One file for each core in each batch, dated so that Spark reads them in order."""
    folder.mkdir()
    random, written, batches = np.random.default_rng(1), 0, []
    for batch, (rows, keys) in enumerate(plan):
        ids = np.arange(written, written := written + rows)
        frame = pl.DataFrame(_blobs(rows, random), FEATURES).with_columns(id=ids, key=ids % keys)
        batches.append([folder / f"{batch}-{part}.parquet" for part in range(CORES)])
        for path, part in zip(batches[-1], frame.iter_slices(rows // CORES), strict=True):
            part.write_parquet(path)
            os.utime(path, (time.time() - len(plan) + batch,) * 2)
    return batches


def _engine_rate(files, **options):
    def rate(**limit):
        engine = Engine(OnlineKMeans(CLUSTERS), features=FEATURES, **options, **limit)
        start = time.perf_counter()
        return engine.run(files).events / (time.perf_counter() - start)

    rate(limit=20_000)  # loads the kernels
    return rate()


def _merge_seconds(merges=20):
    random = np.random.default_rng(2)
    total, *parts = (OnlineKMeans(CLUSTERS) for _ in range(merges + 1))
    for model in (total, *parts):
        model.update(_blobs(20_000, random))
    states = [part.to_state() for part in parts]
    start = time.perf_counter()
    for state in states:
        total.merge(OnlineKMeans.from_state(state))
    return (time.perf_counter() - start) / merges


def session(folder):
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "3g",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.shuffle.partitions": CORES,
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def batch_seconds(writer, checkpoint):
    query = writer.trigger(availableNow=True).start(checkpointLocation=str(checkpoint))
    query.awaitTermination()
    return [progress.durationMs["triggerExecution"] / 1000 for progress in query.recentProgress]
