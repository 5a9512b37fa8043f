"""Searching a tree around several targets at once, ahead of the events that will ask.

In a window that has outgrown the caches, each step of a search waits for memory. Taking the steps
of many searches in turn lets those waits overlap. An answer holds until a point within eps of its
target comes or goes, so looking ahead changes speed and never results.
"""

import numpy as np

from stream_cluster.common.arrays import IndexMatrix, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, inline, kernel, zeros
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.indices import append_chosen, other_than
from stream_cluster.compiled.simd import LANES, prefetch
from stream_cluster.models.density.forest import FEW_AXES, LEAF, PAGE, Forest
from stream_cluster.models.density.scanning import Shape, near_lanes, prefetch_page
from stream_cluster.models.density.space import accumulate, columns_within
from stream_cluster.models.metrics import CHEBYSHEV, EUCLIDEAN

TARGETS = 2 * LANES

_FEWEST_SLOTS = 1 << 15
_MOST_FOUND = 512
_MOST_STEPS = 128 * TARGETS
_SAVING = 2  # A search costs as much as two answers.
_MOST_CREDIT = 1000
_PREFETCH_DISTANCE = 8  # pages between the one being fetched and the one being read


class Lookahead(Struct):
    targets: Matrix
    columns: Matrix  # the same, axis by axis
    answered: int  # a bit for each target whose answer holds
    leaving: int  # and for each that is a point about to be deleted
    credit: int  # what its answers have saved, less what they cost
    found: IndexMatrix  # by target
    counts: Indices
    steps: IndexMatrix  # (target, node)


def allocate_lookahead(lookahead: Lookahead, forest: Forest, slots: int) -> None:
    """Only long windows of few dimensions gain by it. For others there are no targets."""
    axes = len(forest.query)
    if slots >= _FEWEST_SLOTS and axes <= FEW_AXES and not len(lookahead.targets):
        lookahead.targets, lookahead.columns = zeros((TARGETS, axes)), zeros((axes, TARGETS))
        lookahead.found = zeros((TARGETS, _MOST_FOUND + LANES), np.int32)
        lookahead.counts = zeros(TARGETS, np.int32)
        lookahead.steps = zeros((_MOST_STEPS + 2, 2), np.int32)


@inline
def is_paused(lookahead: Lookahead) -> bool:
    """Where events fall close together, most answers are dropped, so it runs only at times."""
    if lookahead.credit >= 0:
        return False
    lookahead.credit += 1
    lookahead.answered = 0
    return True


@kernel
def search_ahead(lookahead: Lookahead, forest: Forest, root: int, targets: int) -> None:
    """Find the points within eps of the first `targets` targets."""
    lookahead.answered = (1 << targets) - 1
    lookahead.credit = min(lookahead.credit, _MOST_CREDIT) - targets
    for target in range(targets):
        lookahead.counts[target] = 0
        for axis in range(len(lookahead.columns)):
            lookahead.columns[axis, target] = lookahead.targets[target, axis]
    norm, axes = forest.space.norm, len(lookahead.columns)
    if norm == EUCLIDEAN and axes == 2:
        leaves = _descend(lookahead, forest, EUCLIDEAN, root, targets)
        _scan(lookahead, forest, (EUCLIDEAN, 2), leaves)
    else:
        leaves = _descend(lookahead, forest, norm, root, targets)
        _scan(lookahead, forest, (norm, axes), leaves)


@inline
def _descend(lookahead: Lookahead, forest: Forest, norm: int, root: int, targets: int) -> int:
    """Walk down to the leaves, breadth first, and return how many steps reached one.

    `steps` is the queue. The steps that reached a leaf are written over its start.
    """
    steps, limit = lookahead.steps, forest.space.limit
    for target in range(targets):
        steps[target, 0], steps[target, 1] = target, root
    taken, planned, leaves = 0, targets, 0
    while taken < planned:
        if planned > _MOST_STEPS:
            lookahead.answered = 0
            return 0
        target, index = steps[taken, 0], steps[taken, 1]
        node = forest.nodes[index]
        taken += 1
        if node.axis == LEAF:
            steps[leaves, 0], steps[leaves, 1] = target, index
            leaves += 1
            continue
        prefetch(forest.nodes, node.below)
        offset = lookahead.targets[target, node.axis] - node.split
        steps[planned, 0], steps[planned, 1] = target, node.below + (offset > 0)
        steps[planned + 1, 0], steps[planned + 1, 1] = target, node.below + (offset <= 0)
        is_far_side_in_reach = accumulate(norm, 0.0, offset) <= limit
        planned += 1 + is_far_side_in_reach
    return leaves


@inline
def _scan(lookahead: Lookahead, forest: Forest, shape: Shape, leaves: int) -> None:
    for turn in range(min(_PREFETCH_DISTANCE, leaves)):
        prefetch_page(forest, shape[1], lookahead.steps[turn, 1])
    for turn in range(leaves):
        prefetch_page(
            forest, shape[1], lookahead.steps[min(turn + _PREFETCH_DISTANCE, leaves - 1), 1]
        )
        target, leaf = lookahead.steps[turn, 0], forest.nodes[lookahead.steps[turn, 1]]
        prefetch(forest.boxes, lookahead.steps[turn, 1], 0, 0)
        point, found = lookahead.targets[target], lookahead.found[target]
        count = int(lookahead.counts[target])
        if count + PAGE > _MOST_FOUND:
            lookahead.answered &= ~(1 << target)
            continue
        for place in range(0, leaf.count, LANES):
            near = near_lanes(forest, shape, point, leaf, place, forest.space.limit)[0]
            count = append_chosen(near, forest.items[leaf.below], place, found, count)
        lookahead.counts[target] = count


@inline
def answered_target(lookahead: Lookahead, forest: Forest, slot: int) -> int:
    """A target at the point in `slot` whose answer holds, or NONE."""
    if not lookahead.answered:
        return NONE
    equal = columns_within(CHEBYSHEV, lookahead.columns, TARGETS, forest.space.rows[slot], 0.0)
    return int(lowest_bit(equal & lookahead.answered)) if equal & lookahead.answered else NONE


@inline
def copy_answer(lookahead: Lookahead, target: int, unwanted: int, found: Indices) -> int:
    answer, count, end = lookahead.found[target], 0, int(lookahead.counts[target])
    lookahead.credit += _SAVING
    for place in range(0, end, LANES):
        wanted = (1 << min(end - place, LANES)) - 1
        wanted &= other_than(unwanted, answer, place)
        count = append_chosen(wanted, answer, place, found, count)
    return count


@inline
def invalidate_near(lookahead: Lookahead, forest: Forest, slot: int) -> None:
    """Drop the answers that a point changes by coming or going."""
    if lookahead.answered:
        space = forest.space
        lookahead.answered &= ~columns_within(
            space.norm, lookahead.columns, TARGETS, space.rows[slot], space.limit
        )
