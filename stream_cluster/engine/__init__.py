"""Runs a model over a source. `engine.py` opens a run, and `run.py` is its loop."""

from stream_cluster.engine.engine import Engine
from stream_cluster.engine.folder import read_state
from stream_cluster.engine.judged import EventVerdict, Judged
from stream_cluster.engine.merging import merge_states
from stream_cluster.engine.observer import Observer, Status
from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.engine.standing import Standing

__all__ = [
    "Engine",
    "EventVerdict",
    "Judged",
    "Observer",
    "Reports",
    "Standing",
    "Status",
    "Tally",
    "merge_states",
    "read_state",
]
