"""Reports as a run gives them, with the run's own counts."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
import orjson

from stream_cluster.models.results import LinePattern, Report
from stream_cluster.pipeline.lines import Line
from stream_cluster.schema import Key, Schema
from stream_cluster.schema.times import iso_time

_COUNTS = ("events", "anomalies", "rejected", "late")  # all that a model without clusters has
_OF_A_PATTERN = ("id", "field", "description", "level", "size", "first_seen", "last_seen")


@dataclass
class Tally:
    """What became of the records read, over all the runs of one state."""

    records: int = 0
    events: int = 0
    anomalies: int = 0
    rejected: int = 0
    filtered: int = 0
    late: int = 0
    dropped_keys: int = 0  # at `--max-keys`
    time: float | None = None  # the stream's clock

    def add(self, other: "Tally") -> None:
        for count in fields(self)[:-1]:
            setattr(self, count.name, getattr(self, count.name) + getattr(other, count.name))
        self.time = latest(self.time, other.time)


@dataclass(frozen=True, eq=False)
class LazyReports(Mapping[Key, Report]):
    """The reports of so many keys that those of the young ones are made on demand."""

    measured: dict[Key, Report]
    young: Collection[Key]
    young_events: int
    report_of: Callable[[Key], Report]

    def __getitem__(self, key: Key) -> Report:
        return self.report_of(key) if key in self.young else self.measured[key]

    def __contains__(self, key: object) -> bool:
        return key in self.measured or key in self.young

    def __iter__(self) -> Iterator[Key]:
        return iter(sorted([*self.measured, *self.young], key=str))

    def __len__(self) -> int:
        return len(self.measured) + len(self.young)


@dataclass(frozen=True)
class Reports:
    """The report of each key at one moment, in order of key."""

    by_key: Mapping[Key, Report]
    tally: Tally
    schema: Schema | None = None
    times: dict[Key, float | None] = field(default_factory=dict)  # each key's latest
    lag: int | None = None  # records waiting in a topic
    has_clusters: bool = True
    patterns: Sequence[LinePattern] = ()  # of the text that `watch` reads

    @property
    def measured(self) -> Mapping[Key, Report]:
        """The keys whose clusters and errors are in the totals."""
        return self.by_key.measured if isinstance(self.by_key, LazyReports) else self.by_key

    def lines(self, keys: list[Key] | None = None) -> list[Line]:
        return [self.line(key, self.by_key[key]) for key in (self.by_key if keys is None else keys)]

    def line(self, key: Key, report: Report) -> Line:
        line: Line = {} if key is None else {"key": key}
        if self.tally.time is not None:
            time = self.times.get(key)
            time_format = self.schema.time_format if self.schema else None
            line["time"] = iso_time(self.tally.time if time is None else time, time_format)
        if self.has_clusters:  # As `Report.to_dict`, without its slow deep copy of every number.
            line |= orjson.loads(orjson.dumps(report, option=orjson.OPT_SERIALIZE_NUMPY))
        else:
            line |= {name: getattr(report, name) for name in _COUNTS}
        if self.patterns:
            line["new_patterns"] = self._new_patterns.get(key, [])
        return line if self.lag is None else line | {"lag": self.lag}

    @cached_property
    def _new_patterns(self) -> dict[Key, list[Line]]:
        """Each under the key that had it first."""
        lines: dict[Key, list[Line]] = {}
        for one in self.patterns:
            if one.is_new:
                line = {name: getattr(one, name) for name in _OF_A_PATTERN}
                lines.setdefault(one.key, []).append(line)
        return lines

    def overall(self) -> Report:
        """The stream's report. With keys it has their totals, and all of their clusters."""
        if None in self.by_key:
            return self.by_key[None]
        reports = self.measured.values()
        young_events = self.by_key.young_events if isinstance(self.by_key, LazyReports) else 0
        errors = [report.recent_mse for report in reports if report.recent_mse is not None]
        sses = [report.sse for report in reports if report.sse is not None]
        # The tally has the keys that were dropped, and the models what came before it.
        return Report(
            events=max(self.tally.events, young_events + sum(one.events for one in reports)),
            anomalies=max(self.tally.anomalies, sum(report.anomalies for report in reports)),
            rejected=self.tally.rejected,
            late=max(self.tally.late, sum(report.late for report in reports)),
            noise=sum(report.noise for report in reports),
            sse=sum(sses) if sses else None,
            recent_mse=float(np.mean(errors)) if errors else None,
            clusters=[cluster for report in reports for cluster in report.clusters],
            drift=any(report.drift for report in reports),
            sse_units="scaled" if any(one.sse_units == "scaled" for one in reports) else "original",
            geometric_means=list(
                dict.fromkeys(name for one in reports for name in one.geometric_means)
            ),
            estimated=any(report.estimated for report in reports),
            _features=next((report._features for report in reports), ()),
            _keys=[key for key, report in self.measured.items() for _ in report.clusters],
        )


def latest(*times: float | None) -> float | None:
    return max((time for time in times if time is not None), default=None)
