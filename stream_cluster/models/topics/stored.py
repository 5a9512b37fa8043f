"""The topics and their vectors, in a snapshot."""

import numpy as np

from stream_cluster.models.stored import count_rows, require
from stream_cluster.models.topics.sparse import MOST_WORDS, build_index
from stream_cluster.models.topics.state import COUNTERS, TOPIC, State, make_room, measure_all
from stream_cluster.models.topics.vocabulary import Vocabulary, filled_cells
from stream_cluster.snapshot import State as Stored


def export(state: State, vocabulary: Vocabulary) -> Stored:
    topics, slots = state.topics[: state.used], 1 + 2 * state.used
    stored = {
        "counters": state.export(*COUNTERS),
        "topics": {name: topics[name].copy() for name in TOPIC.names or ()},
    }
    if not state.of_words:
        return (
            stored
            | state.dense.export("mean", "weight")
            | {"sums": state.dense.sums[:slots].copy()}
        )
    sparse, words = state.sparse, vocabulary.words
    cells = sparse.cells[filled_cells(sparse)]
    return stored | {
        "words": words,
        "texts": sparse.words["texts"][: len(words) + 1].copy(),
        "filled": sparse.filled[:slots].copy(),
        "cells": {name: cells[name].copy() for name in ("word", "weight")},
    }


def restore(state: State, stored: Stored) -> Vocabulary:
    """Into an empty state."""
    state.assign({name: stored["counters"][name] for name in COUNTERS})
    require(state.used, "the number of topics", below=state.most_topics + 1)
    require([state.next_topic, state.background_samples], "a count")
    make_room(state, max(state.used, len(state.topics)))
    for name in TOPIC.names or ():
        state.topics[name][: state.used] = stored["topics"][name]
    require(state.topics["last_event"], "a topic's last event", below=max(state.events, 1))
    require(state.topics["joined"][: state.used], "a count of members", least=1)
    count_rows({name: state.topics[name] for name in ("size", "stray_size", "faded_at")})
    slots, sparse = 1 + 2 * state.used, state.sparse
    vocabulary = Vocabulary(sparse, stored["words"] if state.of_words else ())
    if state.of_words:
        require(stored["filled"], "a count of words", below=MOST_WORDS + 1)
        require(stored["texts"], "a count of texts")
        require(stored["cells"]["word"], "a word", least=1, below=len(sparse.words))
        count_rows(stored["cells"])
        sparse.words["texts"], sparse.filled[:slots] = stored["texts"], stored["filled"]
        for name in ("word", "weight"):
            sparse.cells[name][filled_cells(sparse)] = stored["cells"][name]
        build_index(sparse)
    else:
        if not (np.isfinite(stored["sums"]).all() and np.isfinite(stored["mean"]).all()):
            raise ValueError("a vector is not finite")
        state.dense.sums[:slots] = stored["sums"]
        state.dense.assign({name: stored[name] for name in ("mean", "weight")})
    measure_all(state)
    return vocabulary
