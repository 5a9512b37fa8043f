"""Sums of weighted words, each in a slot. `dense` has the same calls for embeddings.

A slot has `MOST_WORDS` cells, for its heaviest words. The cells of topics that hold the same word
are linked in a list, which is the inverted index. Each step along a list waits for memory, so the
common words, which nearly every topic holds, have a row of a table instead.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Floats, IndexMatrix, Indices, Ints
from stream_cluster.compiled import NONE, Struct, entry, kernel

MOST_WORDS = 128
UNKNOWN = 0  # the number of any word that has not been learnt
_COMMON = 512  # Words are numbered as they first come, so the common ones are among these.

CELL = np.dtype([("weight", "f4"), ("word", "i4"), ("before", "i4"), ("after", "i4")])
# `first` begins the word's list. Cell 0 belongs to no topic, so it stands for the end of a list.
# `marked` is a cell of the slot that is being worked on, plus one.
WORD = np.dtype([("texts", "i8"), ("first", "i4"), ("marked", "i4")])


class Sparse(Struct):
    cells: Annotated[Any, CELL]
    filled: Indices  # how many cells of each slot
    topic_of: Indices  # for each slot, the topic whose direction it is, plus one; or zero
    words: Annotated[Any, WORD]
    common: IndexMatrix  # [word, topic]: the cell, or zero


def make_room(sparse: Sparse, slots: int, topics: int) -> None:
    words, known = sparse.common.shape
    sparse.common = np.pad(sparse.common, [(0, _COMMON - words), (0, topics - known)])
    sparse.enlarge("cells", rows=slots * MOST_WORDS, keep=len(sparse.cells))
    sparse.enlarge("filled", "topic_of", rows=slots, keep=len(sparse.filled))


@entry
def build_index(sparse: Sparse) -> None:
    """Once the cells have been restored, or the words numbered afresh, and no list has begun."""
    for word in range(_COMMON):
        for topic in range(sparse.common.shape[1]):
            sparse.common[word, topic] = 0
    for slot in range(len(sparse.filled)):
        for cell in _cells(sparse, slot):
            _link(sparse, slot, cell)


@kernel
def read(sparse: Sparse, slot: int, words: Ints, seen: int, learns: bool) -> None:
    """Put a text's words in the empty slot, each with its inverse document frequency."""
    for word in words:
        _insert(sparse, slot, word, math.log((seen + 2) / (sparse.words[word].texts + 1)))
        sparse.words[word].texts += learns


@kernel
def dot(sparse: Sparse, slot: int, other: int) -> float:
    cells, product = sparse.cells, 0.0
    if slot == other:
        for cell in _cells(sparse, slot):
            product += float(cells[cell].weight) ** 2
        return product
    _mark(sparse, slot, True)
    for cell in _cells(sparse, other):
        marked = sparse.words[cells[cell].word].marked
        if marked:
            product += float(cells[cell].weight) * cells[marked - 1].weight
    _mark(sparse, slot, False)
    return product


@kernel
def add(sparse: Sparse, slot: int, other: int) -> None:
    cells = sparse.cells
    _mark(sparse, other, True)
    for cell in _cells(sparse, slot):
        word = sparse.words[cells[cell].word]
        if word.marked:
            cells[cell].weight += cells[word.marked - 1].weight
            word.marked = 0
    for cell in _cells(sparse, other):
        word = sparse.words[cells[cell].word]
        if word.marked:  # The slot lacks it.
            _insert(sparse, slot, cells[cell].word, cells[cell].weight)
            word.marked = 0


@kernel
def scale(sparse: Sparse, slot: int, factor: float) -> None:
    for cell in _cells(sparse, slot):
        sparse.cells[cell].weight *= factor


@kernel
def clear(sparse: Sparse, slot: int) -> None:
    for cell in _cells(sparse, slot):
        _unlink(sparse, slot, cell)
    sparse.filled[slot] = 0


@kernel
def compare(sparse: Sparse, slot: int, topics: int, products: Floats) -> None:
    """Each topic's dot product with the slot."""
    cells = sparse.cells
    for topic in range(topics):
        products[topic] = 0.0
    for own in _cells(sparse, slot):
        word, weight = cells[own].word, float(cells[own].weight)
        if word < _COMMON:
            for topic in range(topics):
                if sparse.common[word, topic]:
                    products[topic] += weight * cells[sparse.common[word, topic]].weight
        cell = sparse.words[word].first
        while cell:
            products[sparse.topic_of[cell // MOST_WORDS] - 1] += weight * cells[cell].weight
            cell = cells[cell].after


@kernel
def _cells(sparse: Sparse, slot: int) -> range:
    return range(slot * MOST_WORDS, slot * MOST_WORDS + sparse.filled[slot])


@kernel
def _mark(sparse: Sparse, slot: int, is_marked: bool) -> None:
    for cell in _cells(sparse, slot):
        sparse.words[sparse.cells[cell].word].marked = cell + 1 if is_marked else 0


@kernel
def _insert(sparse: Sparse, slot: int, word: int, weight: float) -> None:
    """In a full slot, a new word takes the place of the lightest, or else wears it down."""
    cells, cell = sparse.cells, NONE
    if sparse.filled[slot] < MOST_WORDS:
        cell = slot * MOST_WORDS + sparse.filled[slot]
        sparse.filled[slot] += 1
    else:
        for other in _cells(sparse, slot):
            if cell == NONE or cells[other].weight < cells[cell].weight:
                cell = other
        if cells[cell].weight > weight:
            if sparse.topic_of[slot]:
                cells[cell].weight -= weight
            return
        _unlink(sparse, slot, cell)
    cells[cell].word, cells[cell].weight = word, weight
    _link(sparse, slot, cell)


@kernel
def _link(sparse: Sparse, slot: int, cell: int) -> None:
    own = sparse.cells[cell]
    if sparse.topic_of[slot] and own.word < _COMMON:
        sparse.common[own.word, sparse.topic_of[slot] - 1] = cell
    elif sparse.topic_of[slot]:
        word = sparse.words[own.word]
        own.before, own.after = 0, word.first
        sparse.cells[word.first].before = cell
        word.first = cell


@kernel
def _unlink(sparse: Sparse, slot: int, cell: int) -> None:
    own = sparse.cells[cell]
    if sparse.topic_of[slot] and own.word < _COMMON:
        sparse.common[own.word, sparse.topic_of[slot] - 1] = 0
    elif sparse.topic_of[slot]:
        sparse.cells[own.after].before = own.before
        if own.before:
            sparse.cells[own.before].after = own.after
        else:
            sparse.words[own.word].first = own.after
