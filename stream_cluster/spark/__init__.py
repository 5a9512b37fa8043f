"""The models on Spark Structured Streaming: one for each key, or one k-means over everything."""

from stream_cluster.common import extras

with extras.needed("spark"):
    from stream_cluster.spark.keyed import judge_by_key
    from stream_cluster.spark.merged import GlobalKMeans

__all__ = ["GlobalKMeans", "judge_by_key"]
