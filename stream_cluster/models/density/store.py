"""The stored points, and any clusters of them in figures."""

from typing import Any, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Flags, Floats, Indices, Ints, Matrix
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, Struct, entry, inline, zeros
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE, Arrival
from stream_cluster.models.density.forest import Forest, enlarge_forest, new_forest
from stream_cluster.models.density.pool import Pool, enlarge_pool
from stream_cluster.models.density.sketches import AXES_SAMPLE, choose_axes
from stream_cluster.models.density.space import (
    Space,
    can_store,
    distance,
    enlarge_space,
    length_of,
    point_at,
    rows_at,
    widen,
)
from stream_cluster.models.density.window import Window, append, new_window, stored_slots
from stream_cluster.models.drift import note_error
from stream_cluster.models.results import ClusterReport

FIRST_SLOTS = 32

_FIRST_FIT = 256  # events before the index's axes are first fitted
_NEVER = 2**62


class PointStore(Struct):
    """Each point has a *slot*, which is its row in all the arrays of a model."""

    arrival: Arrival
    space: Space
    forest: Forest
    window: Window
    min_samples: int
    dimensions: int
    next_fit: int  # the event at which the index's axes are next fitted

    slots: Pool
    ids: Ints
    times: Floats
    originals: Matrix  # the rows as given, where `space` keeps them transformed

    def __init__(
        self, arrival: Arrival, space: Space, dimensions: int, span: Span | None, **fields: Any
    ) -> None:
        is_transformed = space.metric >= metrics.COSINE and not space.scaled_on_use
        super().__init__(
            arrival=arrival,
            space=space,
            forest=new_forest(space),
            window=new_window(span),
            dimensions=dimensions,
            next_fit=_FIRST_FIT if space.is_long else _NEVER,
            slots=Pool(),
            originals=zeros((0, dimensions if is_transformed else 0)),
            **fields,
        )
        arrival.expected = zeros(space.rows.shape[1])


class InputRows(NamedTuple):
    """Rows to insert. The columns after the first may be empty."""

    rows: Matrix
    times: Floats
    replaces: Ints  # the id of a point that moves here
    ids: Ints  # in place of the next ids, to restore a snapshot


class Memberships(NamedTuple):
    """Of some stored points."""

    clusters: Ints  # by point: an index into `ids`, or NONE
    is_core: Flags
    ids: Ints  # those that users see

    @property
    def labels(self) -> Ints:
        return np.append(self.ids, NOISE)[self.clusters]


def enlarge_slots(store: PointStore, *by_slot: str, slots: int, trees: int) -> None:
    """Make room for this many points, also in the model's own arrays `by_slot`."""
    used, window = min(store.slots.touched, len(store.ids)), store.window
    enlarge_pool(store.slots, store, "ids", "originals", *by_slot, rows=slots)
    if window.timed:
        store.enlarge("times", rows=slots, keep=used)
    enlarge_space(store.space, slots, used)
    enlarge_forest(store.forest, slots, used, trees)
    window.enlarge("ids", "slots", rows=slots + slots // 8, keep=window.end)


def make_storable(store: PointStore, row: Floats) -> None:
    """Move the stored rows to float64, if `row` needs that."""
    if len(store.space.singles) and not _can_store(store.space, row):
        widen(store.space, store.slots.touched)


def fit_axes(store: PointStore) -> bool:
    """Fit the sketches' axes to the stored points. If True, they must be sketched again."""
    slots = stored_slots(store.window)
    store.next_fit = store.arrival.id + max(4 * len(slots), AXES_SAMPLE)
    if len(slots) < 2:
        return False
    sample = given_rows(store, slots[:: 1 + len(slots) // AXES_SAMPLE])
    choose_axes(store.forest.sketcher, store.space, sample)
    return True


def given_rows(store: PointStore, slots: Indices) -> Matrix:
    """In the type that they are stored as."""
    rows = store.originals[slots] if store.originals.size else rows_at(store.space, slots)
    return np.ascontiguousarray(rows[:, : store.dimensions])


@inline
def add_to_window(store: PointStore, slot: int, id_: int, row: Floats, time: float) -> None:
    store.ids[slot] = id_
    for j in range(store.originals.shape[1]):
        store.originals[slot, j] = row[j]
    if store.window.timed:
        store.times[slot] = time
    append(store.window, id_, slot, time)


@inline
def note_arrival(store: PointStore, slot: int, centre: Floats, earlier: int, cores: int) -> None:
    """Measure an event against the running mean of the `earlier` ones that its cluster took in.

    Then move that mean, which remembers about as many events as the cluster has core points.
    """
    if earlier:
        error = length_of(store.space, distance(store.space, centre, slot))
        note_error(store.arrival.errors, error * error)
    point, share = point_at(store.space, slot), 1 / min(earlier + 1, cores + store.min_samples)
    for j in range(len(point)):
        centre[j] = centre[j] + share * (point[j] - centre[j]) if earlier else point[j]


def describe(store: PointStore, slots: Indices, found: Memberships) -> list[ClusterReport]:
    """The clusters in id order."""
    space = store.space
    centres = np.zeros((len(found.ids), space.rows.shape[1]))
    sizes, sses, farthest = np.zeros((3, len(found.ids)))
    _find_means(space, slots, found.clusters, sizes, centres)
    if space.metric >= metrics.COSINE:
        lengths = np.linalg.norm(centres, axis=1, keepdims=True)
        np.divide(centres, lengths, out=centres, where=lengths > 0)
    _find_errors(space, slots, found.clusters, centres, sses, farthest)

    live = sizes.nonzero()[0]
    live = live[found.ids[live].argsort()]
    unit = metrics.length_unit(space.metric)
    reports = map(
        ClusterReport,
        found.ids[live].tolist(),
        sizes[live].astype(int).tolist(),
        metrics.restored(space.metric, centres[live], store.dimensions).tolist(),
        (sses[live] * unit**2).tolist(),
        (np.sqrt(sses[live] / sizes[live]) * unit).tolist(),
        (farthest[live] * unit).tolist(),
    )
    return list(reports)


@entry
def _can_store(space: Space, row: Floats) -> bool:
    return can_store(space, row)


@entry
def _find_means(space: Space, slots: Indices, clusters: Ints, sizes: Floats, means: Matrix) -> None:
    for row, cluster in enumerate(clusters):
        if cluster != NONE:
            sizes[cluster] += 1
            share, point = 1 / sizes[cluster], point_at(space, slots[row])
            for j in range(means.shape[1]):
                means[cluster, j] += share * (point[j] - means[cluster, j])


@entry
def _find_errors(
    space: Space, slots: Indices, clusters: Ints, centres: Matrix, sses: Floats, farthest: Floats
) -> None:
    for row, cluster in enumerate(clusters):
        if cluster != NONE:
            error = length_of(space, distance(space, centres[cluster], slots[row]))
            sses[cluster] += error * error
            farthest[cluster] = max(farthest[cluster], error)
