"""`--every`: records become one event for each key and stretch of event time.

A bucket closes once its key's clock, or the stream's, is past it by a margin: one more bucket, or
as far as records have been seen to be out of order. A batch is gone through twice. The first time
decides, event by event, where each bucket opens and closes. The second adds up the records.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.features.aggregates import Aggregates
from stream_cluster.features.extraction import Extractor
from stream_cluster.features.timeline import Bucket, Empty, Timeline
from stream_cluster.models.metrics import LARGEST_VALUE
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.pipeline.columns import layout_of
from stream_cluster.schema import Events, Key, Reject, Schema
from stream_cluster.schema.events import rejects_of
from stream_cluster.schema.inference import MOST_DISORDER
from stream_cluster.snapshot import State

_MOST_AT_ONCE = 100_000  # buckets in one piece, since a gap may give many for one record
_LAST_INDEX = 2.0**53

_DROP, _OPEN, _TICK = range(3)  # in the order in which they happen at one event


class _Closed(NamedTuple):
    event: int  # at which it closed
    timeline: Timeline
    bucket: Bucket | Empty


class Buckets(Stage):
    """If `live`, the wall clock closes the buckets of a stream that has gone quiet."""

    name = "buckets"

    def __init__(self, schema: Schema, *, live: bool) -> None:
        self._live = live
        self._heard_at = time.monotonic()
        self._longest_lull = 0.0  # seconds of quiet after which records came for closed buckets
        self._use(schema)

    def _use(self, schema: Schema) -> None:
        assert schema.every is not None
        self._schema, self._every = schema, schema.every
        self._aggregates = Aggregates(layout_of(schema))
        self._copied = list(dict.fromkeys([*schema.key, *schema.keep]))

    def restore(self, saved: State | None) -> None:
        self._timelines: dict[Key, Timeline] = {}
        self._clock: float | None = saved["clock"] if saved else None
        self._disorder: float = saved["disorder"] if saved else 0.0

        def renamed(texts: list[str | None]) -> tuple[str | None, ...]:
            """`--keep` may have changed since."""
            by_name = dict(zip(saved["copied"] if saved else (), texts, strict=True))
            return tuple(map(by_name.get, self._copied))

        for key, texts, buckets, *rest, doubted in saved["timelines"] if saved else ():
            timeline = self._timelines[key] = Timeline(key, renamed(texts), {}, *rest)
            timeline.doubted = doubted and tuple(doubted)
            for index, totals, sketches, size, position, own in buckets:
                restored = self._aggregates.sketches(sketches)
                timeline.open[index] = Bucket(index, totals, restored, size, position, renamed(own))
        self._active = {key: self._timelines[key] for key in (saved["active"] if saved else ())}

    def snapshot(self) -> State:
        def stored(bucket: Bucket) -> list[object]:
            sketches = [sketch.snapshot() for sketch in bucket.sketches]
            return [
                bucket.index,
                bucket.totals,
                sketches,
                bucket.size,
                bucket.position,
                bucket.texts,
            ]

        timelines = [
            [
                *(one.key, one.texts, list(map(stored, one.open.values()))),
                *(one.next, one.last_filled, one.filled, one.lag, one.now, one.doubted),
            ]
            for one in self._timelines.values()
        ]
        times = {"clock": self._clock, "disorder": self._disorder}
        return {
            "timelines": timelines,
            "active": list(self._active),
            "copied": self._copied,
            **times,
        }

    def process(self, batch: Batch) -> Iterable[Batch]:
        if not self._timelines and batch.schema is not self._schema:  # A live source revised it.
            self._use(batch.schema)
        self._closed: list[_Closed] = []
        if not len(batch.events):
            for _, key in batch.dropped_keys:
                self._drop(key, 0)
            if self._live and not batch.rows and not batch.progress.lag:
                self._close_on_wall()
            return self._as_batches(batch)
        lull, self._heard_at = time.monotonic() - self._heard_at, time.monotonic()
        buckets, owners, set_aside = self._open_and_close(batch)
        late = self._add(batch.events, buckets, owners)
        if late:
            self._longest_lull = max(self._longest_lull, lull)
        rejects = sorted([*batch.rejects, *set_aside, *late], key=lambda reject: reject.row)
        return self._as_batches(replace(batch, rejects=rejects))

    def flush(self) -> Iterable[Batch]:
        self._closed = []
        for timeline in self._active.values():
            self._close(timeline, math.inf, 0, expecting=False)
        return self._as_batches(Extractor(self._schema).nothing()) if self._closed else ()

    # The first time through

    def _open_and_close(self, batch: Batch) -> tuple[list[Bucket | None], Ints, list[Reject]]:
        """The bucket of each run of events (None if it is late), each event's run, and rejects."""
        events = batch.events
        assert events.times is not None and events.key_clock is not None
        assert events.stream_clock is not None and events.trusted_times is not None
        indices, doubted = self._indices(events.times), events.times > events.trusted_times
        present = self._indices(np.maximum(events.key_clock, events.stream_clock))
        owners, firsts = _runs(doubted, present, indices, events.groups.owners())
        earlier_mark = self._mark()
        margins = self._margins(events.key_clock - events.times)
        key_now, marks = (
            self._indices(events.key_clock),
            self._indices(events.stream_clock) - margins,
        )
        lags = self._indices(events.stream_clock - np.maximum(events.key_clock, events.times))
        self._clock = float(events.stream_clock[-1])

        steps = [(event, _OPEN, run) for run, event in enumerate(firsts.tolist())]
        ticks = np.flatnonzero(np.diff(marks, prepend=earlier_mark) > 0)
        steps += [(event, _TICK, 0) for event in ticks.tolist()]
        for order, (row, _) in enumerate(batch.dropped_keys):
            steps.append((int(np.searchsorted(events.rows, row)), _DROP, order))
        keys = [None] * len(firsts) if events.keys is None else events.keys[firsts].to_list()
        buckets: list[Bucket | None] = [None] * len(firsts)
        set_aside = []
        for event, step, number in sorted(steps):
            if step == _DROP:
                self._drop(batch.dropped_keys[number][1], event)
            elif step == _TICK:
                self._tick(int(marks[event]), event)
            else:
                timeline = self._timeline(keys[number], events, event)
                index, now, margin = int(indices[event]), int(key_now[event]), int(margins[event])
                had_doubt = timeline.doubted is not None
                if had_doubt and (wild := self._resolve_doubt(timeline, now + margin)):
                    set_aside.append((event, *wild))
                if timeline.has_closed_after(int(present[event])):  # The clock was put back.
                    timeline.now = now
                    self._close(timeline, math.inf, event, expecting=False)
                    timeline.next = None
                is_new = index not in timeline.open and not timeline.is_late(index)
                if is_new:
                    totals, sketches = self._aggregates.no_totals, self._aggregates.sketches()
                    timeline.open[index] = Bucket(index, totals, sketches)
                    if doubted[event]:
                        timeline.doubted = index, events.records.texts([int(events.rows[event])])[0]
                        timeline.open[index].position = events.positions[event]
                buckets[number] = timeline.open.get(index)
                if is_new or had_doubt:
                    self._active[timeline.key] = timeline
                    timeline.lag, timeline.now = max(int(lags[event]), 0), now
                    if events.times[event] == events.trusted_times[event]:
                        self._close(timeline, now - margin, event, expecting=True)
        reason = "its time is far ahead of the records before and after it"
        rejects = [
            Reject(int(events.rows[event]), at, reason, text) for event, at, text in set_aside
        ]
        return buckets, owners, rejects

    def _timeline(self, key: Key, events: Events, event: int) -> Timeline:
        if key not in self._timelines:
            own = (
                events.texts[event, name] if name in self._schema.key else None
                for name in self._copied
            )
            self._timelines[key] = Timeline(key, tuple(own))
        return self._timelines[key]

    def _resolve_doubt(self, timeline: Timeline, reach: int) -> tuple[int | str, str] | None:
        """The key's next record has come. Gives the position and text of one that it belies."""
        assert timeline.doubted is not None
        (index, text), timeline.doubted = timeline.doubted, None
        if index <= reach + MOST_DISORDER / self._every:
            return None
        return timeline.open.pop(index).position, text

    def _tick(self, mark: int, event: int) -> None:
        for timeline in list(self._active.values()):
            self._close(timeline, mark - timeline.lag, event, expecting=True)
            if not timeline.is_active:
                del self._active[timeline.key]

    def _drop(self, key: Key, event: int) -> None:
        self._active.pop(key, None)
        if timeline := self._timelines.pop(key, None):
            self._close(timeline, math.inf, event, expecting=False)

    def _close_on_wall(self) -> None:
        """Event time is taken to have gone on since the last record. No empty bucket is made up."""
        quiet = time.monotonic() - self._heard_at
        if self._clock is not None and quiet > 2 * self._longest_lull:
            mark = self._mark(later=quiet)
            for timeline in self._active.values():
                self._close(timeline, mark - timeline.lag, 0, expecting=False)

    def _close(self, timeline: Timeline, before: float, event: int, *, expecting: bool) -> None:
        for bucket in timeline.close(before, expecting=expecting):
            self._closed.append(_Closed(event, timeline, bucket))
            if isinstance(bucket, Bucket):
                bucket.closed_at = event

    def _indices(self, times: Floats) -> Ints:
        return np.floor(times / self._every).clip(-_LAST_INDEX, _LAST_INDEX).astype(np.int64)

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
        return float(self._indices(np.array(self._clock + later)) - margin)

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
            sizes, positions = np.bincount(owners).tolist(), events.positions[last].to_list()
            texts = [events.texts.get_column(name)[last].to_list() for name in self._copied]
            for place, bucket in enumerate(buckets):
                bucket.totals, bucket.position = totals[place].copy(), positions[place]
                bucket.size += sizes[place]
                bucket.texts = tuple(column[place] for column in texts)
        reasons = dict.fromkeys(events.rows[~in_time].tolist(), "it is late: its bucket had closed")
        return [reject._replace(late=True) for reject in rejects_of(events.records, reasons)]

    def _as_batches(self, batch: Batch) -> Iterator[Batch]:
        """The closed buckets in place of the batch's events."""
        closed, start, count, events = self._closed, 0, 0, batch.events
        for stop, one in enumerate(closed, 1):
            count += one.bucket.length if isinstance(one.bucket, Empty) else 1
            if count >= _MOST_AT_ONCE and stop < len(closed):
                following = replace(batch, events=self._as_events(events, closed[start : stop + 1]))
                piece, batch = following.split(count, int(following.events.rows[count]))
                yield piece
                start, count = stop, 0
        yield replace(batch, events=self._as_events(events, closed[start:]))

    def _as_events(self, records: Events, closed: list[_Closed]) -> Events:
        if not closed:
            return records.take(slice(0)) if len(records) else records
        lengths = [one.bucket.length if isinstance(one.bucket, Empty) else 1 for one in closed]
        places = np.arange(len(closed)).repeat(lengths)
        within = np.arange(len(places)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        filled = {at: one.bucket for at, one in enumerate(closed) if isinstance(one.bucket, Bucket)}
        readings = np.tile(self._aggregates.of_empty_bucket, (len(closed), 1))
        sizes = np.zeros(len(closed), np.int64)
        if filled:
            totals = np.array([bucket.totals for bucket in filled.values()])
            sketches = [bucket.sketches for bucket in filled.values()]
            readings[list(filled)] = self._aggregates.results(totals, sketches)
            sizes[list(filled)] = [bucket.size for bucket in filled.values()]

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
        firsts = [
            one.bucket.first if isinstance(one.bucket, Empty) else one.bucket.index
            for one in closed
        ]
        starts = (np.array(firsts)[places] + within) * self._every
        trusted = np.minimum(
            starts, clock[places]
        )  # A wild record's bucket is judged in the present.
        keys = pl.Series([one.timeline.key for one in closed], dtype=pl.String)
        copied = {
            name: pl.Series([own[column] for own in texts], dtype=pl.String)[places]
            for column, name in enumerate(self._copied)
        }
        return Events(
            records=records.records,
            rows=rows[places],
            positions=pl.Series("position", positions)[places],
            readings=readings[places].clip(-LARGEST_VALUE, LARGEST_VALUE),
            texts=pl.DataFrame(copied),
            keys=keys[places] if self._schema.key else None,
            times=starts,
            trusted_times=trusted,
            key_clock=trusted,
            stream_clock=clock[places],
            bucket_sizes=sizes[places],
        )


def _runs(doubted: np.ndarray, *columns: Ints) -> tuple[Ints, Ints]:
    """Events that agree in these columns make a run, which one with a doubtful time interrupts.

    Returns each event's run, and each run's first event.
    """
    columns = (*columns, 2 * np.cumsum(doubted) - doubted)
    order = np.lexsort(columns)
    starts = np.ones(len(order), np.bool_)
    starts[1:] = np.logical_or.reduce([np.diff(column[order]) != 0 for column in columns])
    runs = np.empty(len(order), np.int64)
    runs[order] = np.cumsum(starts) - 1
    return runs, order[starts]
