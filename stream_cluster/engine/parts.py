"""Setting up the parts of a run, from its options and from where the last run stood."""

import math
from dataclasses import dataclass

from stream_cluster.common.spans import Span
from stream_cluster.engine.advice import Adviser
from stream_cluster.engine.clocks import Clocks, default_max_gap
from stream_cluster.engine.feed import Feed
from stream_cluster.engine.lanes import Lanes
from stream_cluster.engine.pacing import Pacer
from stream_cluster.engine.schedule import ReportSchedule
from stream_cluster.engine.settings import is_scalable, runs_on_time, span_of
from stream_cluster.engine.standing import Bookmark
from stream_cluster.options import Options
from stream_cluster.schema import Decoder, Survey
from stream_cluster.sources import Source


@dataclass(frozen=True)
class Parts:
    lanes: Lanes
    survey: Survey
    bookmark: Bookmark
    source: Source
    options: Options

    @property
    def forget_after(self) -> Span | None:
        return span_of(self.options.fields.forget_keys_after, "forget_keys_after")

    @property
    def snapshot_every(self) -> Span | None:
        return span_of(self.options.running.snapshot_every, "snapshot_every")

    def feed(self, decoder: Decoder, count: int, *, paced: bool) -> Feed:
        """The feed for one pass, after `count` records."""
        reading, every = self.options.reading, self.snapshot_every
        feed = Feed(self.source, decoder, reading.batch_size, count)
        # A rewound source is the same input, so its limit counts what earlier runs read of it.
        feed.limit = (reading.limit or math.inf) + (0 if self.source.rewindable else count)
        if every and not every.timed:
            feed.stride = int(every.length)
        if reading.speed and paced:
            max_gap = self._max_gap() or default_max_gap(None)
            feed.pacer = Pacer(self.source, decoder, reading.speed, max_gap)
        return feed

    def adviser(self) -> Adviser | None:
        """A model that has learnt is past choosing its features."""
        if any(lane.model.next_id for lane in self.lanes.by_key.values()):
            return None
        scalable, named = is_scalable(self.lanes.model), bool(self.options.fields.features)
        return Adviser(self.survey, finite=self.source.finite, scalable=scalable, named=named)

    def clocks(self) -> Clocks | None:
        if (max_gap := self._max_gap()) is None:
            return None
        latest = dict(self.bookmark.latest_times)
        # Keys that can be forgotten share the stream's clock, and so leave nothing behind.
        return Clocks(max_gap, per_key=not self.forget_after, latest=latest)

    def schedule(self) -> ReportSchedule:
        """It goes on from the bookmark, unless that was made with another --report-every."""
        every = span_of(self.options.running.report_every, "report_every")
        stored = every and list(every)
        mark = self.bookmark.report_mark if stored == self.bookmark.report_every else None
        self.bookmark.report_every = stored
        return ReportSchedule(every, has_times=bool(self.survey.time), mark=mark)

    def _max_gap(self) -> float | None:
        """None if nothing depends on the events' times."""
        model, forget_after = self.lanes.model, self.forget_after
        if gap := span_of(self.options.fields.max_gap, "max_gap"):
            return gap.length
        forgets_on_time = forget_after and forget_after.timed and self.survey.time
        if forgets_on_time or runs_on_time(model, self.options):
            return max(default_max_gap(model.horizon), default_max_gap(forget_after))
        return None
