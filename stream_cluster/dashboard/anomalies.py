"""The latest flagged events of each key, with their reasons and records.

A fast stream flags thousands of events a second, and few of them are ever seen. So a record is
read only if its flag outlives its batch, and a reason is worded only when it is shown or stored.
"""

import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from stream_cluster.alerts.sentences import about_flag
from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.models.results import Explanation
from stream_cluster.pipeline import Batch, Line
from stream_cluster.pipeline.columns import Layout, layout_of
from stream_cluster.pipeline.lines import blame, whole_records
from stream_cluster.schema import Events, Key
from stream_cluster.sinks import to_json
from stream_cluster.snapshot import State

ANOMALIES = 50  # of one key, and again of all together

_MOST_KEYS = 1000
_MOST_FLAGS = 3000  # shared evenly between the keys
_LONGEST_RECORD = 8000  # characters
_MOST_BATCHES_HELD = 100
_MOST_VALUES_HELD = 800_000


class Anomaly(NamedTuple):
    position: int | str
    time: float | None
    key: Key
    score: float
    threshold: float
    why: Explanation
    readings: Floats
    texts: dict[str, Any]  # its text features and the fields of `--keep`
    events: int | None = None  # its place in the stream
    record: str | None = None

    def line(self, layout: Layout) -> Line:
        schema = layout.schema
        features = blame(schema, self.readings, self.texts, self.why)
        line = self._asdict()
        del line["why"], line["readings"], line["texts"]
        return line | {
            "nearest_cluster": int(self.why.cluster),
            "features": features,
            "text": about_flag(features, self.why.finding, timed=bool(schema.time)),
            "kept": [(name, self.texts.get(name)) for name in schema.keep],
        }


class Flag:
    """A flagged event: first a place in a batch, then an `Anomaly`, and at last its line."""

    __slots__ = ("__weakref__", "_line", "copied")
    copied: tuple[Anomaly, Layout]  # set by `FlagLog.settle`

    def __init__(self, line: Line | None = None) -> None:
        self._line = line

    @property
    def line(self) -> Line:
        if self._line is None:
            self._line = Anomaly.line(*self.copied)
            del self.copied
        return self._line


class BatchFlags:
    """The flagged events of a batch. Each gets its `Flag` when that is first asked for."""

    def __init__(self, batch: Batch, before: int) -> None:
        self.batch = batch
        self.before = before  # the stream's events before it
        self.rows = batch.verdicts.anomalies.nonzero()[0]
        keys, count = batch.events.keys, len(self.rows)
        self.keys: list[Key] = [None] * count if keys is None else keys[self.rows].to_list()
        self._given: dict[int, weakref.ref[Flag]] = {}

    def at(self, rank: int) -> Flag:
        if not (rank in self._given and (flag := self._given[rank]())):
            flag = Flag()
            self._given[rank] = weakref.ref(flag)
        return flag

    def anomalies(self, ranks: Sequence[int]) -> list[Anomaly]:
        events, verdicts, schema = self.batch.events, self.batch.verdicts, self.batch.schema
        rows = self.rows[list(ranks)]
        has_text = schema.keep or any(feature.kind != "number" for feature in schema.features)
        columns: list[Iterable[Any]] = [
            map(events.positions.item, rows.tolist()),
            times_at(events, rows),
            [self.keys[rank] for rank in ranks],
            verdicts.scores[rows].tolist(),
            verdicts.thresholds[rows].tolist(),
            [verdicts.explanations[rank] for rank in ranks],
            events.readings[rows],
            events.texts[rows].to_dicts() if has_text and events.texts.width else [{}] * len(rows),
        ]
        return list(map(Anomaly, *columns))

    def copy_out(self) -> None:
        """Give the flags that someone still holds all that they need of the batch."""
        batch, alive = self.batch, {rank: f for rank, find in self._given.items() if (f := find())}
        if not alive:
            return
        ranks = list(alive)
        rows = self.rows[ranks]
        anomalies = self.anomalies(ranks)
        records, layout = whole_records(batch.schema, batch.events, rows), layout_of(batch.schema)
        parts = zip(alive.values(), rows.tolist(), anomalies, records, strict=True)
        for flag, row, anomaly, record in parts:
            text = record_text(record)  # which is cut, where the record may be of any size
            flag.copied = anomaly._replace(events=self.before + row + 1, record=text), layout


