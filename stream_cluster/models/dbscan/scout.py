"""Searching a tree around several targets at once, ahead of the events that will ask.

In a window that has outgrown the caches, each step of a search waits for memory. Taking the steps
of many searches in turn lets those waits overlap. An answer holds until a point within eps of its
target comes or goes, so the scout changes speed and never results.
"""

import numpy as np

from stream_cluster.common.arrays import Floats, IndexMatrix, Indices, Matrix
from stream_cluster.compiled import NONE, Struct, inline, kernel, zeros
from stream_cluster.compiled.bits import lowest_bit
from stream_cluster.compiled.indices import append_chosen
from stream_cluster.compiled.simd import LANES, prefetch
from stream_cluster.models.dbscan.forest import FEW_AXES, LEAF, PAGE, Forest
from stream_cluster.models.dbscan.lookup import Shape, fetch_page, near_lanes
from stream_cluster.models.dbscan.space import accumulate, columns_within
from stream_cluster.models.metrics import CHEBYSHEV, EUCLIDEAN

TARGETS = 2 * LANES

_SLOTS_TO_PAY = 1 << 15
_MOST_FOUND = 512
_MOST_STEPS = 128 * TARGETS
_SAVING = 2  # A search costs as much as two answers.
_MOST_CREDIT = 1000
_LEAD = 8  # pages between the one being fetched and the one being read


class Scout(Struct):
    targets: Matrix
    columns: Matrix  # the same, axis by axis
    answered: int  # a bit for each target whose answer holds
    leaving: int  # and for each that is a point about to be deleted
    credit: int  # what its answers have saved, less what they cost
    found: IndexMatrix  # by target
    counts: Indices
    steps: IndexMatrix  # (target, node)


def equip_scout(scout: Scout, forest: Forest, slots: int) -> None:
    """It stays without room for targets where it would not pay."""
    axes = len(forest.sketch)
    if slots >= _SLOTS_TO_PAY and axes <= FEW_AXES and not len(scout.targets):
        scout.targets, scout.columns = zeros((TARGETS, axes)), zeros((axes, TARGETS))
        scout.found = zeros((TARGETS, _MOST_FOUND + LANES), np.int32)
        scout.counts, scout.steps = zeros(TARGETS, np.int32), zeros((_MOST_STEPS + 2, 2), np.int32)


@inline
def is_resting(scout: Scout) -> bool:
    """Where events crowd each other, few answers last, and it tries only now and then."""
    if scout.credit >= 0:
        return False
    scout.credit += 1
    scout.answered = 0
    return True


@kernel
def search_ahead(scout: Scout, forest: Forest, root: int, targets: int) -> None:
    """Find the points within eps of the first `targets` targets."""
    scout.answered = (1 << targets) - 1
    scout.credit = min(scout.credit, _MOST_CREDIT) - targets
    for target in range(targets):
        scout.counts[target] = 0
        for axis in range(len(scout.columns)):
            scout.columns[axis, target] = scout.targets[target, axis]
    norm, axes = forest.space.norm, len(scout.columns)
    if norm == EUCLIDEAN and axes == 2:
        _scan(scout, forest, (EUCLIDEAN, 2), _descend(scout, forest, EUCLIDEAN, root, targets))
    else:
        _scan(scout, forest, (norm, axes), _descend(scout, forest, norm, root, targets))


@inline
def _descend(scout: Scout, forest: Forest, norm: int, root: int, targets: int) -> int:
    """Breadth first, with `steps` as the queue. Those that reach a leaf are moved to its used-up
    front, and their number is returned.
    """
    steps, limit = scout.steps, forest.space.limit
    for target in range(targets):
        steps[target, 0], steps[target, 1] = target, root
    taken, planned, leaves = 0, targets, 0
    while taken < planned:
        if planned > _MOST_STEPS:
            scout.answered = 0
            return 0
        target, index = steps[taken, 0], steps[taken, 1]
        node = forest.nodes[index]
        taken += 1
        if node.axis == LEAF:
            steps[leaves, 0], steps[leaves, 1] = target, index
            leaves += 1
            continue
        prefetch(forest.nodes, node.below)
        offset = scout.targets[target, node.axis] - node.split
        steps[planned, 0], steps[planned, 1] = target, node.below + (offset > 0)
        steps[planned + 1, 0], steps[planned + 1, 1] = target, node.below + (offset <= 0)
        is_far_side_in_reach = accumulate(norm, 0.0, offset) <= limit
        planned += 1 + is_far_side_in_reach
    return leaves


@inline
def _scan(scout: Scout, forest: Forest, shape: Shape, leaves: int) -> None:
    for turn in range(min(_LEAD, leaves)):
        fetch_page(forest, shape[1], scout.steps[turn, 1])
    for turn in range(leaves):
        fetch_page(forest, shape[1], scout.steps[min(turn + _LEAD, leaves - 1), 1])
        target, leaf = scout.steps[turn, 0], forest.nodes[scout.steps[turn, 1]]
        prefetch(forest.boxes, scout.steps[turn, 1], 0, 0)
        point, found, count = scout.targets[target], scout.found[target], int(scout.counts[target])
        if count + PAGE > _MOST_FOUND:
            scout.answered &= ~(1 << target)
            continue
        for place in range(0, leaf.count, LANES):
            near = near_lanes(forest, shape, point, leaf, place, forest.space.limit)[0]
            count = append_chosen(near, NONE, forest.items[leaf.below], place, found, count)
        scout.counts[target] = count


@inline
def answered_target(scout: Scout, point: Floats) -> int:
    """A target at `point` whose answer holds, or NONE."""
    if not scout.answered:
        return NONE
    equal = columns_within(CHEBYSHEV, scout.columns, TARGETS, point, 0.0)
    return int(lowest_bit(equal & scout.answered)) if equal & scout.answered else NONE


@inline
def copy_answer(scout: Scout, target: int, unwanted: int, found: Indices) -> int:
    count, end = 0, int(scout.counts[target])
    scout.credit += _SAVING
    for place in range(0, end, LANES):
        wanted = (1 << min(end - place, LANES)) - 1
        count = append_chosen(wanted, unwanted, scout.found[target], place, found, count)
    return count


@inline
def disturb(scout: Scout, forest: Forest, slot: int) -> None:
    """Drop the answers that a point changes by coming or going."""
    if scout.answered:
        space = forest.space
        scout.answered &= ~columns_within(
            space.norm, scout.columns, TARGETS, space.rows[slot], space.limit
        )
