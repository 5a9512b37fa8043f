"""Between renewals: expire old points, judge an event by the latest clusters, and store it.

An event's *level* is the least at which it would reach one of those clusters through its nearest
neighbours. It is compared with the cluster of the nearest core point, as a stored point is.
"""

import math
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, Ints, Matrix
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, release_gil, retake_gil
from stream_cluster.models.arrival import LARGE_BATCH, NOISE, ResultBuffer, set_score, write_verdict
from stream_cluster.models.density.forest import SMALL_STORE
from stream_cluster.models.density.lookup import JUST_UNDER, enter, start_walk, take_near
from stream_cluster.models.density.pool import take
from stream_cluster.models.density.space import PROBE, can_store, length_of, point_at, put
from stream_cluster.models.density.store import InputRows, add_to_window, note_arrival
from stream_cluster.models.density.window import is_late, next_expired, place_of
from stream_cluster.models.hdbscan.hierarchy import NO_LEVEL, Hierarchy
from stream_cluster.models.hdbscan.neighbours import (
    Graph,
    Partition,
    Products,
    add_point,
    find_neighbours,
    group_tree,
    length_to,
    new_groups,
    next_node,
    note_column,
    remove_point,
)
from stream_cluster.models.hdbscan.selection import ChosenClusters
from stream_cluster.models.threshold import observe

Claim = tuple[float, int, int, int]  # a core point's reduced distance, cluster, id and slot

_RENEWALS_PER_WINDOW = 20
_SMALL_WINDOW = 400  # A count window that holds fewer so far is renewed as if it held this many.
_USUAL_SCORE = 1.0  # No score up to this is flagged.
_FARTHEST = 1e100  # keeps a score finite

CLUSTER = np.dtype(
    [
        ("id", np.int64),
        ("cores", np.int64),
        ("arrivals", np.int64),
        ("scale", np.float64),  # the unit of its events' scores
        ("reach", np.float64),  # as in `ChosenClusters`
        ("limit", np.float64),
    ]
)


class Latest(Struct):
    """What the latest renewal found. The graph's `cores` are places in its `clusters`."""

    clusters: Annotated[Any, CLUSTER]
    arrival_centres: Matrix  # the running mean of the events that each cluster took in
    next_cluster_id: int
    borders: bool
    until_renewal: int  # events and deletions
    held_from: int  # the next event's id at the last renewal that favoured no clusters


@entry
def learn_rows(
    graph: Graph,
    latest: Latest,
    given: InputRows,
    products: Products,
    buffer: ResultBuffer,
    start: int,
    stop: int,
) -> int:
    """Insert rows, judged unless the buffer is empty, until a renewal is due. Returns the next."""
    gil = release_gil(stop - start >= LARGE_BATCH and len(graph.ids) > SMALL_STORE)
    window, row = graph.window, start
    while row < stop and latest.until_renewal > 0 and can_store(graph.space, given.rows[row]):
        time = given.times[row] if len(given.times) else 0.0
        window.clock = max(window.clock, time)
        expired = next_expired(window, graph.arrival.id)
        while expired != NONE:
            _remove(graph, latest, expired)
            expired = next_expired(window, graph.arrival.id)
        replaced = place_of(window, given.replaces[row]) if len(given.replaces) else NONE
        if replaced != NONE:
            _remove(graph, latest, replaced)

        slot = PROBE if is_late(window, time) else take(graph.slots)
        put(graph.space, slot, given.rows[row])
        find_neighbours(graph, slot, products, row - start, slot != PROBE)
        cluster, nearest = _place(graph, latest, slot)
        if len(buffer.labels):
            score = _judge(graph, latest, slot, cluster, nearest)
            write_verdict(graph.arrival, buffer, row)
            _count_verdict(graph, latest, slot, cluster, score)
        if slot == PROBE:
            window.late += 1
        else:
            add_to_window(graph, slot, graph.arrival.id, given.rows[row], time)
            _add(graph, latest, slot, cluster)
            note_column(graph, products, row - start, slot)
        graph.arrival.id += 1
        _count_down(graph, latest)
        row += 1
    retake_gil(gil)
    return row


@entry
def judge_rows(
    graph: Graph,
    latest: Latest,
    rows: Matrix,
    products: Products,
    labels: Ints,
    buffer: ResultBuffer,
    start: int,
    stop: int,
) -> None:
    """Label rows without storing them, and score them too unless the buffer is empty."""
    for row in range(start, stop):
        put(graph.space, PROBE, rows[row])
        find_neighbours(graph, PROBE, products, row - start, False)
        cluster, nearest = _place(graph, latest, PROBE)
        labels[row] = _id_of(latest, cluster)
        if len(buffer.labels):
            _judge(graph, latest, PROBE, cluster, nearest)
            write_verdict(graph.arrival, buffer, row)


@entry
def delete_ids(graph: Graph, latest: Latest, ids: Ints, done: int) -> int:
    """Delete stored points until a renewal is due, and return how many are done.

    It is due at once when a cluster has lost its last core point.
    """
    while done < len(ids) and latest.until_renewal > 0:
        cluster = _remove(graph, latest, place_of(graph.window, ids[done]))
        _count_down(graph, latest)
        if cluster != NONE and not latest.clusters[cluster].cores:
            latest.until_renewal = 0
        done += 1
    return done


def with_borders(
    graph: Graph, slots: Indices, hierarchy: Hierarchy, selection: ChosenClusters
) -> Indices:
    """Each point's cluster. Noise that lies close beside its nearest cluster joins it."""
    clusters, cores = selection.members.copy(), new_groups(graph)
    if len(selection.branches):
        cores.of_slot[slots] = selection.core_of
        group_tree(graph, cores)
        _join_borders(graph, cores, selection.reaches, slots, hierarchy.levels, clusters)
    return clusters