class FlagLog:
    """Call `settle` before reading a flag's line."""

    def __init__(self, latest: Iterable[Line] = (), by_key: Iterable[Line] = ()) -> None:
        self.latest = deque(map(Flag, latest), ANOMALIES)
        self.by_key: OrderedDict[Key, deque[Flag]] = OrderedDict()  # the last flagged comes last
        self._allowance = ANOMALIES
        self._held: deque[BatchFlags] = deque()
        self._values_held = self._flags_held = 0
        for line in by_key:
            self._file(line["key"], Flag(line))

    @classmethod
    def restored(cls, saved: State) -> Self:
        return cls(saved["latest"], saved["by_key"])

    def snapshot(self) -> State:
        self.settle()
        return {
            "latest": [flag.line for flag in self.latest],
            "by_key": [flag.line for flags in self.by_key.values() for flag in flags],
        }

    def of(self, key: Key) -> list[Line]:
        """Oldest first. With None, those of the whole stream."""
        self.settle()
        return [flag.line for flag in (self.latest if key is None else self.by_key.get(key, ()))]

    def add(self, flags: BatchFlags) -> None:
        if flags.batch.events.keys is not None:
            for rank, key in enumerate(flags.keys):
                self._file(key, flags.at(rank))
        self._held.append(flags)
        self._values_held += _values(flags.batch)
        self._flags_held += len(flags.rows)
        while len(self._held) > _MOST_BATCHES_HELD or (
            len(self._held) > 1 and self._values_held > _MOST_VALUES_HELD
        ):
            self._let_go()

    def settle(self) -> None:
        while self._held:
            self._let_go()

    def _let_go(self) -> None:
        flags = self._held.popleft()
        self._values_held -= _values(flags.batch)
        self._flags_held -= len(flags.rows)
        if (room := ANOMALIES - self._flags_held) > 0:
            self.latest.extend(map(flags.at, range(len(flags.rows))[-room:]))
        flags.copy_out()

    def _file(self, key: Key, flag: Flag) -> None:
        if key not in self.by_key:
            if len(self.by_key) == _MOST_KEYS:
                self.by_key.popitem(last=False)
            self.by_key[key] = deque(maxlen=self._allowance)
            if (share := _MOST_FLAGS // len(self.by_key)) < self._allowance:
                self._allowance = share
                self.by_key = OrderedDict((k, deque(own, share)) for k, own in self.by_key.items())
        self.by_key[key].append(flag)
        self.by_key.move_to_end(key)


def anomalies_at(batch: Batch, ranks: slice) -> tuple[Ints, list[Anomaly]]:
    """Some of a batch's flagged events, counted from its first, and their indices."""
    flags = BatchFlags(batch, 0)
    return flags.rows[ranks], flags.anomalies(range(len(flags.rows))[ranks])


def times_at(events: Events, rows: Ints) -> list[Any]:
    times = events.times if events.trusted_times is None else events.trusted_times
    return [None] * len(rows) if times is None else times[rows].tolist()


def record_text(record: Line | None) -> str | None:
    """As JSON text, since a browser would round a long number that it parsed."""
    if record is None:
        return None
    text = to_json(record).decode()
    if len(text) <= _LONGEST_RECORD:
        return text
    return f"{text[:_LONGEST_RECORD]}… (cut at {_LONGEST_RECORD:,} of {len(text):,} characters)"


def released_flags(history: State, layout: Layout) -> State:
    """Release 0.2.0 kept the anomalies of each traced key, and with keys the latest of all."""
    traces = dict(history.get("traces", ()))
    latest = traces[None]["anomalies"] if None in traces else history.get("anomalies", [])
    by_key = [one for key in traces if key is not None for one in traces[key]["anomalies"]]
    lines = {
        name: [_released_line(one, layout) for one in stored]
        for name, stored in (("latest", latest), ("by_key", by_key))
    }
    lines["by_key"] += [line for line in lines["latest"] if line["key"] not in traces]
    return lines


def _released_line(stored: list[Any], layout: Layout) -> Line:
    position, time, key, score, threshold, cluster, readings, expected, gaps, kept = stored
    why = Explanation(cluster, expected, gaps)
    texts = dict(zip(layout.schema.keep, kept, strict=False))
    return Anomaly(position, time, key, score, threshold, why, readings, texts).line(layout)


def _values(batch: Batch) -> int:
    return len(batch.events.records) * int(batch.events.readings.shape[1])
