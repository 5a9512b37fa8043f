"""Opening a saved model of either kind."""

import os
from pathlib import Path

import stream_cluster
from stream_cluster import snapshot
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model

_CLASS_NAMES = {"kmeans": "OnlineKMeans", "dbscan": "IncrementalDBSCAN"}


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a file from `save`, or in a run's state folder. Loading never runs code."""
    path = Path(path)
    state = snapshot.read(path / "snapshot.zip" if path.is_dir() else path)
    if not state.get("model"):
        raise UsageError(f"{path} holds one model for each key; `stream-cluster inspect` reads it")
    return from_state(state["model"])


def from_state(state: snapshot.State) -> Model:
    model_class: type[Model] = getattr(stream_cluster, _CLASS_NAMES[state["kind"]])
    return model_class.from_state(state)
