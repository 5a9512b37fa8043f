"""The stored points in order of arrival, and which of them expires next."""

import math

import numpy as np

from stream_cluster.common.arrays import Indices, Ints
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.spans import Span
from stream_cluster.compiled import NONE, Struct, inline, kernel
from stream_cluster.models.density.heap import Heap, pop, push


class Window(Struct):
    length: float  # in events or seconds; infinite for no window
    timed: bool
    clock: float  # the latest time seen
    late: int
    ids: Ints  # rising
    slots: Indices  # NONE where the point has gone
    first: int
    end: int
    compact_at: int  # the end at which the gaps are closed, so that spare room stays untouched
    by_time: Heap  # (time, id), including points already deleted


def new_window(span: Span | None) -> Window:
    length, timed = (span.length, span.timed) if span else (math.inf, False)
    return Window(length=length, timed=timed, clock=-math.inf, by_time=Heap())


def make_room_for_times(window: Window, coming: int) -> None:
    heap = window.by_time
    if window.timed and heap.size + coming > len(heap.keys):
        rows = 2 * (heap.size + max(coming, 16))
        uninterrupted(heap.enlarge)("keys", "values", rows=rows, keep=heap.size)


def stored_slots(window: Window) -> Indices:
    """In id order."""
    slots = window.slots[window.first : window.end]
    return slots[slots != NONE]  # type: ignore[no-any-return]


def slots_of(window: Window, ids: Ints) -> Indices:
    """NONE for the ids that are not stored."""
    if window.first == window.end:
        return np.full(len(ids), NONE, np.int32)
    places = window.first + np.searchsorted(window.ids[window.first : window.end - 1], ids)
    return np.where(window.ids[places] == ids, window.slots[places], NONE)


@inline
def is_late(window: Window, time: float) -> bool:
    return window.timed and time <= window.clock - window.length


@kernel
def append(window: Window, id_: int, slot: int, time: float) -> None:
    if window.end >= window.compact_at:
        _compact(window)
    window.ids[window.end], window.slots[window.end] = id_, slot
    window.end += 1
    if window.timed:
        push(window.by_time, time, id_)


@kernel
def remove_at(window: Window, place: int) -> None:
    window.slots[place] = NONE
    while window.first < window.end and window.slots[window.first] == NONE:
        window.first += 1


@kernel
def place_of(window: Window, id_: int) -> int:
    """Where a stored point stands in the window, or NONE."""
    low, high = window.first, window.end
    if low < high and window.ids[low] == id_:
        return low
    while low < high:
        middle = (low + high) // 2
        if window.ids[middle] < id_:
            low = middle + 1
        else:
            high = middle
    is_stored = low < window.end and window.ids[low] == id_ and window.slots[low] != NONE
    return low if is_stored else NONE


@kernel
def next_expired(window: Window, next_id: int) -> int:
    """The place of the oldest point that must go before event `next_id` comes in, or NONE."""
    if not window.timed:
        is_due = window.first < window.end and next_id - window.ids[window.first] >= window.length
        return window.first if is_due else NONE
    while window.by_time.size and is_late(window, window.by_time.keys[0]):
        place = place_of(window, window.by_time.values[0])
        pop(window.by_time)
        if place != NONE:
            return place
    return NONE


@kernel
def _compact(window: Window) -> None:
    kept = 0
    for place in range(window.first, window.end):
        window.ids[kept], window.slots[kept] = window.ids[place], window.slots[place]
        kept += window.slots[place] != NONE
    window.first, window.end = 0, kept
    window.compact_at = min(kept + kept // 8 + 1, len(window.ids))
