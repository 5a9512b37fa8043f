"""Consecutive records on their way through the stages."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.models.results import Change, Verdicts
from stream_cluster.pipeline import lines
from stream_cluster.schema import Events, Key, Reject, Schema
from stream_cluster.sources import Progress

_NONE = np.empty(0, np.int64)
NO_VERDICTS = Verdicts(_NONE, _NONE, np.empty(0), np.empty(0, np.bool_), np.empty(0), (), ())


class LinePatterns(NamedTuple):
    """What `watch` made of the main text field. An event without that text has -1 in each array."""

    field: str
    labels: Ints
    changes: list[Change]  # Their `event` is an index in the batch.
    spells: Ints  # whether its key's latest flood or stop is over, lasts, or has become normal


@dataclass
class Batch:
    """Each record is an event, a reject, filtered, or in a bucket. Stages fill in the rest."""

    schema: Schema
    events: Events
    rejects: list[Reject] = field(default_factory=list)  # in order of row
    filtered: int = 0
    rows: range = range(0)  # the stretch of `events.records` that this piece stands for
    progress: Progress = field(default_factory=Progress)
    # Keys to forget after these events, each with the row by which it had been silent too long.
    dropped_keys: list[tuple[int, Key]] = field(default_factory=list)
    keys_over_limit: int = 0  # those among them that `--max-keys` dropped
    is_caught_up: bool = False  # A live source had little or nothing more waiting.
    zone: str | None = None  # as `--timezone` names it
    report_due: bool = False  # after these events
    verdicts: Verdicts = field(default_factory=lambda: NO_VERDICTS)
    has_clusters: bool = True  # If the model has none, lines leave out its labels.
    causes: Sequence[int] = ()  # for each change of a cluster, the index of its event
    patterns: LinePatterns | None = None
    late: int = 0  # events that came too late for a window
    incidents: list[lines.Line] = field(default_factory=list)  # even if it has no event

    def split(self, events: int, row: int, *, dropped_by: int | None = None) -> tuple[Self, Self]:
        """Before the models: the first `events` with the rejects before `row`, and the rest."""
        head, tail = self.events.take(slice(events)), self.events.take(slice(events, None))
        rejects = bisect_left(self.rejects, row, key=lambda reject: reject.row)
        last_row = row - 1 if dropped_by is None else dropped_by
        dropped = [drop for drop in self.dropped_keys if drop[0] <= last_row]
        if dropped and tail.bucket_sizes is not None:  # A key's last buckets come before its end.
            coming = set(tail.groups.keys)
            dropped = [drop for drop in dropped if drop[1] not in coming]
        row = min(max(row, self.rows.start), self.rows.stop)
        lag = self.progress.lag
        first = replace(
            self,
            events=head,
            rejects=self.rejects[:rejects],
            rows=range(self.rows.start, row),
            progress=self.progress._replace(lag=lag if lag is None else lag + self.rows.stop - row),
            dropped_keys=dropped,
        )
        gone = set(dropped)
        rest = replace(
            self,
            events=tail,
            rejects=self.rejects[rejects:],
            filtered=0,
            keys_over_limit=0,
            rows=range(row, self.rows.stop),
            dropped_keys=[drop for drop in self.dropped_keys if drop not in gone],
        )
        return first, rest

    def reject(self, reasons: dict[int, str]) -> None:
        """Set aside the events at these indices."""
        self.events, rejects = self.events.without(reasons)
        if rejects:
            self.rejects = sorted([*self.rejects, *rejects], key=lambda reject: reject.row)

    @cached_property
    def anomaly_lines(self) -> list[lines.Line]:
        """Each flagged event's verdict, with the reason and the whole record."""
        return self.latest_anomaly_lines(None)

    def latest_anomaly_lines(self, count: int | None) -> list[lines.Line]:
        return lines.anomaly_lines(
            self.schema, self.events, self.verdicts, count, labelled=self.has_clusters
        )

    @cached_property
    def change_lines(self) -> list[lines.Line]:
        return lines.change_lines(self.schema, self.events, self.verdicts.changes, self.causes)
