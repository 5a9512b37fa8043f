"""The latest flagged events of each key, with their reasons and records.

A fast stream flags thousands of events a second, and few of them are ever seen. So a record is
read only if its flag outlives its batch, and a reason is worded only when it is shown or stored.
"""

import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.alerts.sentences import about_flag
from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.models.results import Explanation
from stream_cluster.pipeline import Batch, Line
from stream_cluster.pipeline.columns import Layout, layout_of
from stream_cluster.pipeline.lines import blame, whole_records
from stream_cluster.schema import Key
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

    __slots__ = ("__weakref__", "_line", "anomaly")
    anomaly: tuple[Anomaly, Layout]  # set by `FlagLog.settle`

    def __init__(self, line: Line | None = None) -> None:
        self._line = line

    @property
    def line(self) -> Line:
        if self._line is None:
            self._line = Anomaly.line(*self.anomaly)
            del self.anomaly
        return self._line


class _Held(NamedTuple):
    batch: Batch
    before: int  # the stream's events before it
    flags: list[weakref.ref[Flag]]
    size: int


class FlagLog:
    """Call `settle` before reading a flag's line."""

    def __init__(self, latest: Iterable[Line] = (), by_key: Iterable[Line] = ()) -> None:
        self.latest = deque(map(Flag, latest), ANOMALIES)
        self.by_key: OrderedDict[Key, deque[Flag]] = OrderedDict()  # the last flagged comes last
        self._allowance = ANOMALIES
        self._held: deque[_Held] = deque()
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

    def add(self, batch: Batch, keys: Sequence[Key], before: int) -> list[Flag]:
        """A flag for each of the batch's anomalies, which have these `keys`."""
        flags = [Flag() for _ in keys]
        self.latest.extend(flags)
        if batch.events.keys is not None:
            for key, flag in zip(keys, flags, strict=True):
                self._file(key, flag)
        size = len(batch.events.records) * batch.events.readings.shape[1]
        self._held.append(_Held(batch, before, list(map(weakref.ref, flags)), size))
        while len(self._held) > _MOST_BATCHES_HELD or (
            len(self._held) > 1 and sum(held.size for held in self._held) > _MOST_VALUES_HELD
        ):
            _let_go(self._held.popleft())
        return flags

    def settle(self) -> None:
        while self._held:
            _let_go(self._held.popleft())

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


def anomalies_at(batch: Batch, ranks: Ints | slice) -> tuple[Ints, list[Anomaly]]:
    """Some of a batch's flagged events, counted from its first, and their indices."""
    events, verdicts, schema = batch.events, batch.verdicts, batch.schema
    rows = np.flatnonzero(verdicts.anomalies)[ranks]
    reasons = [verdicts.explanations[rank] for rank in np.arange(len(verdicts.explanations))[ranks]]
    nothing: list[Any] = [None] * len(rows)
    has_text = schema.keep or any(feature.kind != "number" for feature in schema.features)
    times = events.times if events.trusted_times is None else events.trusted_times
    columns: list[Iterable[Any]] = [
        events.positions[rows].to_list(),
        nothing if times is None else times[rows].tolist(),
        nothing if events.keys is None else events.keys[rows].to_list(),
        verdicts.scores[rows].tolist(),
        verdicts.thresholds[rows].tolist(),
        reasons,
        events.readings[rows],
        events.texts[rows].to_dicts() if has_text and events.texts.width else [{}] * len(rows),
    ]
    return rows, list(map(Anomaly, *columns))


def record_text(record: Line | None) -> str | None:
    """As JSON text, since a browser would round a long number that it parsed."""
    if record is None:
        return None
    text = to_json(record).decode()
    if len(text) <= _LONGEST_RECORD:
        return text
    return f"{text[:_LONGEST_RECORD]}… (cut at {_LONGEST_RECORD:,} of {len(text):,} characters)"


def released_line(stored: list[Any], layout: Layout) -> Line:
    """From an anomaly as release 0.2.0 stored it."""
    position, time, key, score, threshold, cluster, readings, expected, gaps, kept = stored
    why = Explanation(cluster, expected, gaps)
    texts = dict(zip(layout.schema.keep, kept, strict=False))
    return Anomaly(position, time, key, score, threshold, why, readings, texts).line(layout)


def _let_go(held: _Held) -> None:
    """Copy out of a batch what its surviving flags need."""
    batch, before, references, _ = held
    alive = {rank: flag for rank, find in enumerate(references) if (flag := find())}
    if not alive:
        return
    rows, anomalies = anomalies_at(batch, np.array(list(alive)))
    records, layout = whole_records(batch.schema, batch.events, rows), layout_of(batch.schema)
    parts = zip(alive.values(), rows.tolist(), anomalies, records, strict=True)
    for flag, row, anomaly, record in parts:
        flag.anomaly = anomaly._replace(events=before + row + 1, record=record_text(record)), layout
