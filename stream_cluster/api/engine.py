"""The public face of a run."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from stream_cluster.alerts.delivery import Delivery
from stream_cluster.alerts.incidents import Incidents
from stream_cluster.api.loading import ModelsByKey
from stream_cluster.common.forks import refuse_after_fork
from stream_cluster.dashboard.watching import watching
from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.observer import IncidentObserver, Observer
from stream_cluster.engine.opening import names_topic, open_given
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.reconciling import default_settings
from stream_cluster.engine.reports import Reports, Tally
from stream_cluster.engine.run import Controls, Run
from stream_cluster.engine.settings import check_options, check_source
from stream_cluster.engine.stages.paging import Paging
from stream_cluster.engine.start import Start
from stream_cluster.engine.state import RunState
from stream_cluster.errors import OutputClosedError, RunError, StoppedError, UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.models.results import Report
from stream_cluster.options import Options
from stream_cluster.pipeline import Batch, EventVerdict, Stage
from stream_cluster.pipeline.lines import event_verdicts
from stream_cluster.sources.objects import with_texts_as_records

log = logging.getLogger("stream_cluster")


class Engine:
    """Runs a model over a source: features, verdicts, outputs, reports and snapshots.

    The options are the command line's, with underscores. They may also come in their groups
    (`fields=Fields(...)`, from `stream_cluster.options`) or from a TOML file (`config=...`).

    >>> from stream_cluster import Engine, OnlineKMeans
    >>> engine = Engine(OnlineKMeans(1), features=["x"])
    >>> engine.run({"x": x} for x in range(1, 11)).sse
    82.5

    `model` learns in place, and takes on what `state` or `start_from` holds. With `key` it only
    gives the settings, and `models` has one for each key. With `serve`, `url` is the dashboard's
    address once a run has begun. `decoder` turns a Kafka message's value into a record.
    """

    def __init__(
        self,
        model: Model,
        *,
        observers: Iterable[Observer] = (),
        decoder: Callable[[bytes], Any] | None = None,
        **options: Any,
    ) -> None:
        self.model = model
        self.decoder = decoder
        self.options = Options.from_keywords(options)
        self.observers = list(observers)
        # Where the model has these settings, `start_from` may bring others.
        self.defaults = default_settings(model)
        self.reports: Reports | None = None  # from the end of the last run
        self.url: str | None = None
        self._state: RunState | None = None
        self._paging: Paging | None = None  # of the run that is under way
        self._controls = Controls()
        check_options(model, self.options)

    @property
    def models(self) -> Mapping[str | None, Model]:
        """The model of each key. A stream without keys has one, under None."""
        if self._state is None:
            return {None: self.model}
        return ModelsByKey(self._state)

    def run(self, source: object) -> Report:
        """Read `source` to its end, or until `stop`. With keys, the report has their totals."""
        deque(self._steps(source, self.options), maxlen=0)
        assert self.reports is not None
        return self.reports.overall()

    def stream(self, source: object) -> Generator[EventVerdict]:
        """Run as `run` does, yielding each event's verdict as it comes."""
        judged = _Collector()
        with closing(self._steps(source, self.options, observers=[judged])) as steps:
            for _ in steps:
                while judged.batches:
                    batch = judged.batches.popleft()
                    yield from event_verdicts(batch.schema, batch.events, batch.verdicts)

    def label(self, frame: Any) -> Any:
        """Learn a pandas or polars frame, and judge each of its rows with the final model.

        Returns a frame with the same index and order: `cluster`, `score`, `anomaly`, and
        `rejected`, which is null or the reason why the row has no verdict.
        """
        from stream_cluster.api.labelling import Labels  # narwhals is slow to import

        running = self.options.running
        if not hasattr(frame, "columns"):
            raise UsageError(f"label takes a pandas or polars frame, not {type(frame).__name__}")
        if self.options.fields.every or self.options.reading.limit:
            raise UsageError("label gives each row a verdict, so leave out every and limit")
        if running.state and StateFolder(running.state).newest.exists():
            raise UsageError(f"{running.state} holds an earlier run: pass it as start_from instead")
        options = replace(self.options, running=replace(running, two_pass=not running.freeze))
        labels = Labels(len(frame))
        deque(self._steps(frame, options, [labels]), maxlen=0)
        return labels.like(frame)

    def stop(self) -> None:
        """End the run after its current batch, with a snapshot. Safe in a signal handler."""
        self._controls.is_stopping = True

    def request_snapshot(self) -> None:
        """After the current batch, let go of renamed outputs and take a snapshot, as for SIGHUP."""
        self._controls.snapshot_requests += 1

    def _between_batches(self, task: Callable[[], None]) -> None:
        """Have the run call `task` before its next batch. Safe in a signal handler."""
        self._controls.tasks.append(task)

    def _take_up(self, options: Options, model: Model) -> None:
        """Between batches, adopt what may change in mid-run. A mistake changes nothing."""
        assert self._paging is not None and self._state is not None
        check_options(model, options)
        alerts = replace(options.alerts, incidents=self.options.alerts.incidents)
        running = replace(self.options.running, alert_rate=options.running.alert_rate)
        options = replace(self.options, alerts=alerts, notifying=options.notifying, running=running)
        self._paging.configure(options)
        self.options = options
        for name in model._mutable_attributes - {"alert_rate"}:
            self._state.models.change(name, getattr(model, name))
        if running.alert_rate is not None:
            self._state.models.change("alert_rate", running.alert_rate)

    def _is_stopping(self) -> bool:
        return self._controls.is_stopping

    def _steps(
        self,
        given: object,
        options: Options,
        extra: Sequence[Stage] = (),
        observers: Sequence[Observer] = (),
    ) -> Generator[None]:
        refuse_after_fork()
        if self.model.needs.encoding == "text":
            given = with_texts_as_records(given)
        self.reports, folder, self._controls.snapshot_requests = None, None, 0
        delivery = Delivery(options.notifying.addresses())
        with suppress(StoppedError), ExitStack() as stack:
            stack.callback(setattr, self._controls, "is_stopping", False)
            stack.callback(delivery.close)
            # Before any record is read, so that a port in use costs none.
            dashboard = stack.enter_context(watching(options.running, delivery))
            self.url = dashboard.url
            source = open_given(
                given,
                options,
                self.decoder,
                self._is_stopping,
                finds_time=self.model.needs.finds_time,
            )
            stack.callback(source.close)
            check_source(source, options)
            if options.running.state is not None:
                folder = StateFolder(options.running.state)
                stack.enter_context(folder.locked())
            saved = folder.read(partial(RunState.restored, like=self.model)) if folder else None
            outputs = stack.enter_context(
                closing(Outputs(options, source.paths, folder, self._is_stopping))
            )
            outputs.resume(saved.resume_point.sinks if saved and saved.resume_point else {})

            is_topic = names_topic(given)
            start = Start(self.model, self.defaults, options, source, self._is_stopping, is_topic)
            state, source = start.state(saved, self._state), start.source
            outputs.open(replaying=source.rewindable)
            if state is None:
                self._report_nothing(options)
                return

            self._state = state
            observers = [*self.observers, *observers, *dashboard.observers]
            incidents = self._incidents(state, observers, is_live=not source.finite)
            paging = self._paging = Paging(
                incidents,
                delivery,
                source,
                dashboard.link,
                self._is_stopping,
                has_state=folder is not None,
            )
            run = Run(
                state=state,
                options=options,
                request=start.request,
                source=source,
                outputs=outputs,
                folder=folder,
                controls=self._controls,
                observers=observers,
                paging=paging,
                extra=[*extra, *dashboard.stages(state, incidents, given)],
                extra_wants_report=dashboard.wants_report,
            )
            try:
                yield from run.steps()
            except OutputClosedError as error:
                if source.finite:  # as when `head` has seen enough
                    raise
                raise RunError(f"{error}. Its reader has gone") from None
            finally:
                self.reports, self._paging = run.final_reports, None
                if None in state.models.by_key:
                    self.model = state.model_of(None)
        if self.reports is None:  # It was stopped while it waited for a service.
            self._report_nothing(options)

    def _incidents(
        self, state: RunState, observers: Sequence[Observer], *, is_live: bool
    ) -> Incidents:
        options, monitors = self.options, self.model.needs.monitors
        is_observed = any(isinstance(observer, IncidentObserver) for observer in observers)
        is_sent = bool(options.alerts.incidents or options.notifying.addresses())
        return Incidents(
            options.alerts,
            state.schema,
            lambda: state.tally.events,
            has_lines=monitors or is_observed or is_sent,
            has_log=options.running.state is not None or options.running.serve is not None,
            tells_silence=monitors,
            live=is_live and not options.reading.speed,
        )

    def _report_nothing(self, options: Options) -> None:
        log.warning("No records were read.")
        self.reports = Reports(
            {} if options.fields.key else {None: self.model.report()},
            Tally(),
            has_clusters=isinstance(self.model, Clusterer),
        )


class _Collector(Observer):
    def __init__(self) -> None:
        self.batches: deque[Batch] = deque()

    def judged(self, batch: Batch) -> None:
        self.batches.append(batch)
