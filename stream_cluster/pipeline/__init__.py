"""What flows through a run, and the stages that it flows through."""

from stream_cluster.pipeline.batch import Batch
from stream_cluster.pipeline.lines import EventVerdict, Line
from stream_cluster.pipeline.stage import Pipeline, Stage

__all__ = ["Batch", "EventVerdict", "Line", "Pipeline", "Stage"]
