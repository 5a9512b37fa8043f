"""Finding the micro-cluster that an event joins.

Any that is about the nearest will do. So the search goes by *sites*: float32 copies of the means,
renewed at each stop and whenever a micro-cluster's weight doubles. As they hold still, the
processor can search for one event while it still learns the last. No operation is fused or
reordered, so every processor finds the same one.
"""

import math
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, Indices, SingleMatrix, Singles
from stream_cluster.compiled import NONE, Struct, entry, inline, kernel, zeros
from stream_cluster.compiled.coarse import (
    MOST_PLACES,
    WIDE_LANES,
    load_singles,
    splat_singles,
    store_wide,
    tag_of_single,
    tagged_singles,
)
from stream_cluster.compiled.simd import LANES, least, load, splat, store, total
from stream_cluster.models.kmeans.clustering import Clustering
from stream_cluster.models.kmeans.geometry import SHORT_ROW, copy_row, gap, nearest
from stream_cluster.models.metrics import EUCLIDEAN, KL

# The gaps that float32 can tell apart:
_SMALLEST, _LARGEST = 1e-25, 1e30
_RESOLUTION = 1e-9  # of the event's squared length
_TINY = 1e-35  # keeps a gap of zero from being flushed with its tag


class Sites(Struct):
    rows: SingleMatrix  # [micro-cluster, dimension]
    columns: SingleMatrix  # short rows again, as [dimension, place among the members]
    event: Singles
    changed: int  # a bit for each cluster, modulo 64, in which a site has changed


def new_sites(micros: int, dimensions: int, width: int) -> Sites:
    width = math.ceil(width / WIDE_LANES) * WIDE_LANES
    columns = dimensions if dimensions <= SHORT_ROW else 0
    return Sites(
        rows=zeros((micros, width), np.float32),
        columns=zeros((columns, micros + WIDE_LANES), np.float32),
        event=zeros(width, np.float32),
    )


@inline
def guess_micro(
    sites: Sites, clustering: Clustering, point: Floats, cluster: int, guess: Any
) -> None:
    """Search the sites of a cluster. The guess holds until one of them changes."""
    start, stop = int(clustering.starts[cluster]), int(clustering.starts[cluster + 1])
    guess.member = NONE
    if clustering.metric != KL and 0 < stop - start <= MOST_PLACES:
        guess.finest = _SMALLEST + _RESOLUTION * _round_event(sites, point)
        if len(point) <= SHORT_ROW:
            guess.member = _search_columns(sites, start, stop - start)
        else:
            guess.member = _search_rows(sites, clustering.members[start:stop])


@inline
def confirm_micro(
    clustering: Clustering, point: Floats, cluster: int, guess: Any
) -> tuple[int, float]:
    """The micro-cluster's place among all the members, and its gap."""
    if guess.member != NONE:
        place = clustering.starts[cluster] + guess.member
        to_micro = gap(EUCLIDEAN, point, clustering.points[clustering.members[place]])
        if (to_micro == 0) | ((guess.finest < to_micro) & (to_micro < _LARGEST)):
            return place, to_micro
    return _search_exactly(clustering, point, cluster)


@inline
def _round_event(sites: Sites, point: Floats) -> float:
    """Returns its squared length."""
    squares = splat(-0.0)
    for j in range(0, len(point), LANES):
        values = load(point, j)
        store(values, sites.event, j)
        squares += values * values
    return total(squares)  # type: ignore[no-any-return]


@inline
def _search_columns(sites: Sites, start: int, count: int) -> int:
    """Sixteen sites at a time."""
    lows = splat_singles(math.inf)
    for first in range(0, count, WIDE_LANES):
        gaps = splat_singles(_TINY)
        for j in range(len(sites.columns)):
            apart = load_singles(sites.columns, j, start + first) - sites.event[j]
            gaps += apart * apart
        lows = min(tagged_singles(gaps, first, count), lows)
    return tag_of_single(least(lows))  # type: ignore[no-any-return]


@inline
def _search_rows(sites: Sites, micros: Indices) -> int:
    """Two sites at a time."""
    best, lowest = 0, math.inf
    for first in range(0, len(micros), 2):
        second = min(first + 1, len(micros) - 1)
        to_first = to_second = splat_singles(0.0)
        for j in range(0, len(sites.event), WIDE_LANES):
            here = load_singles(sites.event, j)
            a = load_singles(sites.rows, micros[first], j) - here
            b = load_singles(sites.rows, micros[second], j) - here
            to_first, to_second = to_first + a * a, to_second + b * b
        for place, to_site in ((first, total(to_first)), (second, total(to_second))):
            best, lowest = place if to_site < lowest else best, min(lowest, to_site)
    return best


@kernel
def _search_exactly(clustering: Clustering, point: Floats, cluster: int) -> tuple[int, float]:
    """An empty cluster looks among all the others."""
    start, stop = int(clustering.starts[cluster]), int(clustering.starts[cluster + 1])
    if start == stop:
        start, stop = 0, clustering.size
    picks = clustering.members, start, stop
    return nearest(clustering.metric, point, clustering.points, picks, clustering.gaps)


@inline
def may_have_changed(sites: Sites, cluster: int) -> bool:
    return bool(sites.changed >> (cluster & 63) & 1)


@kernel
def renew_site(sites: Sites, clustering: Clustering, place: int) -> None:
    micro = clustering.members[place]
    sites.changed |= 1 << (clustering.owners[micro] & 63)
    copy_row(clustering.points[micro], sites.rows[micro])
    for j in range(len(sites.columns)):
        sites.columns[j, place] = sites.rows[micro, j]


@kernel
def renew_sites(sites: Sites, clustering: Clustering) -> None:
    for place in range(clustering.size):
        renew_site(sites, clustering, place)


@kernel
def insert_site(sites: Sites, clustering: Clustering, place: int) -> None:
    """For a member that has just been put in at `place`."""
    for j in range(len(sites.columns)):
        stop = clustering.size - 1
        while stop - WIDE_LANES >= place:
            stop -= WIDE_LANES
            store_wide(load_singles(sites.columns, j, stop), sites.columns, j, stop + 1)
        for later in range(stop, place, -1):
            sites.columns[j, later] = sites.columns[j, later - 1]
    renew_site(sites, clustering, place)


@entry
def arrange_sites(sites: Sites, clustering: Clustering) -> None:
    """Write the columns from the rows."""
    for j in range(len(sites.columns)):
        for place in range(clustering.size):
            sites.columns[j, place] = sites.rows[clustering.members[place], j]
