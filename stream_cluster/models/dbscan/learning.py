"""One event's path through DBSCAN: expire old points, judge the new one, insert it."""

import math

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.compiled import (
    NONE,
    entry,
    inline,
    kernel,
    release_gil,
    retake_gil,
)
from stream_cluster.models.arrival import LARGE_BATCH, NOISE, ResultBuffer, write_verdict
from stream_cluster.models.dbscan.crowds import find_neighbourhood
from stream_cluster.models.dbscan.deletion import delete_point
from stream_cluster.models.dbscan.insertion import insert_point
from stream_cluster.models.dbscan.judging import border_cluster, label_of, score_arrival
from stream_cluster.models.dbscan.moves import begin_move, end_move
from stream_cluster.models.dbscan.prefetching import LOOKAHEAD_ROWS, search_for_coming_rows
from stream_cluster.models.dbscan.shortlists import BLOCK_ROWS, finish_search, turn_to
from stream_cluster.models.dbscan.store import Store
from stream_cluster.models.density.forest import SMALL_STORE
from stream_cluster.models.density.pool import left, take
from stream_cluster.models.density.space import PROBE, can_store, put
from stream_cluster.models.density.store import InputRows, add_to_window, note_arrival
from stream_cluster.models.density.window import is_late, next_expired, place_of
from stream_cluster.models.metrics import SOUND, fault
from stream_cluster.models.threshold import observe


@entry
def learn_rows(store: Store, given: InputRows, buffer: ResultBuffer, row: int, stop: int) -> int:
    """Insert rows up to `stop`, until more room is needed. Returns the row reached.

    They are judged too, unless the buffer is empty.
    """
    start, large_batch = row, BLOCK_ROWS if store.space.is_long else LARGE_BATCH
    gil = release_gil(stop - row >= large_batch and len(store.ids) > SMALL_STORE)
    while row < stop:
        if row % LOOKAHEAD_ROWS == 0 and len(store.lookahead.targets):
            search_for_coming_rows(store, given.rows[row : row + LOOKAHEAD_ROWS])
        if len(given.ids):
            store.arrival.id = given.ids[row]
        time = given.times[row] if len(given.times) else 0.0
        if not can_store(store.space, given.rows[row]) or not _expire(store, time):
            break
        if len(given.replaces):
            _remove_replaced(store, given.replaces[row], time)
        turn_to(store.shortlists, row - start, store.arrival.id)
        _learn(store, given.rows[row], time, len(buffer.labels) > 0)
        if len(buffer.labels):
            write_verdict(store.arrival, buffer, row)
        row += 1
    retake_gil(gil)
    return row


@entry
def learn_event(store: Store, row: Floats, time: float) -> tuple[int, int, float, bool]:
    """Learn one event, unless it is unsound or needs upkeep first. Then the id is NONE."""
    arrival = store.arrival
    is_ready = (
        fault(store.space.metric, row) == SOUND
        and math.isfinite(time)
        and arrival.id < store.next_fit
        and can_store(store.space, row)
        and _expire(store, time)
    )
    if is_ready:
        _learn(store, row, time, True)
    store.log.count = 0
    if not is_ready:
        return NONE, NOISE, math.nan, False
    return arrival.id - 1, arrival.label, arrival.score, arrival.score > arrival.limit


@entry
def delete_ids(store: Store, ids: Ints, done: int) -> int:
    """Delete stored points, until the change log is full. Returns how many are done."""
    while done < len(ids) and _log_has_room(store):
        store.log.event = ids[done]
        delete_point(store, place_of(store.window, ids[done]))
        done += 1
    return done


@entry
def judge_rows(store: Store, rows: Matrix, labels: Ints, buffer: ResultBuffer) -> None:
    """Label rows without storing them, and score them too unless the buffer is empty."""
    for row in range(len(rows)):
        put(store.space, PROBE, rows[row])
        around = store.around[: find_neighbourhood(store, PROBE)[0]]
        labels[row] = store.arrival.label = label_of(store, border_cluster(store, PROBE, around))
        if len(buffer.labels):
            score_arrival(store, PROBE, around)
            write_verdict(store.arrival, buffer, row)


@kernel
def _expire(store: Store, time: float) -> bool:
    """Delete the points that leave the window. False if it lacks room, and must be called again."""
    window = store.window
    window.clock, store.log.event = max(window.clock, time), store.arrival.id
    while _log_has_room(store):
        place = next_expired(window, store.arrival.id)
        if place == NONE:
            heap_has_room = not window.timed or window.by_time.size < len(window.by_time.keys)
            return heap_has_room and left(store.slots) >= 2  # the point, and perhaps an anchor
        delete_point(store, place)
    return False


@kernel
def _remove_replaced(store: Store, replaced: int, time: float) -> None:
    place = place_of(store.window, replaced)
    if place != NONE and is_late(store.window, time):  # Its successor will not be stored.
        delete_point(store, place)
    elif place != NONE:
        begin_move(store, place)


@inline
def _log_has_room(store: Store) -> bool:
    """One step changes at most as many clusters as there are points."""
    return len(store.log.rows) - store.log.count > len(store.ids)


@kernel
def _learn(store: Store, row: Floats, time: float, judged: bool) -> None:
    arrival, late = store.arrival, is_late(store.window, time)
    slot = PROBE if late else take(store.slots)
    put(store.space, slot, row)
    store.forest.values_read = 0
    count, crowd = find_neighbourhood(store, slot)
    around, cluster = store.around[:count], NONE
    alarm = score_arrival(store, slot, around) if judged else 0.0
    finish_search(store.shortlists, store.forest.values_read)
    if late:
        store.window.late += 1
    else:
        add_to_window(store, slot, arrival.id, row, time)
        cluster = insert_point(store, slot, around, crowd)
        if store.is_moving:
            end_move(store, slot)
    if judged:
        if cluster == NONE:
            cluster = border_cluster(store, slot, around)
        arrival.label = label_of(store, cluster)
        observe(arrival.threshold, alarm, arrival.score > arrival.limit)
        if cluster != NONE:
            record = store.clusters[cluster]
            note_arrival(store, slot, store.arrival_centres[cluster], record.arrivals, record.cores)
            record.arrivals += 1
    arrival.id += 1
