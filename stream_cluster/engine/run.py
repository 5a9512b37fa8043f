"""The loop: read, screen, judge, write, and now and then report and snapshot."""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from stream_cluster.engine.checkpoints import Checkpoints
from stream_cluster.engine.feed import Batch
from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.health import Health, mention_warm_up
from stream_cluster.engine.judged import Judged
from stream_cluster.engine.observer import Observer, Status
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.parts import Parts
from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.engine.screen import screen
from stream_cluster.engine.standing import Standing
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.options import Options
from stream_cluster.schema import Decoded, Decoder, Events, Reject
from stream_cluster.snapshot import State
from stream_cluster.sources import Position, Source


class Run:
    """Takes a standing forward over one source, whose outputs are open."""

    def __init__(
        self,
        standing: Standing,
        source: Source,
        outputs: Outputs,
        options: Options,
        observers: Sequence[Observer],
        folder: StateFolder | None,
    ) -> None:
        assert standing.survey is not None and standing.bookmark is not None
        self._standing, self._survey, self._bookmark = standing, standing.survey, standing.bookmark
        self._source, self._outputs, self._options = source, outputs, options
        self._observers = observers
        self._lanes = standing.lanes
        self._decoder = Decoder(self._survey)
        self._health = Health(outputs.targets.get("rejects"))
        self._parts = Parts(standing.lanes, self._survey, self._bookmark, source, options)
        self._adviser = self._parts.adviser()
        self._clocks = self._parts.clocks()
        self._schedule = self._parts.schedule()
        self._checkpoints = folder and Checkpoints(
            folder, self._parts.snapshot_every, outputs.sinks.values()
        )
        self._commit = source.commit
        self._lag = source.progress().lag  # after the last batch that was read
        self._unsaved = False
        self._mid_batch = False
        self._reached_end = False

    @property
    def _tally(self) -> Tally:
        return self._standing.tally

    @property
    def _learning_pass(self) -> bool:
        return self._bookmark.first_position is not None

    def batches(self, stopped: Callable[[], bool]) -> Generator[Judged]:
        """Run to the source's end, or until `stopped` says so."""
        for observer in self._observers:
            memory = self._standing.memories.get(observer.memory_name or "")
            observer.started(self._survey, self._tally, memory)
        try:
            # A snapshot comes before any output, so that a resumed run knows the files as its own.
            if not self._outputs.positions().items() <= self._bookmark.sinks.items():
                self._save(wait=True)
            yield from self._pass(stopped)
            if self._learning_pass and self._reached_end:
                self._begin_second_pass()
                yield from self._pass(stopped)
            self._outputs.flush()
        except GeneratorExit:
            # The caller may not have taken the last verdicts. If they can come again, they will.
            self._unsaved &= not self._source.rewindable
            raise
        finally:
            if self._checkpoints:
                with closing(self._checkpoints):
                    if self._unsaved and not self._mid_batch:
                        self._save(wait=True)
                    self._checkpoints.settle(wait=True)

    def final_reports(self) -> Reports:
        """These follow the last snapshot, so that a longer input carries on as if unbroken."""
        reports = self._reports()
        is_news = self._bookmark.reported != [self._tally.events, self._tally.rejected]
        if is_news and "reports" in self._outputs.sinks and not self._learning_pass:
            self._outputs.write_reports(reports)
        for observer in self._observers:
            observer.reported(reports, final=True)
        return reports

    def conclude(self, reports: Reports) -> None:
        model = self._lanes.model
        if self._adviser:
            self._adviser.conclude()
        self._health.explain_rejects(self._survey.features)
        mention_warm_up([lane.model.events for lane in self._lanes.by_key.values()])
        if not self._options.running.freeze and (
            advice := model.advice(list(reports.by_key.values()))
        ):
            logging.getLogger("stream_cluster").warning(advice)
        if self._reached_end:
            self._health.conclude(self._tally)

    def _pass(self, stopped: Callable[[], bool]) -> Generator[Judged]:
        running = self._options.running
        self._lanes.frozen = running.freeze or (running.two_pass and not self._learning_pass)
        self._lanes.forget_keys_after(None if self._lanes.frozen else self._parts.forget_after)
        self._reached_end = False
        feed = self._parts.feed(self._decoder, self._tally.records, paced=not self._learning_pass)
        self._commit = feed.commit
        with closing(feed.batches()) as batches:
            for batch in batches:
                judged = self._handle(batch)
                if not self._learning_pass:
                    yield from judged
                if self._checkpoints:
                    self._checkpoints.settle(wait=False)
                    if self._unsaved and self._checkpoints.is_due(self._tally.records):
                        self._save(wait=False)
                if stopped():
                    return
        self._reached_end = True

    def _handle(self, batch: Batch) -> list[Judged]:
        began = time.perf_counter()
        self._mid_batch = True
        self._lag = batch.progress.lag
        judged = self._judge_and_report(batch.decoded, batch.size) if batch.decoded else []
        self._tally.records += batch.size
        self._bookmark.source = batch.position
        self._unsaved |= batch.size > 0
        if not self._learning_pass and self._schedule.due_on_wall():
            self._report()
        self._mid_batch = False
        seconds = time.perf_counter() - began
        status = Status(self._tally, batch.progress, seconds, self._learning_pass, self._standing)
        for observer in self._observers:
            observer.progressed(status)
        return judged

    def _judge_and_report(self, decoded: Decoded, size: int) -> list[Judged]:
        """Judge a batch, in pieces that end where reports are due."""
        events, rejects, stale_rows = screen(decoded, self._lanes.model, self._clocks)
        has_window = isinstance(self._lanes.model, IncrementalDBSCAN) and not self._lanes.frozen
        self._health.watch(
            size, [] if self._learning_pass else rejects, stale_rows[: size if has_window else 0]
        )
        if self._adviser:
            self._adviser.watch(events)
        self._tally.filtered += decoded.filtered
        judged: list[Judged] = []
        done = set_aside = 0
        if not self._learning_pass:
            first = self._tally.events
            for cut in self._schedule.cuts(events, first, self._lanes.count):
                if not (self._wants_reports or self._glancing(first + cut.events)):
                    continue
                before = bisect_left(rejects, cut.records, key=lambda reject: reject.row)
                piece = events.take(slice(done, cut.events))
                judged += self._judge(piece, rejects[set_aside:before])
                done, set_aside = cut.events, before
                self._report(unjudged=size - cut.records)
        rest = events.take(slice(done, None)) if done else events
        return judged + self._judge(rest, rejects[set_aside:])

    def _judge(self, events: Events, rejects: list[Reject]) -> list[Judged]:
        tally = self._tally
        tally.rejected += len(rejects)
        if not self._learning_pass:
            self._outputs.write_rejects(rejects, events.records)
        if not len(events):
            return []
        batch = Judged(events, self._lanes.process(events), self._survey, self._decoder)
        tally.events += len(events)
        tally.anomalies += len(batch.verdicts.explanations)
        tally.late += batch.outcome.late
        tally.time = None if events.times is None else float(events.times[-1])
        self._outputs.write_changes(batch)
        if not self._learning_pass:
            self._outputs.write_verdicts(batch, self._lanes.model)
            for observer in self._observers:
                observer.judged(batch)
        return [batch]

    @property
    def _wants_reports(self) -> bool:
        watched = any(observer.wants_reports for observer in self._observers)
        return watched or "reports" in self._outputs.sinks

    def _glancing(self, events: int) -> list[Observer]:
        return [observer for observer in self._observers if observer.wants_glance(events)]

    def _reports(self, unjudged: int = 0) -> Reports:
        lag = None if self._lag is None else self._lag + unjudged
        return replace(self._standing.reports(), lag=lag)

    def _report(self, unjudged: int = 0) -> None:
        for observer in self._glancing(self._tally.events):
            observer.glanced(self._standing)
        if not self._wants_reports:
            return
        reports = self._reports(unjudged)
        if "reports" in self._outputs.sinks:
            self._outputs.write_reports(reports)
        self._bookmark.reported = [self._tally.events, self._tally.rejected]
        for observer in self._observers:
            observer.reported(reports, final=False)

    def _begin_second_pass(self) -> None:
        """Each event is counted once: by its verdict, and not again for having been learnt."""
        bookmark, tally = self._bookmark, self._tally
        assert bookmark.first_position is not None
        self._source.seek(bookmark.first_position)
        bookmark.source, bookmark.first_position = bookmark.first_position, None
        self._lanes.clear_counts()
        vars(tally).update(vars(Tally(late=tally.late)))
        self._health.begin_second_pass()
        if self._adviser:
            self._adviser.conclude()
        if self._clocks:
            self._clocks.latest.clear()
        self._unsaved = True

    def _save(self, *, wait: bool) -> None:
        if self._checkpoints:
            take = self._checkpoints.take_and_wait if wait else self._checkpoints.take
            self._unsaved = False
            take(self._capture, partial(self._saved, self._bookmark.source))

    def _capture(self) -> State:
        bookmark = self._bookmark
        bookmark.sinks = bookmark.sinks | self._outputs.positions()
        bookmark.report_mark = self._schedule.mark
        bookmark.latest_times = list(self._clocks.latest.items()) if self._clocks else []
        for observer in self._observers:
            if observer.memory_name:
                self._standing.memories[observer.memory_name] = observer.memory()
        return self._standing.to_state()

    def _saved(self, position: Position) -> None:
        self._commit(position)
        for observer in self._observers:
            observer.saved()
