"""The form in which a k-means state is stored."""

import numpy as np

from stream_cluster.compiled import NONE
from stream_cluster.models.kmeans.state import (
    KMeansState,
    cluster_columns,
    fill,
    make_room,
    micro_columns,
)
from stream_cluster.models.stored import count_rows, require
from stream_cluster.snapshot import State

_NUMBERS = (
    "next_cluster_id",
    "opening_gap",
    "variance",
    "noise",
    "last_wild",
    "previous_wild",
    "latest_count",
)


def export_state(state: KMeansState) -> State:
    size, count = state.clustering.size, state.clustering.count
    return {
        "micro_clusters": {k: column[:size].copy() for k, column in micro_columns(state).items()},
        "clusters": {k: column[:count].copy() for k, column in cluster_columns(state).items()},
        "latest": state.latest[:, : state.clustering.dimensions].copy(),
        "baseline": state.baseline.export("recent_total", "resolution"),
        "fading": state.fading.export("clock", "epoch", "unit"),
        "schedule": state.schedule.export(),
        **state.export(*_NUMBERS),
    }


def import_state(state: KMeansState, stored: State) -> None:
    size, count = len(stored["micro_clusters"]["weight"]), len(stored["clusters"]["id"])
    state.schedule.assign(stored["schedule"])
    state.fading.assign(stored["fading"])
    state.assign({name: stored[name] for name in _NUMBERS})
    make_room(state, max(size, state.schedule.room), count)
    state.clustering.size, state.clustering.count = size, count
    state.baseline.assign(stored["baseline"])
    state.latest[: len(stored["latest"]), : state.clustering.dimensions] = stored["latest"]
    unprotected = {"protected_until": np.zeros(count, np.int64)}
    fill(state, stored["micro_clusters"], unprotected | stored["clusters"])


def check_stored(stored: State, blank: KMeansState, most_clusters: int) -> None:
    """Raise ValueError for anything that would send a kernel outside its arrays."""
    micros, clusters, width = (
        stored["micro_clusters"],
        stored["clusters"],
        blank.clustering.dimensions,
    )
    size = count_rows(micros, mean=width, anchor=width, near_mean=width, home_mean=width)
    count = count_rows(clusters, mean=width, centre=width)
    require(count, "the number of clusters", least=int(size > 0), below=most_clusters + 1)
    require(micros["cluster"], "a micro-cluster's cluster", below=count)
    held = count_rows({"latest": stored["latest"]}, latest=width)
    require(stored["latest_count"], "the count of latest events", below=2**62 if held else 1)
    if held not in (0, len(blank.latest)):
        raise ValueError("the latest events are too many or too few")
    most_room = 16 * max(count, 64)
    require(stored["schedule"]["room"], "the summary's room", below=most_room + 1)
    require(
        stored["schedule"]["earliest"], "the next solve", below=stored["schedule"]["latest"] + 1
    )
    require(stored["schedule"].get("newborn", NONE), "a new group", least=NONE, below=size)
    if not (micros["weight"] > 0).all():
        raise ValueError("a micro-cluster has no weight")
