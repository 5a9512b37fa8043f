"""Making a model of any kind from its stored state."""

import stream_cluster
from stream_cluster import snapshot
from stream_cluster.models.base import Model

_CLASS_NAMES = {"kmeans": "OnlineKMeans", "dbscan": "IncrementalDBSCAN"}


def from_state(state: snapshot.State) -> Model:
    model_class: type[Model] = getattr(stream_cluster, _CLASS_NAMES[state["kind"]])
    return model_class.from_state(state)
