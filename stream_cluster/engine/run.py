"""The stages of a run, and its loop: read a batch, pass it through them, checkpoint."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from stream_cluster.engine.advice import FitNotice, ResultAdvice
from stream_cluster.engine.checkpoints import Checkpoints
from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.observer import Observer, Status
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.preparing import feature_stages, time_stages
from stream_cluster.engine.reader import Reader
from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.engine.settings import span_of
from stream_cluster.engine.stages.examples import describing_fields
from stream_cluster.engine.stages.health import Health
from stream_cluster.engine.stages.paging import Paging
from stream_cluster.engine.stages.positions import Positions
from stream_cluster.engine.stages.provisional import ProvisionalSchema
from stream_cluster.engine.stages.reporting import Counter, Reporter
from stream_cluster.engine.stages.schedule import ReportSchedule
from stream_cluster.engine.stages.writing import ChangeWriter, Recorder, VerdictWriter
from stream_cluster.engine.state import RunState
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.options import Options
from stream_cluster.pipeline import Pipeline, Stage
from stream_cluster.schema.schema import Request
from stream_cluster.sources import Position, Source


@dataclass
class Controls:
    """What the caller has asked of a run that is under way. A signal's handler may set them."""

    is_stopping: bool = False
    snapshot_requests: int = 0
    tasks: list[Callable[[], None]] = field(default_factory=list)  # for before the next batch


@dataclass(kw_only=True)
class Run:
    state: RunState
    options: Options
    request: Request  # what the schema was inferred for
    source: Source
    outputs: Outputs
    folder: StateFolder | None
    controls: Controls
    observers: Sequence[Observer]
    paging: Paging
    extra: Sequence[Stage]  # the caller's own, which see each batch after it has been judged
    extra_wants_report: Callable[[int], bool]  # after this many events, if one is due then
    final_reports: Reports | None = None

    def __post_init__(self) -> None:
        self._reached_end = False
        advisers = [
            FitNotice(self.state),
            ResultAdvice(self.state, self.options, is_finite=self.source.finite),
        ]
        self._reporter = Reporter(
            self.state, self.outputs, [*self.observers, *advisers], self.source.progress().lag
        )
        self._health = Health(self.state, self.outputs.targets.get("rejects"))

    def steps(self) -> Generator[None]:
        """Read the source, update the models and write the results. It yields after each batch."""
        running, models = self.options.running, self.state.models
        for observer in self.observers:
            observer.started(self.state)
        models.gives_labels = self._needs_labels()
        if self.state.is_learning_pass:
            models.frozen = False
            pipeline = self._pipeline()
            yield from self._one_pass(pipeline)
            if self._reached_end:
                self._begin_second_pass(pipeline)
        if not self.state.is_learning_pass:
            models.frozen = running.freeze or running.two_pass
            yield from self._one_pass(self._pipeline())
        self.final_reports = self._reporter.reports()
        self._reporter.conclude(self.final_reports)
        self._health.conclude(reached_end=self._reached_end)
        self.paging.conclude()

    def _pipeline(self) -> Pipeline:
        state, options, outputs = self.state, self.options, self.outputs
        is_live = not self.source.finite and not options.reading.speed
        timing = time_stages(state.models, options)
        deriving = feature_stages(state.schema, live=is_live)
        learning: list[Stage] = [state.models]
        if options.running.state and isinstance(state.models.fitter.template, StoresPoints):
            learning.append(Positions(state.models))
        counting = [Counter(state, options.fields.max_keys), ChangeWriter(outputs)]
        if state.is_learning_pass:  # Its verdicts go nowhere.
            return Pipeline([*timing, *deriving, *learning, *counting], state.stages)

        learning.append(state.examples)
        stages = [
            ProvisionalSchema(state, self.request, learners=[*timing, *deriving, *learning]),
            *timing,
            *([Recorder(state, outputs.sinks["record"])] if options.writing.record else []),
            *deriving,
            ReportSchedule(span_of(options.running.report_every), state, self._wants_report),
            *learning,
            *counting,
            self.paging.incidents,
            self.paging,
            VerdictWriter(outputs),
            *self.extra,
            self._reporter,
            self._health,
        ]
        return Pipeline(stages, state.stages)

    def _one_pass(self, pipeline: Pipeline) -> Generator[None]:
        state, source, controls = self.state, self.source, self.controls
        reader = Reader(state, source, self.options)

        def saved(position: Position) -> None:
            reader.commit(position)
            for observer in self.observers:
                observer.saved()

        every = span_of(self.options.running.snapshot_every)
        checkpoints = Checkpoints(
            state, pipeline, self.outputs, self.paging, self.folder, every, on_saved=saved
        )
        save = True
        try:
            checkpoints.begin()
            with closing(reader.batches()) as batches:
                for batch, position in batches:
                    while controls.tasks:
                        controls.tasks.pop(0)()
                    began = time.perf_counter()
                    with checkpoints.moving_to(position):
                        pipeline.process(batch)
                    seconds = time.perf_counter() - began
                    status = Status(
                        state.tally, batch.progress, seconds, state.is_learning_pass, state
                    )
                    for observer in self.observers:
                        observer.progressed(status)
                    yield
                    checkpoints.take_if_due(controls.snapshot_requests)
                    if controls.is_stopping and reader.stop():
                        break
            self._reached_end = not controls.is_stopping
            self.paging.drain()
            # Open buckets wait in the snapshot for the next run, unless there will be none.
            is_over = self._reached_end and (reader.is_exhausted or state.is_learning_pass)
            if is_over or not self.folder:
                if source.rewindable:  # It may grow, so the snapshot must not know that it ended.
                    checkpoints.end(save=True)
                    save = False
                with checkpoints.moving_to(source.position()):
                    pipeline.flush()
                self.paging.drain()
                yield
            self.outputs.flush()
        except GeneratorExit:
            # The caller may not have taken the last verdicts. If they can come again, they will.
            save = save and not source.rewindable
            raise
        finally:
            checkpoints.end(save=save)

    def _wants_report(self, events: int) -> bool:
        return self._reporter.wants_reports or self.extra_wants_report(events)

    def _needs_labels(self) -> bool:
        """Whether anyone looks at the clusters of events that cannot be flagged."""
        return bool(
            self.outputs.sinks.keys() & {"output", "changes", "reports"}
            or describing_fields(self.state.schema)
            or self.state.schema.profile
            or any(observer.reads_labels for observer in self.observers)
        )

    def _begin_second_pass(self, first: Pipeline) -> None:
        state, point = self.state, self.state.resume_point
        assert point is not None and point.first_position is not None
        self.source.seek(point.first_position)
        point.source, point.first_position = point.first_position, None
        point.learnt = state.tally.records
        for own in state.models.by_key.values():
            own.begin_second_pass()
        state.tally = Tally(late=0 if state.schema.every else state.tally.late)
        kept = state.stages | first.snapshot()
        state.stages = {name: saved for name, saved in kept.items() if name == Positions.name}
        self._reached_end = False
