"""`--every`: records become one event for each key and stretch of event time.

A bucket closes once its key's clock, or the stream's, is past it by a margin: one more bucket, or
as far as records have been seen to be out of order. A batch is gone through twice. The first time
decides, event by event, where each bucket opens and closes. The second adds up the records.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.features.aggregates import Aggregates, add_others, other_means
from stream_cluster.features.extraction import Extractor
from stream_cluster.features.timeline import Bucket, Empty, Timeline
from stream_cluster.models.metrics import LARGEST_VALUE
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Events, Key, Reject, Schema
from stream_cluster.schema.events import rejects_of
from stream_cluster.schema.order import MOST_DISORDER
from stream_cluster.schema.zones import instants_of, offsets_in
from stream_cluster.snapshot import State

_MOST_AT_ONCE = 100_000  # buckets in one piece, since a gap may give many for one record
_DAY = 86_400
_LAST_INDEX = 2.0**53
_QUIET = 30.0  # seconds. A live stream that stalls for less gives the results of a file.
_TOO_FEW_FOR_AN_INCIDENT = 12  # buckets of a key
_LONGEST_FIRST_GAP = 50  # buckets that are filled in after a first record that none bears out

_DROP, _OPEN, _TICK = range(3)  # in the order in which they happen at one event


class _Closed(NamedTuple):
    event: int  # at which it closed
    timeline: Timeline
    bucket: Bucket | Empty
    forerunner: Bucket | None = None  # If it is unfinished, a whole one to complete it from.
    follows_put_back: bool = False

    @property
    def first(self) -> int:
        return self.bucket.first if isinstance(self.bucket, Empty) else self.bucket.index

    @property
    def length(self) -> int:
        """The events that it makes: none if it was judged early, and has gained nothing."""
        if isinstance(self.bucket, Empty):
            return self.bucket.length
        return int(self.bucket.size > self.bucket.judged)


class Buckets(Stage):
    """If `live`, the open buckets of a stream that has gone quiet are judged, but stay open.

    Whole days begin at midnight in `--timezone`, or else at the first record's offset.
    """

    name = "buckets"

    def __init__(self, schema: Schema, *, live: bool) -> None:
        self._live = live
        self._zone: str | None = None
        self._heard_at = time.monotonic()
        self._use(schema)

    def _use(self, schema: Schema) -> None:
        assert schema.every is not None
        self._schema, self._every = schema, schema.every
        self._slack = MOST_DISORDER / schema.every  # in buckets
        self._aggregates = Aggregates(layout_of(schema))
        self._copied = list(dict.fromkeys([*schema.key, *schema.keep]))

    def restore(self, saved: State | None) -> None:
        self._timelines: dict[Key, Timeline] = {}
        self._clock: float | None = saved["clock"] if saved else None
        self._disorder: float = saved["disorder"] if saved else 0.0
        self._offset: float | None = saved["offset"] if saved else None

        def renamed(texts: list[str | None]) -> tuple[str | None, ...]:
            """`--keep` may have changed since."""
            by_name = dict(zip(saved["copied"] if saved else (), texts, strict=True))
            return tuple(map(by_name.get, self._copied))

        for stored in saved["timelines"] if saved else ():
            timeline = Timeline.restored(stored, self._aggregates, renamed)
            self._timelines[timeline.key] = timeline
        self._active = {key: self._timelines[key] for key in (saved["active"] if saved else ())}

    def snapshot(self) -> State:
        return {
            "timelines": [timeline.snapshot() for timeline in self._timelines.values()],
            "active": list(self._active),
            "copied": self._copied,
            "clock": self._clock,
            "disorder": self._disorder,
            "offset": self._offset,
        }

    @staticmethod
    def change_features(
        saved: State, before: Schema, schema: Schema, sources: list[int | None]
    ) -> None:
        """In a snapshot. Column `i` of its open buckets becomes the old `sources[i]`, or is new."""
        old, new = Aggregates(layout_of(before)), Aggregates(layout_of(schema))
        fields = {one.field for one in schema.features}
        for at, stored in enumerate(saved["timelines"]):
            timeline = Timeline.restored(stored, old, tuple)
            for bucket in timeline.open.values():
                bucket.totals, bucket.sketches = new.taken_over(
                    old, sources, bucket.totals, bucket.sketches
                )
                bucket.others = {
                    name: sums
                    for name, sums in bucket.others.items()
                    if not (name in fields or schema.is_unwatched(name))
                }
            saved["timelines"][at] = timeline.snapshot()

    def process(self, batch: Batch) -> Iterable[Batch]:
        if not self._timelines and batch.schema is not self._schema:  # A live source revised it.
            self._use(batch.schema)
        self._closed: list[_Closed] = []
        self._ends: dict[int, list[tuple[int, Key]]] = {}  # drops, by the buckets closed before
        self._zone = batch.zone
        if batch.rows or batch.progress.lag:
            self._heard_at = time.monotonic()
        if not len(batch.events):
            if self._live:
                self._judge_early(quiet=time.monotonic() - self._heard_at)
            for row, key in batch.dropped_keys:
                self._drop(row, key, 0)
            return self._as_batches(batch)
        if self._offset is None:
            self._offset = 0.0 if batch.events.offsets is None else float(batch.events.offsets[0])
        buckets, owners, set_aside = self._open_and_close(batch)
        late = self._add(batch.events, buckets, owners)
        rejects = sorted([*batch.rejects, *set_aside, *late], key=lambda reject: reject.row)
        return self._as_batches(replace(batch, rejects=rejects))

    def flush(self) -> Iterable[Batch]:
        self._closed, self._ends = [], {}
        for timeline in self._active.values():
            self._close_all(timeline, 0)
        return self._as_batches(Extractor(self._schema).nothing()) if self._closed else ()

    # The first time through

    def _open_and_close(self, batch: Batch) -> tuple[list[Bucket | None], Ints, list[Reject]]:
        """The bucket of each run of events (None if it is late), each event's run, and rejects."""
        events = batch.events
        assert events.times is not None and events.key_clock is not None
        assert events.stream_clock is not None
        indices, key_now = map(self._indices, map(self._local, (events.times, events.key_clock)))
        doubted, corrected = events.times > events.key_clock, np.zeros(len(events), np.bool_)
        if events.corrections is not None:
            corrected = ~np.isnan(events.corrections)
        owners, firsts = _runs(doubted | corrected, key_now, indices, events.groups.owners())
        earlier_mark, margins = self._mark(), self._margins(events.key_clock - events.times)
        marks = self._indices(self._local(events.stream_clock)) - margins
        lags = self._indices(events.stream_clock - np.maximum(events.key_clock, events.times))

        steps = [(event, _OPEN, run) for run, event in enumerate(firsts.tolist())]
        ticks = np.flatnonzero(np.diff(marks, prepend=earlier_mark) > 0)
        steps += [(event, _TICK, 0) for event in ticks.tolist()]
        for order, (row, _) in enumerate(batch.dropped_keys):
            steps.append((int(np.searchsorted(events.rows, row)), _DROP, order))
        keys = [None] * len(firsts) if events.keys is None else events.keys[firsts].to_list()
        buckets: list[Bucket | None] = [None] * len(firsts)
        sizes, stream, set_aside = np.bincount(owners).tolist(), events.stream_clock, []
        for event, step, number in sorted(steps):
            if step == _DROP:
                self._clock = float(stream[event - 1]) if event else self._clock
                self._drop(*batch.dropped_keys[number], event)
                continue
            self._clock = float(stream[event])
            if step == _TICK:
                self._tick(int(marks[event]), event)
                continue
            timeline = self._timeline(keys[number], events, event)
            index, now, margin = int(indices[event]), int(key_now[event]), int(margins[event])
            has_moved = timeline.doubted is not None or corrected[event]
            if has_moved:
                set_aside += self._follow_clock(timeline, now, now + margin, events, event)
            if timeline.is_late(now) and now > timeline.last_filled:
                timeline.next = now  # The key was delayed, and its empty buckets came too soon.
            if index not in timeline.open and not timeline.is_late(index):
                totals, sketches = self._aggregates.no_totals, self._aggregates.sketches()
                timeline.open[index] = Bucket(index, totals, sketches, self._present)
                has_moved = True
                if doubted[event]:
                    timeline.doubted = index, events.records.texts([int(events.rows[event])])[0]
                    timeline.open[index].position = events.positions[event]
            buckets[number] = timeline.open.get(index)
            timeline.records += sizes[number]
            if has_moved:
                self._active[timeline.key], timeline.lag = timeline, max(int(lags[event]), 0)
                if index == now:
                    self._close(timeline, now - margin, event)
        self._clock = float(stream[-1])
        return buckets, owners, set_aside

    def _timeline(self, key: Key, events: Events, event: int) -> Timeline:
        if key not in self._timelines:
            own = (
                events.texts[event, name] if name in self._schema.key else None
                for name in self._copied
            )
            self._timelines[key] = Timeline(key, tuple(own))
        return self._timelines[key]

    def _follow_clock(
        self, timeline: Timeline, now: int, reach: float, events: Events, event: int
    ) -> list[Reject]:
        """The key's clock has ruled on a doubted time, or gone back. Gives any record belied."""
        reach, rejects = reach + self._slack, []
        if timeline.doubted:
            (index, text), timeline.doubted = timeline.doubted, None
            if index > reach:
                reason = "its time is far ahead of the records before and after it"
                position = timeline.open.pop(index).position
                rejects.append(Reject(int(events.rows[event]), position, reason, text))
            elif timeline.records == 2:
                self._skip_first_gap(timeline, index, event)
        elif timeline.is_late(now) and now <= timeline.last_filled:
            self._close_all(timeline, event)
            timeline.next, timeline.was_put_back = None, True
        for index in sorted(index for index in timeline.open if index > reach):
            self._note(timeline, [timeline.open.pop(index)], event)
            timeline.was_put_back = True
        return rejects

    def _skip_first_gap(self, timeline: Timeline, second: int, event: int) -> None:
        """If the clock leaps far from a key's very first record, that record's time was wrong."""
        first = timeline.last_filled if timeline.filled else min(timeline.open)
        if second - first > _LONGEST_FIRST_GAP:
            self._note(timeline, timeline.close(first + 1, self._present, self._slack), event)
            timeline.next = None

    def _tick(self, mark: int, event: int) -> None:
        for timeline in list(self._active.values()):
            self._close(timeline, mark - timeline.lag, event)
            if not timeline.is_active:
                del self._active[timeline.key]

    def _drop(self, row: int, key: Key, event: int) -> None:
        self._active.pop(key, None)
        if timeline := self._timelines.pop(key, None):
            self._close_all(timeline, event)
            if timeline.filled > _TOO_FEW_FOR_AN_INCIDENT:
                self._ends.setdefault(len(self._closed), []).append((row, key))

    def _judge_early(self, quiet: float) -> None:
        """The wall clock closes nothing. A bucket that gets more records is judged again."""
        if self._clock is None or quiet < _QUIET:
            return
        mark = self._mark(later=quiet)
        for timeline in self._active.values():
            forerunners = timeline.forerunners()
            for index, bucket in sorted(timeline.open.items()):
                is_doubted = timeline.doubted and timeline.doubted[0] == index
                if index < mark - timeline.lag and bucket.size > bucket.judged and not is_doubted:
                    self._closed.append(
                        _Closed(0, timeline, replace(bucket), forerunners.get(bucket))
                    )
                    bucket.judged = bucket.size

    def _close(self, timeline: Timeline, before: float, event: int) -> None:
        self._note(timeline, timeline.close(before, self._present, self._slack), event)
        self._note(timeline, timeline.missed(before, self._present), event)

    def _close_all(self, timeline: Timeline, event: int) -> None:
        forerunners = timeline.forerunners()
        self._note(
            timeline, timeline.close(math.inf, self._present, self._slack), event, forerunners
        )

    def _note(
        self,
        timeline: Timeline,
        closed: Iterable[Bucket | Empty],
        event: int,
        forerunners: dict[Bucket, Bucket] | None = None,
    ) -> None:
        for bucket in closed:
            forerunner = None
            if isinstance(bucket, Bucket):
                bucket.closed_at, forerunner = event, forerunners and forerunners.get(bucket)
            self._closed.append(
                _Closed(event, timeline, bucket, forerunner or None, timeline.was_put_back)
            )
            timeline.was_put_back = False

    @property
    def _present(self) -> int:
        """The bucket that the stream's clock is in."""
        assert self._clock is not None
        return math.floor(
            min(max(self._local(self._clock) / self._every, -_LAST_INDEX), _LAST_INDEX)
        )

    def _indices(self, times: Floats) -> Ints:
        return np.floor(times / self._every).clip(-_LAST_INDEX, _LAST_INDEX).astype(np.int64)

    def _local(self, times: Any) -> Any:
        if self._every % _DAY:
            return times
        if self._zone is None:
            return times + self._offset
        return times + offsets_in(self._zone, np.atleast_1d(times)).reshape(np.shape(times))

    def _starts(self, indices: Ints) -> Floats:
        starts: Floats = indices.astype(np.float64) * self._every
        if self._every % _DAY:
            return starts
        return instants_of(self._zone, starts)[0] if self._zone else starts - (self._offset or 0)

    def _margins(self, lateness: Floats) -> Ints:
        """For each event, the whole buckets that stay open behind the present one."""
        usual = np.where(lateness <= MOST_DISORDER, lateness, 0.0)
        known = max(self._disorder, self._schema.disorder)
        disorder = np.maximum(np.maximum.accumulate(usual), known)
        self._disorder = float(disorder[-1])
        return np.maximum(np.ceil(disorder / self._every), 1).astype(np.int64)

    def _mark(self, later: float = 0.0) -> float:
        """Buckets before this index are due to close."""
        if self._clock is None:
            return math.inf
        margin = max(math.ceil(max(self._disorder, self._schema.disorder) / self._every), 1)
        return float(self._indices(np.array(self._local(self._clock + later))) - margin)

    # The second time through

    def _add(self, events: Events, of_runs: list[Bucket | None], runs: Ints) -> list[Reject]:
        """Add each event to its bucket. Returns those that came after it had closed."""
        buckets = list(dict.fromkeys(filter(None, of_runs)))
        place_of = {bucket: place for place, bucket in enumerate(buckets)}
        owners = np.array([place_of[bucket] if bucket else -1 for bucket in of_runs])[runs]
        ends = [len(events) if one.closed_at is None else one.closed_at for one in buckets]
        in_time = np.arange(len(events)) <= np.array([*ends, -1])[owners]
        chosen = np.flatnonzero(in_time)
        owners, last = owners[chosen], np.full(len(buckets), -1)
        last[owners] = chosen

        if buckets:
            totals = np.array([bucket.totals for bucket in buckets])
            sketches = [bucket.sketches for bucket in buckets]
            self._aggregates.add(totals, sketches, owners, events.readings[chosen])
            if events.others:
                add_others([bucket.others for bucket in buckets], owners, events.others[chosen])
            sizes, positions = np.bincount(owners).tolist(), events.positions[last].to_list()
            texts = [events.texts.get_column(name)[last].to_list() for name in self._copied]
            for place, bucket in enumerate(buckets):
                bucket.totals, bucket.position = totals[place].copy(), positions[place]
                bucket.size += sizes[place]
                bucket.texts = tuple(column[place] for column in texts)
        reasons = dict.fromkeys(events.rows[~in_time].tolist(), "it is late: its bucket had closed")
        return [reject._replace(late=True) for reject in rejects_of(events.records, reasons)]

    def _as_batches(self, batch: Batch) -> Iterator[Batch]:
        """The closed buckets in place of the batch's events.

        A key that may have an incident is dropped in a piece of its own, after its last bucket.
        Which bucket would follow in the same batch depends on where that ends.
        """
        closed, records, start, count = self._closed, batch.events, 0, 0
        ending = {drop for drops in self._ends.values() for drop in drops}
        batch = replace(
            batch, dropped_keys=[one for one in batch.dropped_keys if one not in ending]
        )
        for stop in range(len(closed) + 1):
            ends = self._ends.get(stop, [])
            if ends or (count >= _MOST_AT_ONCE and stop < len(closed)):
                row = ends[0][0] if ends else _row_of(closed[stop], records)
                events = self._as_events(records, closed[start:stop])
                piece, batch = replace(batch, events=events).split(len(events), row)
                yield piece
                for end in ends:
                    yield Batch(
                        batch.schema, batch.events, progress=piece.progress, dropped_keys=[end]
                    )
                start, count = stop, 0
            count += closed[stop].length if stop < len(closed) else 0
        yield replace(batch, events=self._as_events(records, closed[start:]))

    def _as_events(self, records: Events, closed: list[_Closed]) -> Events:
        lengths = [one.length for one in closed]
        if not any(lengths):
            return records.take(slice(0)) if len(records) else records
        places = np.arange(len(closed)).repeat(lengths)
        within = np.arange(len(places)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        filled = {at: one.bucket for at, one in enumerate(closed) if isinstance(one.bucket, Bucket)}
        values = np.tile(self._aggregates.of_empty_bucket, (len(closed), 1))
        sizes = np.zeros(len(closed), np.int64)
        if filled:
            values[list(filled)] = self._results(list(filled.values()))
            sizes[list(filled)] = [bucket.size - bucket.judged for bucket in filled.values()]
        readings = values.copy()
        for place, bucket in filled.items():
            if (whole := closed[place].forerunner) and whole.size > bucket.size:
                earlier, lacking = self._results([whole])[0], 1 - bucket.size / whole.size
                readings[place] = self._aggregates.completed(values[place], earlier, lacking)

        if len(records):
            assert records.stream_clock is not None
            at = np.minimum([one.event for one in closed], len(records) - 1)
            rows, clock = records.rows[at], records.stream_clock[at]
            positions = records.positions[at].to_list()
        else:  # No record closed them, so an empty one takes the position of the bucket after it.
            rows, clock = np.zeros(len(closed), np.int64), np.full(len(closed), self._clock)
            positions = [
                filled[at if at in filled else at + 1].position for at in range(len(closed))
            ]
        texts = [one.timeline.texts for one in closed]
        for place, bucket in filled.items():
            positions[place], texts[place] = bucket.position, bucket.texts
        starts = self._starts(np.array([one.first for one in closed])[places] + within)
        trusted = np.minimum(starts, clock[places])  # No bucket is judged in the future.
        is_put_back = np.array([one.follows_put_back for one in closed])[places] & (within == 0)
        keys = pl.Series([one.timeline.key for one in closed], dtype=pl.String)
        copied = {
            name: pl.Series([own[column] for own in texts], dtype=pl.String)[places]
            for column, name in enumerate(self._copied)
        }
        others = other_means(
            [filled[at].others if at in filled else {} for at in range(len(closed))]
        )
        return Events(
            records=records.records,
            rows=rows[places],
            positions=pl.Series("position", positions)[places],
            readings=readings[places].clip(-LARGEST_VALUE, LARGEST_VALUE),
            others=others and others[places],
            texts=pl.DataFrame(copied),
            keys=keys[places] if self._schema.key else None,
            times=starts,
            offsets=None
            if records.offsets is None or not len(records)
            else records.offsets[at][places],
            trusted_times=trusted,
            corrections=np.where(is_put_back, trusted, np.nan) if is_put_back.any() else None,
            key_clock=trusted,
            stream_clock=clock[places],
            bucket_sizes=sizes[places],
            bucket_values=values[places].clip(-LARGEST_VALUE, LARGEST_VALUE),
        )

    def _results(self, buckets: list[Bucket]) -> Matrix:
        totals = np.array([bucket.totals for bucket in buckets])
        return self._aggregates.results(totals, [bucket.sketches for bucket in buckets])


def _row_of(closed: _Closed, records: Events) -> int:
    return int(records.rows[min(closed.event, len(records) - 1)]) if len(records) else 0


def _runs(apart: Flags, *columns: Ints) -> tuple[Ints, Ints]:
    """Events that agree in these columns make a run, which one that stands `apart` interrupts.

    Returns each event's run, and each run's first event.
    """
    columns = (*columns, 2 * np.cumsum(apart) - apart)
    order = np.lexsort(columns)
    starts = np.ones(len(order), np.bool_)
    starts[1:] = np.logical_or.reduce([np.diff(column[order]) != 0 for column in columns])
    runs = np.empty(len(order), np.int64)
    runs[order] = np.cumsum(starts) - 1
    return runs, order[starts]
