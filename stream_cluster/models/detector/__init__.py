"""The anomaly detector behind `watch`."""

from stream_cluster.models.detector.model import Detector

__all__ = ["Detector"]