@entry
def _join_borders(
    graph: Graph,
    cores: Partition,
    reaches: Floats,
    slots: Indices,
    levels: Floats,
    clusters: Indices,
) -> None:
    for point in range(len(slots)):
        if clusters[point] == NONE:
            nearest, length = _nearest_core(graph, cores, slots[point], False)
            if min(length, levels[point]) <= reaches[cores.of_slot[nearest]]:
                clusters[point] = cores.of_slot[nearest]


@entry
def renewal_interval(graph: Graph) -> int:
    held, window = graph.forest.nodes[graph.root].count, graph.window
    if not window.timed and window.length < math.inf:
        held = max(held, int(min(window.length, _SMALL_WINDOW)))
    return int(max(held // _RENEWALS_PER_WINDOW, 1))


@inline
def _count_down(graph: Graph, latest: Latest) -> None:
    latest.until_renewal = min(latest.until_renewal, renewal_interval(graph)) - 1


@kernel
def _place(graph: Graph, latest: Latest, slot: int) -> tuple[int, int]:
    """Write the level of a point that has its list. Returns its cluster, and the nearest one."""
    graph.levels[slot] = NO_LEVEL
    core, length = _nearest_core(graph, graph.cores, slot, False)
    if core == NONE:
        return NONE, NONE
    level, spacing = length, length_to(graph, slot, graph.needed)
    for place in range(graph.counts[slot]):
        apart = length_to(graph, slot, place + 1)
        if apart >= spacing:  # Which of those that tie are listed is a matter of chance.
            break
        level = min(level, max(apart, graph.levels[graph.neighbours[slot, place]]))
    level = graph.levels[slot] = max(level, length_to(graph, slot, graph.min_samples - 1))
    nearest = graph.cores.of_slot[core]
    cluster = latest.clusters[nearest]
    is_beside = latest.borders and min(length, level) <= cluster.reach
    return nearest if level <= cluster.limit or is_beside else NONE, nearest


@kernel
def _judge(graph: Graph, latest: Latest, slot: int, cluster: int, nearest: int) -> float:
    """Returns the score: the point's spacing, in the scale of the nearest cluster."""
    arrival, score = graph.arrival, 0.0
    if nearest != NONE:
        score = min(
            length_to(graph, slot, graph.needed) / latest.clusters[nearest].scale, _FARTHEST
        )
    arrival.label = _id_of(latest, cluster)
    if set_score(arrival, score, max(arrival.threshold.value, _USUAL_SCORE)):
        arrival.nearest = _id_of(latest, nearest)
        expected = point_at(graph.space, _nearest_core(graph, graph.cores, slot, True)[0])
        for j in range(len(expected)):
            arrival.expected[j] = expected[j]
    return score


@inline
def _count_verdict(graph: Graph, latest: Latest, slot: int, index: int, score: float) -> None:
    arrival = graph.arrival
    observe(arrival.threshold, score, arrival.score > arrival.limit)
    if index != NONE:
        cluster = latest.clusters[index]
        note_arrival(graph, slot, latest.arrival_centres[index], cluster.arrivals, cluster.cores)
        cluster.arrivals += 1


@inline
def _add(graph: Graph, latest: Latest, slot: int, index: int) -> None:
    """An event may be a core point at once, so a cluster that moves is followed."""
    if index != NONE and graph.levels[slot] <= min(
        latest.clusters[index].reach, latest.clusters[index].limit
    ):
        latest.clusters[index].cores += 1
        add_point(graph, slot, index)
    else:
        add_point(graph, slot, NONE)


@kernel
def _remove(graph: Graph, latest: Latest, place: int) -> int:
    """Returns the cluster that lost a core point, or NONE."""
    cluster = graph.cores.of_slot[graph.window.slots[place]]
    if cluster != NONE:
        latest.clusters[cluster].cores -= 1
    remove_point(graph, place)
    return int(cluster)


@inline
def _id_of(latest: Latest, cluster: int) -> int:
    return NOISE if cluster == NONE else int(latest.clusters[cluster].id)


@kernel
def _nearest_core(graph: Graph, cores: Partition, slot: int, is_exact: bool) -> tuple[int, float]:
    """The nearest core point to one that has its list, or NONE, and the length to it.

    In a tie it is of the first cluster. Only if `is_exact` is it also the oldest of that cluster,
    since there may be a million copies of a point.
    """
    best = math.inf, 0, 0, NONE
    for place in range(graph.counts[slot]):
        if graph.distances[slot, place] > best[0]:
            break
        best = _nearer(
            graph, cores, best, graph.neighbours[slot, place], graph.distances[slot, place]
        )
    if best[0] >= graph.radii[slot]:
        forest, here = graph.forest, point_at(graph.space, slot)
        start_walk(forest, graph.root, slot)
        while forest.depth and best[0] > 0:
            index = next_node(graph)
            group = cores.of_node[index]
            reach = best[0] * JUST_UNDER if group == best[1] and not is_exact else best[0]
            if group != NONE and enter(forest, index, reach):
                while forest.near[0]:
                    other, apart = take_near(forest, 0, here, best[0])
                    best = _nearer(graph, cores, best, other, apart)
    return best[3], length_of(graph.space, best[0])


@inline
def _nearer(graph: Graph, cores: Partition, best: Claim, slot: int, apart: float) -> Claim:
    claim = apart, int(cores.of_slot[slot]), int(graph.ids[slot]), slot
    return claim if cores.of_slot[slot] != NONE and claim < best else best
