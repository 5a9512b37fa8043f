from stream_cluster.schema.inference import time_fields

__all__ = ["time_fields"]
