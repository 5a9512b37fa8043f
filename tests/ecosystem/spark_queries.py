"""Three queries on a topic, in two executors. Run as a script, they are killed in mid-batch."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession, functions

from stream_cluster import IncrementalDBSCAN, OnlineKMeans
from stream_cluster.spark import GlobalKMeans, judge_by_key

FEATURES = ["x", "y", "z"]
KEYED_MODELS = {
    "kmeans": OnlineKMeans(4, half_life=2000, alert_rate=0.01),
    "dbscan": IncrementalDBSCAN(1.0, window="1h", alert_rate=0.01),
}
GLOBAL_MODEL = OnlineKMeans(12)
FATAL_BATCH = 2
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def cluster_environment(folder):
    """Workers write under SPARK_HOME, so they get a stand-in for the installed one."""
    home = folder / "spark-home"
    home.mkdir(exist_ok=True)
    for name in ("bin", "jars", "python"):
        if not (home / name).exists():
            (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    return {
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder / "scratch"),
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_SUBMIT_OPTS": QUICK_JVM,
    }


def start_session(folder, **more):
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.cores.max": 2,
        "spark.executor.extraJavaOptions": QUICK_JVM,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        # A zone with a repeated hour, and Arrow batches smaller than a key's share of rows.
        "spark.sql.session.timeZone": "Europe/Berlin",
        "spark.sql.execution.arrow.maxRecordsPerBatch": 300,
    }
    return SparkSession.builder.config(map=settings | more).getOrCreate()


def read(spark, folder, files_in_batch=1):
    schema = spark.read.parquet(str(folder)).schema
    reader = spark.readStream.schema(schema).option("maxFilesPerTrigger", files_in_batch)
    return reader.parquet(str(folder))


def start(frame, handle_batch, checkpoint):
    writer = frame.writeStream.foreachBatch(handle_batch).trigger(availableNow=True)
    return writer.start(checkpointLocation=str(checkpoint))


def read_topic(spark, servers):
    """JSON values, through Spark's own connector."""
    options = {"subscribe": "events", "startingOffsets": "earliest", "maxOffsetsPerTrigger": 3000}
    reader = spark.readStream.format("kafka").option("kafka.bootstrap.servers", servers)
    value = functions.col("value").cast("string")
    fields = "id long, at timestamp, device string, x double, y double, z double"
    return (
        reader.options(**options)
        .load()
        .select(functions.from_json(value, fields).alias("v"))
        .select("v.*")
    )


def with_kafka_jars():
    """Spark's settings for the connector's jars, but for those that Spark has already."""
    artifact = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"
    script = Path(__file__).parents[2] / "scripts" / "kafka"
    folder = Path(subprocess.check_output([script, "--jars", artifact], text=True).strip())
    names = ("spark-*kafka*", "kafka-clients-*", "commons-pool2-*")
    return {"spark.jars": ",".join(str(jar) for name in names for jar in folder.glob(name))}


def run_all(spark, folder, servers, after_batch):
    """`after_batch` runs when a batch's results are on disk, before Spark commits the batch."""
    events = read_topic(spark, servers)
    queries = []

    def launch(name, frame, handle):
        def handle_batch(batch, batch_id):
            handle(batch, batch_id)
            after_batch(name, batch_id)

        queries.append(start(frame, handle_batch, folder / "checkpoints" / name))

    def writer_to(output):
        return lambda batch, batch_id: batch.write.parquet(f"{output}/{batch_id}", "overwrite")

    for name, model in KEYED_MODELS.items():
        verdicts = judge_by_key(
            events, model, key="device", order_by="at", time="at", features=FEATURES, keep="id"
        )
        launch(name, verdicts, writer_to(folder / name))
    launch("global", events, GlobalKMeans(GLOBAL_MODEL, folder / "global.zip", features=FEATURES))
    for query in queries:
        query.awaitTermination()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    os.setsid()  # so that the kill reaches the driver and its executors, and nothing else
    all_there = threading.Barrier(3, lambda: os.killpg(0, signal.SIGKILL), timeout=800)
    run_all(
        start_session(folder, **with_kafka_jars()),
        folder,
        sys.argv[2],
        lambda _, batch: batch == FATAL_BATCH and all_there.wait(),
    )
