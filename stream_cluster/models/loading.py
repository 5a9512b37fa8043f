"""Making a model of any kind from its stored state."""

import stream_cluster
from stream_cluster import snapshot
from stream_cluster.models.base import Model
from stream_cluster.models.stored import refusing_damage

_CLASS_NAMES = {"kmeans": "OnlineKMeans", "dbscan": "IncrementalDBSCAN", "detector": "Detector"}


def from_state(state: snapshot.State) -> Model:
    with refusing_damage():
        name = _CLASS_NAMES[state["kind"]]
    model_class: type[Model] = getattr(stream_cluster, name)
    return model_class.from_state(state)
