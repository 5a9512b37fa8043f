"""Sums of embeddings, each in a slot. `sparse` has the same calls for words."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stream_cluster.common.arrays import Floats, IndexMatrix, Indices, Matrix, SingleMatrix
from stream_cluster.compiled import Struct, kernel, zeros
from stream_cluster.compiled.coarse import WIDE_LANES, add_products, store_wide, zero_sums
from stream_cluster.compiled.simd import LANES, load, load_first, padded, splat, store, total

_UNIT = 2**15 - 1  # a direction's length, in whole numbers
_CENTRING = 0.9  # of the mean is taken off. All of it would leave only noise of a single topic.
_FIRST_WEIGHT = 10  # The mean starts as if from this many events at the origin...
_MEMORY = 2000  # ...and follows about this many.


class Dense(Struct):
    sums: SingleMatrix
    mean: Floats  # of the events' directions
    weight: float  # that the mean stands for
    latest: Floats  # the direction of the event that was read last
    # Each topic's direction as pairs of int16, with sixteen topics side by side. Sums of whole
    # numbers are quick, and the same in any order.
    directions: IndexMatrix
    direction: Annotated[NDArray[np.int16], 1]  # room for one more...
    pairs: Indices  # ...and the same memory, as pairs
    products: Indices


def new_dense(dimensions: int) -> Dense:
    width = padded(dimensions)
    direction = zeros(width, np.int16)
    dense = Dense(
        mean=zeros(width), latest=zeros(width), direction=direction, pairs=direction.view(np.int32)
    )
    dense.sums, dense.directions = zeros((0, width), np.float32), zeros((0, WIDE_LANES), np.int32)
    dense.products = zeros(WIDE_LANES, np.int32)
    return dense


def make_room(dense: Dense, slots: int, topics: int) -> None:
    rows = math.ceil(topics / WIDE_LANES) * len(dense.pairs)
    dense.enlarge("sums", rows=slots, keep=len(dense.sums))
    dense.enlarge("directions", rows=rows, keep=len(dense.directions))


@kernel
def read(dense: Dense, slot: int, rows: Matrix, row: int) -> None:
    """Put a row's direction in the slot, less what all events have in common."""
    mean, width, squares = dense.mean, rows.shape[1], splat(0.0)
    for j in range(0, width, LANES):
        values = load_first(width - j, rows, row, j)
        squares += values * values
    shrinking = 1 / math.sqrt(total(squares)) if total(squares) > 0 else 0.0
    for j in range(0, width, LANES):
        values, usual = load_first(width - j, rows, row, j) * shrinking, load(mean, j)
        store(values - usual * _CENTRING, dense.sums, slot, j)
        store(values, dense.latest, j)


@kernel
def add_to_mean(dense: Dense, weight: float) -> None:
    """Count the event that was read last."""
    dense.weight = min(dense.weight + weight, _MEMORY)
    rate = weight / (dense.weight + _FIRST_WEIGHT)
    for j in range(len(dense.mean)):
        dense.mean[j] += rate * (dense.latest[j] - dense.mean[j])


@kernel
def dot(dense: Dense, slot: int, other: int) -> float:
    products = splat(0.0)
    for j in range(0, len(dense.mean), LANES):
        products += load(dense.sums, slot, j) * load(dense.sums, other, j)
    return float(total(products))


@kernel
def add(dense: Dense, slot: int, other: int) -> None:
    for j in range(len(dense.mean)):
        dense.sums[slot, j] += dense.sums[other, j]


@kernel
def scale(dense: Dense, slot: int, factor: float) -> None:
    for j in range(0, len(dense.mean), LANES):
        store(load(dense.sums, slot, j) * factor, dense.sums, slot, j)


@kernel
def clear(dense: Dense, slot: int) -> None:
    for j in range(len(dense.mean)):
        dense.sums[slot, j] = 0.0


@kernel
def publish(dense: Dense, topic: int, slot: int, length: float) -> None:
    """Let `compare` see that this topic now has the direction of this slot."""
    _round(dense, slot, length)
    first = topic // WIDE_LANES * len(dense.pairs)
    for pair in range(len(dense.pairs)):
        dense.directions[first + pair, topic % WIDE_LANES] = dense.pairs[pair]


@kernel
def compare(dense: Dense, slot: int, topics: int, cosines: Floats) -> None:
    """Each topic's cosine with the vector in the slot, whose length is one."""
    _round(dense, slot, 1.0)
    directions, pairs = dense.directions, dense.pairs
    for start in range(0, topics, WIDE_LANES):
        sums, first = zero_sums(), start // WIDE_LANES * len(pairs)
        for pair in range(len(pairs)):
            sums = add_products(sums, directions, first + pair, pairs[pair])
        store_wide(sums, dense.products, 0)
        for topic in range(start, min(start + WIDE_LANES, topics)):
            cosines[topic] = dense.products[topic - start] * _UNIT**-2.0


@kernel
def _round(dense: Dense, slot: int, length: float) -> None:
    factor = _UNIT / length if length > 0 else 0.0
    for j in range(0, len(dense.mean), LANES):
        store(load(dense.sums, slot, j) * factor, dense.direction, j)
