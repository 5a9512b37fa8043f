"""The topics and their vectors, whether those are of words or of embeddings.

Slot 0 holds the arriving event. Each topic has two: the sum of its members, and its *stray*, which
is the latest member that fitted badly. A row of `topics` whose size is zero is free.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import Struct, entry, inline, kernel
from stream_cluster.models.topics import dense, sparse
from stream_cluster.models.topics.dense import Dense
from stream_cluster.models.topics.sparse import Sparse

EVENT = 0

TOPIC = np.dtype(
    [
        ("id", "i8"),
        ("first_event", "i8"),
        ("last_event", "i8"),
        ("joined", "i8"),  # events, which do not fade
        ("in_burst", "i8"),  # the latest of those, that came in quick succession
        ("quick_gap", "f8"),  # events between two members, below which a burst goes on
        ("size", "f8"),  # as of `faded_at`, with the stray
        ("stray_size", "f8"),
        ("faded_at", "f8"),
        ("first_time", "f8"),
        ("last_time", "f8"),
    ]
)


class State(Struct):
    of_words: bool
    sparse: Sparse
    dense: Dense
    topics: Annotated[Any, TOPIC]
    used: int  # rows of `topics`, free ones among them
    lengths: Floats  # of each slot's vector
    cosines: Floats  # of the event with each topic

    most_topics: int
    similarity: float  # zero for auto
    half_life: float  # zero for none
    is_timed: bool

    events: int
    next_topic: int
    now: float  # in the half-life's unit
    next_death: float  # no topic fades away before this
    dropped: float
    background: float  # the mean square of an event's cosine with an unrelated topic
    background_samples: int


COUNTERS = "used", "next_topic", "now", "next_death", "dropped", "background", "background_samples"


def make_room(state: State, topics: int) -> None:
    slots = 1 + 2 * topics
    state.enlarge("topics", "cosines", rows=topics, keep=len(state.topics))
    state.enlarge("lengths", rows=slots, keep=len(state.lengths))
    if state.of_words:
        sparse.make_room(state.sparse, slots, topics)
        state.sparse.topic_of[1::2] = np.arange(1, topics + 1)
    else:
        dense.make_room(state.dense, slots, topics)


@entry
def measure_all(state: State) -> None:
    """Work out what follows from the restored vectors."""
    for topic in range(state.used):
        measure(state, stray_of(topic))
        publish(state, topic)


@inline
def sum_of(topic: int) -> int:
    return 2 * topic + 1


@inline
def stray_of(topic: int) -> int:
    return 2 * topic + 2


@kernel
def cosine(state: State, slot: int, other: int) -> float:
    lengths = state.lengths[slot] * state.lengths[other]
    return _dot(state, slot, other) / lengths if lengths > 0 else 0.0


@kernel
def compare(state: State) -> None:
    """Give the event the length one, and fill in `cosines`."""
    measure(state, EVENT)
    if state.lengths[EVENT] > 0:
        scale(state, EVENT, 1 / state.lengths[EVENT])
        state.lengths[EVENT] = 1.0
    if state.of_words:
        sparse.compare(state.sparse, EVENT, state.used, state.cosines)
        for topic in range(state.used):
            if state.cosines[topic]:
                state.cosines[topic] /= state.lengths[sum_of(topic)]
    else:
        dense.compare(state.dense, EVENT, state.used, state.cosines)


@kernel
def pour(state: State, slot: int, source: int) -> None:
    """Add `source` to the slot, and empty it."""
    if state.lengths[source] > 0:
        if state.of_words:
            sparse.add(state.sparse, slot, source)
        else:
            dense.add(state.dense, slot, source)
        measure(state, slot)
    clear(state, source)


@kernel
def scale(state: State, slot: int, factor: float) -> None:
    if state.of_words:
        sparse.scale(state.sparse, slot, factor)
    else:
        dense.scale(state.dense, slot, factor)


@kernel
def clear(state: State, slot: int) -> None:
    if state.of_words:
        sparse.clear(state.sparse, slot)
    else:
        dense.clear(state.dense, slot)
    state.lengths[slot] = 0.0


@kernel
def measure(state: State, slot: int) -> None:
    state.lengths[slot] = math.sqrt(_dot(state, slot, slot))


@kernel
def publish(state: State, topic: int) -> None:
    """Let `compare` see a topic's sum as it now is."""
    slot = sum_of(topic)
    measure(state, slot)
    if not state.of_words:
        dense.publish(state.dense, topic, slot, state.lengths[slot])


@kernel
def _dot(state: State, slot: int, other: int) -> float:
    if state.of_words:
        return sparse.dot(state.sparse, slot, other)
    return dense.dot(state.dense, slot, other)
