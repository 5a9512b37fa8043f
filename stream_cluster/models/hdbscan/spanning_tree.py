"""The minimum spanning tree under mutual reachability, by Borůvka's algorithm.

A point's *core distance* is the least eps at which it would be a core point of DBSCAN. The
*mutual reachability* of two points is the largest of their distance and their core distances.

In each round, every component takes its shortest edge to another. The lists of neighbours nearly
always hold that edge, and prove it too: an edge that a list lacks is at least as long as the
list's radius. Only the points whose lists cannot vouch for the edge search the index.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, IndexMatrix, Indices
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, release_gil, retake_gil
from stream_cluster.models.density.forest import LEAF, SMALL_STORE
from stream_cluster.models.density.lookup import JUST_UNDER, enter, start_walk, take_near
from stream_cluster.models.density.space import ROUNDING, between, length_of, point_at, reduced
from stream_cluster.models.hdbscan.neighbours import (
    Graph,
    Partition,
    group_nodes,
    list_nodes,
    new_groups,
    next_node,
)

_TINY = 1e-300  # A search finds only what is under its bound, and a copy lies at zero.


class SpanningTree(NamedTuple):
    """Its edges, shortest first. Among equals, which edges it has depends on the past."""

    ends: IndexMatrix  # the points, as places in the slots that were given
    lengths: Floats


class Boruvka(Struct):
    """Distances are reduced. A component is named by the slot of one of its points."""

    components: Partition
    # By slot:
    core_distances: Floats
    floors: Floats  # no edge that leaves the component from here, and is not listed, is shorter
    inside: Indices  # how many of the first on its list are known to be in its component
    # By component:
    parents: Indices  # for union-find
    sizes: Indices
    shortest: Floats  # of its edges to others, so far
    exits: IndexMatrix  # the ends of that edge
    last_found: int  # by a search, which is likely to be near to what the next one finds
    # The tree so far:
    ends: IndexMatrix
    distances: Floats
    count: int


def spanning_tree(graph: Graph, slots: Indices) -> SpanningTree:
    """Of all the points of a settled graph. If they are under `min_samples`, it has no edges."""
    if len(slots) < graph.min_samples:
        return SpanningTree(np.empty((0, 2), np.int32), np.empty(0))
    used, edges = graph.slots.touched, len(slots) - 1
    work = Boruvka(
        components=new_groups(graph),
        core_distances=np.empty(used),
        floors=np.empty(used),
        inside=np.zeros(used, np.int32),
        parents=np.arange(used, dtype=np.int32),
        sizes=np.ones(used, np.int32),
        shortest=np.empty(used),
        exits=np.empty((used, 2), np.int32),
        last_found=slots[0],
        ends=np.empty((edges, 2), np.int32),
        distances=np.empty(edges),
    )
    _span(graph, work, slots)
    places, order = np.empty(used, np.int32), work.distances.argsort()
    places[slots] = np.arange(len(slots))
    return SpanningTree(places[work.ends.take(order, axis=0)], work.distances[order])


@inline
def find_root(parents: Indices, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@entry
def _span(graph: Graph, work: Boruvka, slots: Indices) -> None:
    gil = release_gil(len(graph.ids) > SMALL_STORE)
    rank, component_of = graph.min_samples - 1, work.components.of_slot
    for slot in slots:
        work.core_distances[slot] = graph.distances[slot, rank - 1] if rank else 0.0
        work.floors[slot] = graph.radii[slot]
    nodes = list_nodes(graph, graph.root)
    while work.count < len(work.distances):
        largest = slots[0]
        for slot in slots:
            component_of[slot], work.shortest[slot] = find_root(work.parents, slot), math.inf
            if work.sizes[slot] > work.sizes[largest]:
                largest = slot
        # The largest would cost the most to search from, so it waits for the others to reach it.
        for slot in slots:
            if component_of[slot] != largest and work.inside[slot] < graph.counts[slot]:
                _try_listed_edges(graph, work, slot)
        group_nodes(graph, work.components, nodes)
        _try_unlisted_edges(graph, work, nodes, largest)
        for slot in slots:
            if work.shortest[slot] < math.inf:
                _join(work, work.exits[slot, 0], work.exits[slot, 1], work.shortest[slot])
    for edge in range(work.count):
        work.distances[edge] = length_of(graph.space, work.distances[edge])
    retake_gil(gil)


@inline
def _try_listed_edges(graph: Graph, work: Boruvka, slot: int) -> None:
    component_of, cores = work.components.of_slot, work.core_distances
    own = component_of[slot]
    if cores[slot] >= work.shortest[own]:
        return
    listed, inside = graph.neighbours[slot, : graph.counts[slot]], int(work.inside[slot])
    while inside < len(listed) and component_of[listed[inside]] == own:
        inside += 1
    work.inside[slot] = inside
    for place in range(inside, len(listed)):
        other, at_least = listed[place], max(graph.distances[slot, place], cores[slot])
        if at_least >= work.shortest[own]:
            return
        if component_of[other] != own:
            _offer(work, slot, other, max(at_least, cores[other]))


@kernel
def _try_unlisted_edges(graph: Graph, work: Boruvka, nodes: int, waiting: int) -> None:
    """Points are taken leaf by leaf, since one search often rules out the points around it."""
    forest, component_of, searched = graph.forest, work.components.of_slot, NONE
    for index in graph.nodes[:nodes]:
        leaf = forest.nodes[index]
        if leaf.axis != LEAF or work.components.of_node[index] == waiting:
            continue
        for slot in forest.items[leaf.below, : leaf.count]:
            own = component_of[slot]
            if own == waiting or work.floors[slot] >= work.shortest[own]:
                continue
            if searched != NONE and component_of[searched] == own:
                _raise_floor(graph, work, searched, slot, between(graph.space, searched, slot))
            if work.floors[slot] < work.shortest[own]:
                _search_outside(graph, work, slot)
                _raise_floors_around(graph, work, slot)
                searched = slot


@inline
def _raise_floors_around(graph: Graph, work: Boruvka, searched: int) -> None:
    for place in range(graph.counts[searched]):
        slot = graph.neighbours[searched, place]
        if work.components.of_slot[slot] == work.components.of_slot[searched]:
            _raise_floor(graph, work, searched, slot, graph.distances[searched, place])


@inline
def _raise_floor(graph: Graph, work: Boruvka, searched: int, slot: int, apart: float) -> None:
    """By the triangle inequality, other components are at most `apart` nearer to `slot`."""
    space, floor = graph.space, work.floors[searched]
    if apart > 0:
        length = length_of(space, floor) * (1 - ROUNDING) - length_of(space, apart)
        floor = reduced(space, max(length, 0.0))
    work.floors[slot] = max(work.floors[slot], floor)


@kernel
def _search_outside(graph: Graph, work: Boruvka, slot: int) -> None:
    """Find the point's shortest edge to another component, and make that its floor.

    The floor leaves out the point's own core distance, so that it holds for those beside it.
    """
    forest, here, components = graph.forest, point_at(graph.space, slot), work.components
    own = components.of_slot[slot]
    # Among long rows, a high floor rules out too little to be worth the wider search.
    least, nearest = work.shortest[own] if graph.space.is_long else math.inf, NONE
    if components.of_slot[work.last_found] != own:
        apart = between(graph.space, slot, work.last_found)
        least = min(
            least, max(apart, work.core_distances[work.last_found]) * (1 + ROUNDING) + _TINY
        )
    start_walk(forest, graph.root, slot)
    while forest.depth and least > 0:
        index = next_node(graph)
        if components.of_node[index] != own and enter(forest, index, least * JUST_UNDER):
            while forest.near[0]:
                other, apart = take_near(forest, 0, here, least)
                apart = max(apart, work.core_distances[other])
                if apart < least and components.of_slot[other] != own:
                    least, nearest = apart, other
    work.floors[slot] = least
    if nearest != NONE:
        work.last_found = nearest
        _offer(work, slot, nearest, max(least, work.core_distances[slot]))


@inline
def _offer(work: Boruvka, slot: int, other: int, distance: float) -> None:
    own = work.components.of_slot[slot]
    if distance < work.shortest[own]:
        work.shortest[own], work.exits[own, 0], work.exits[own, 1] = distance, slot, other


@inline
def _join(work: Boruvka, slot: int, other: int, distance: float) -> None:
    """Edges of equal length may close a cycle, and then the last of them is left out."""
    small, large = find_root(work.parents, slot), find_root(work.parents, other)
    if small == large:
        return
    if work.sizes[small] > work.sizes[large]:
        small, large = large, small
    work.parents[small] = large
    work.sizes[large] += work.sizes[small]
    work.ends[work.count, 0], work.ends[work.count, 1] = slot, other
    work.distances[work.count] = distance
    work.count += 1
