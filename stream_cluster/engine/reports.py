"""Reports as a run gives them: in original units, with the run's own counts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import orjson

from stream_cluster.engine.grouping import Key
from stream_cluster.engine.judged import Line, iso_time
from stream_cluster.engine.lanes import Lanes
from stream_cluster.models.results import Report
from stream_cluster.schema import Survey


@dataclass
class Tally:
    """What became of the records read, over all the runs of one state."""

    records: int = 0
    events: int = 0
    anomalies: int = 0
    rejected: int = 0
    filtered: int = 0
    late: int = 0
    time: float | None = None  # of the last event

    def add(self, other: "Tally") -> None:
        for name in ("records", "events", "anomalies", "rejected", "filtered", "late"):
            setattr(self, name, getattr(self, name) + getattr(other, name))


@dataclass(frozen=True)
class Reports:
    """The report of each key at one moment, in order of key."""

    by_key: dict[Key, Report]
    tally: Tally
    lag: int | None = None  # records waiting in a topic

    def lines(self) -> list[Line]:
        time = {} if self.tally.time is None else {"time": iso_time(self.tally.time)}
        lag = {} if self.lag is None else {"lag": self.lag}
        return [
            ({} if key is None else {"key": key}) | time | _plain(report) | lag
            for key, report in self.by_key.items()
        ]

    def overall(self) -> Report:
        """The stream's report. With keys it has their totals, and all of their clusters."""
        if None in self.by_key:
            return self.by_key[None]
        reports = self.by_key.values()
        errors = [report.recent_mse for report in reports if report.recent_mse is not None]
        return Report(
            events=sum(report.events for report in reports),
            anomalies=sum(report.anomalies for report in reports),
            rejected=self.tally.rejected,
            late=sum(report.late for report in reports),
            noise=sum(report.noise for report in reports),
            sse=sum(report.sse for report in reports),
            recent_mse=float(np.mean(errors)) if errors else None,
            clusters=[cluster for report in reports for cluster in report.clusters],
            drift=any(report.drift for report in reports),
        )


def make_reports(lanes: Lanes, keys: Iterable[Key], survey: Survey | None, tally: Tally) -> Reports:
    by_key = {}
    for key in sorted(keys, key=str):
        # A bad record may have no key, so every key's report has the stream's count of them.
        report = replace(lanes.by_key[key].report(), rejected=tally.rejected)
        by_key[key] = _unscaled(report, survey) if survey and survey.spreads else report
    return Reports(by_key, replace(tally))


def _unscaled(report: Report, survey: Survey) -> Report:
    clusters = [
        replace(cluster, center=survey.unscaled(np.array(cluster.center)).tolist())
        for cluster in report.clusters
    ]
    return replace(report, clusters=clusters)


def _plain(report: Report) -> Line:
    """As `Report.to_dict`, without its slow deep copy of every number."""
    plain: Line = orjson.loads(orjson.dumps(report, option=orjson.OPT_SERIALIZE_NUMPY))
    return plain
