"""`/metrics`. They are totals, but for the keys with an open incident, of which few are named."""

import heapq
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_cluster.alerts.delivery import Delivery
from stream_cluster.alerts.incident import Incident
from stream_cluster.alerts.incidents import Incidents
from stream_cluster.engine import Reports, Status, Tally
from stream_cluster.sources import Progress

_PREFIX = "stream_cluster_"
_MOST_KEYS, _LONGEST_KEY = 100, 200
_BATCH_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    """Figures are read when they are scraped. One that is not known is left out."""

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self.tally = Tally()
        self.reports: Reports | None = None
        self._progress = Progress()
        self._records = 0
        self.incidents: Incidents | None = None
        self._saved_at: float | None = None
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._batch_seconds = Histogram(
            f"{_PREFIX}batch_seconds",
            "Time taken to judge and write a batch.",
            buckets=_BATCH_SECONDS,
            registry=self.registry,
        )

    def progressed(self, status: Status) -> None:
        self.tally, self._progress = status.tally, status.progress
        if status.tally.records != self._records:
            self._records = status.tally.records
            self._batch_seconds.observe(status.batch_seconds)

    def saved(self) -> None:
        self._saved_at = time.monotonic()

    def collect(self) -> Iterator[Metric]:
        tally = self.tally
        for name, count, meaning in (
            ("events", tally.events, "Events that got a verdict."),
            ("anomalies", tally.anomalies, "Events that were flagged."),
            ("rejected", tally.rejected, "Records that were rejected."),
            ("filtered", tally.filtered, "Records that --where left out."),
            ("late", tally.late, "Events that came too late for the window."),
            ("dropped_keys", tally.dropped_keys, "Keys dropped at --max-keys."),
            ("failed_deliveries", self._delivery.failures(), "Failed tries to notify."),
        ):
            yield CounterMetricFamily(_PREFIX + name, meaning, count)
        for name, value, meaning in self._gauges():
            if value is not None:
                yield GaugeMetricFamily(_PREFIX + name, meaning, value)
        if self.incidents:
            yield from _open_incidents(self.incidents.open)

    def _gauges(self) -> Iterator[tuple[str, float | None, str]]:
        yield "unsent_lines", self._delivery.unsent(), "Incident lines that wait for a receiver."
        yield "lag_records", self._progress.lag, "Records waiting in the topic."
        yield "progress_ratio", self._progress.fraction, "Share of a finite input that is read."
        if self._saved_at is not None:
            age = time.monotonic() - self._saved_at
            yield "snapshot_age_seconds", age, "Time since this run last stored a snapshot."
        if reports := self.reports:
            yield "models", len(reports.by_key), "Models: one for each key."
        if reports and reports.has_clusters:
            report = reports.overall()
            yield "sse", report.sse, "Sum of squared errors of the events held."
            yield "recent_mse", report.recent_mse, "Mean squared error on arrival."
            yield "drift", report.drift, "1 while the recent error has jumped."
            yield "clusters", len(report.clusters), "Clusters, over all keys."
            yield "noise", report.noise, "Events held that are in no cluster."


def _open_incidents(incidents: list[Incident]) -> Iterator[Metric]:
    meaning = "Incidents that are not resolved."
    yield GaugeMetricFamily(f"{_PREFIX}open_incidents", meaning, len(incidents))
    meaning = f"1 for each key with an open incident, up to the {_MOST_KEYS} worst."
    family = GaugeMetricFamily(f"{_PREFIX}incident_open", meaning, labels=["key"])
    worst = heapq.nlargest(_MOST_KEYS, incidents, key=Incident.weight)
    for key in sorted({(incident.key or "")[:_LONGEST_KEY] for incident in worst}):
        family.add_metric([key], 1)
    yield family
