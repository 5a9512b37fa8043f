"""Relocating, splitting and merging a running stream's clusters, and saying so."""

import numpy as np

from stream_cluster.compiled import entry
from stream_cluster.models.kmeans.geometry import absorb
from stream_cluster.models.kmeans.partition import Partition, place_centre
from stream_cluster.models.kmeans.schedule import pass_work
from stream_cluster.models.kmeans.state import Stream, cluster_columns, make_room
from stream_cluster.models.kmeans.swaps import solve
from stream_cluster.models.results import Change

_SMALL_WORK = 3e7


def improve(stream: Stream, trials: int) -> list[Change]:
    """Solve on the summary, and report the centres that were relocated."""
    _solve_within_means(stream, trials)
    moved = stream.partition.moved.nonzero()[0]
    if not len(moved):
        return []
    stream.partition.moved[moved] = False
    return [Change("moved", id_, (), stream.arrival.id) for id_ in stream.ids[moved].tolist()]


@entry
def _solve_within_means(stream: Stream, trials: int) -> None:
    """A small model is solved thoroughly. A large one gets a share of what its events cost."""
    events = stream.arrival.id - stream.schedule.solved_at
    passes = int(_SMALL_WORK / pass_work(stream) + 0.1 * events / stream.partition.size)
    solve(stream.partition, stream.swaps, stream.fading.unit, trials, passes)


def change_count(stream: Stream, wanted: int) -> list[Change]:
    """Split or merge clusters of a stream that has just been solved, one at a time."""
    changes = []
    while stream.partition.count != wanted:
        change = _split(stream) if stream.partition.count < wanted else _merge(stream)
        if change is None:
            break
        changes += [change, *improve(stream, trials=0)]
    return changes


def _split(stream: Stream) -> Change | None:
    count = stream.partition.count
    divided = int(stream.swaps.options["gain"][:count].argmax())
    if stream.swaps.options["gain"][divided] <= 0:
        return None
    heavier, lighter = stream.swaps.halves[2 * divided : 2 * divided + 2]
    make_room(stream, 0, 1 << count.bit_length())
    stream.partition.count += 1
    place_centre(stream.partition, divided, heavier)
    place_centre(stream.partition, count, lighter)
    stream.ids[count] = stream.next_cluster_id
    stream.next_cluster_id += 1
    return Change("split", int(stream.ids[divided]), (int(stream.ids[count]),), stream.arrival.id)


def _merge(stream: Stream) -> Change:
    partition, options = stream.partition, stream.swaps.options[: stream.partition.count]
    pair = int(options["cost"].argmin()), int(options["partner"][options["cost"].argmin()])
    gone, kept = sorted(pair, key=lambda cluster: (partition.masses[cluster], -cluster))
    change = Change("merged", int(stream.ids[kept]), (int(stream.ids[gone]),), stream.arrival.id)
    _share_centre(partition, kept, gone)
    columns = cluster_columns(stream).values()
    remaining = [np.delete(column[: partition.count], gone, axis=0) for column in columns]
    partition.count -= 1
    for column, rows in zip(columns, remaining, strict=True):
        column[: partition.count] = rows
    return change


@entry
def _share_centre(partition: Partition, kept: int, gone: int) -> None:
    means, masses = partition.means, partition.masses
    absorb(partition.metric, means[kept], masses[kept], means[gone], masses[gone])
    place_centre(partition, kept, means[kept])
