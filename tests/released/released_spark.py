"""The Spark queries whose checkpoints the releases left behind."""

import os

import polars as pl
import spark_queries
from released_runs import MADE_IN

from stream_cluster import Detector, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.spark import GlobalKMeans, judge_by_key

FEATURES = ["x", "y"]
_SINCE_0_2 = {"kmeans": OnlineKMeans(3), "dbscan": IncrementalDBSCAN(1.0, window="10m")}
MODELS = {"0.2.0": _SINCE_0_2, "0.3.0": _SINCE_0_2 | {"detector": Detector()}}
BATCH = 500


def events(folder):
    return pl.read_ndjson(folder / "events.jsonl").select("t", "host", *FEATURES).drop_nulls()


def relocate(folder):
    """A checkpoint lists its input files by their full paths, which Spark checks."""
    for listing in folder.glob("spark/checkpoints/*/sources/0/[0-9]*"):
        listing.write_text(listing.read_text().replace(str(MADE_IN), str(folder)))
        listing.with_name(f".{listing.name}.crc").unlink()


def run_queries(folder, release, batches):
    """Give the queries these batches of the events, of which they may have seen some."""
    work = folder / "spark"
    (work / "in").mkdir(parents=True, exist_ok=True)
    for number in batches:
        path = work / "in" / f"{number}.parquet"
        events(folder).slice(number * BATCH, BATCH).write_parquet(path)
        os.utime(path, (1_700_000_000 + number,) * 2)

    def writer_to(name):
        return lambda batch, number: batch.write.parquet(f"{work / name}/{number}", "overwrite")

    spark = spark_queries.start_session(folder)
    try:
        stream = spark_queries.read(spark, work / "in")
        for name, model in MODELS[release].items():
            verdicts = judge_by_key(
                stream, model, key="host", order_by="t", time="t", features=FEATURES
            )
            query = spark_queries.start(verdicts, writer_to(name), work / "checkpoints" / name)
            query.awaitTermination()
        learner = GlobalKMeans(OnlineKMeans(3), work / "global.zip", features=FEATURES)
        spark_queries.start(stream, learner, work / "checkpoints/global").awaitTermination()
    finally:
        spark.stop()
