"""Runs a model over a source. `run.py` lists the stages, and is the loop."""

from stream_cluster.engine.folder import read_state
from stream_cluster.engine.merging import merge_states
from stream_cluster.engine.observer import Observer, Status
from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.engine.state import RunState
from stream_cluster.pipeline import Batch, EventVerdict

__all__ = [
    "Batch",
    "EventVerdict",
    "Observer",
    "Reports",
    "RunState",
    "Status",
    "Tally",
    "merge_states",
    "read_state",
]
