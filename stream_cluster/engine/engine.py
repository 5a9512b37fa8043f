"""The public face of a run."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from typing import Any, cast

from stream_cluster.engine.folder import StateFolder, read_state
from stream_cluster.engine.judged import EventVerdict, Judged
from stream_cluster.engine.lanes import Lanes
from stream_cluster.engine.observer import Observer
from stream_cluster.engine.opening import open_given
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.reports import Reports
from stream_cluster.engine.run import Run
from stream_cluster.engine.settings import check_options, check_source
from stream_cluster.engine.standing import Standing
from stream_cluster.engine.start import Start
from stream_cluster.kafka import ValueDecoder
from stream_cluster.models.base import Model
from stream_cluster.models.results import Report
from stream_cluster.options import Options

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
        decoder: ValueDecoder | None = None,
        **options: Any,
    ) -> None:
        self.model = model
        self.decoder = decoder
        self.options = Options.from_keywords(options)
        self.observers = list(observers)
        # Where `model` has this one's settings, `start_from` may bring others.
        self.defaults = cast(Callable[[], Model], type(model))()
        self.reports: Reports | None = None  # from the end of the last run
        self.url: str | None = None
        self._standing: Standing | None = None
        self._stopping = False
        check_options(model, self.options)

    @property
    def models(self) -> dict[str | None, Model]:
        """The model of each key. A stream without keys has one, under None."""
        lanes = self._standing.lanes if self._standing else Lanes(self.model, keyed=False)
        return {key: lane.model for key, lane in lanes.by_key.items()}

    def run(self, source: object) -> Report:
        """Read `source` to its end, or until `stop`. With keys, the report has their totals."""
        deque(self._batches(source), maxlen=0)
        assert self.reports is not None
        return self.reports.overall()

    def stream(self, source: object) -> Generator[EventVerdict]:
        """Run as `run` does, yielding each event's verdict as it comes."""
        with closing(self._batches(source)) as batches:
            for batch in batches:
                yield from batch.one_by_one()

    def stop(self) -> None:
        """End the run after its current batch, with a snapshot. Safe in a signal handler."""
        self._stopping = True

    def _batches(self, given: object) -> Generator[Judged]:
        options, state = self.options, self.options.running.state
        self.reports = None
        with ExitStack() as stack:
            stack.callback(setattr, self, "_stopping", False)
            observers = self.observers + self._open_dashboard(stack)
            source = open_given(given, options, self.decoder, lambda: self._stopping)
            stack.callback(source.close)
            check_source(source, options)
            folder = None if state is None else StateFolder(state)
            if folder:
                stack.enter_context(folder.locked())
            stored = folder.read() if folder else None
            saved = Standing.from_state(stored) if stored else None
            outputs = stack.enter_context(closing(Outputs(options, source.paths, folder)))
            outputs.resume(saved.bookmark.sinks if saved and saved.bookmark else {})

            start = Start(self.model, self.defaults, options, source, lambda: self._stopping)
            standing = self._find_standing(start, saved)
            outputs.open(replaying=source.rewindable)
            if standing is None:
                log.warning("No records were read.")
                self.reports = Standing(Lanes(self.model, keyed=bool(options.fields.key))).reports()
                return

            self._standing = standing
            run = Run(standing, source, outputs, options, observers, folder)
            yield from run.batches(start.stopped)
            self.reports = run.final_reports()
            run.conclude(self.reports)

    def _open_dashboard(self, stack: ExitStack) -> list[Observer]:
        """Before any record is read, so that a port in use costs none."""
        # Imported here because the dashboard builds on the rest of this package.
        from stream_cluster.dashboard.watching import watching

        observers, self.url = stack.enter_context(watching(self.options.running))
        return observers

    def _find_standing(self, start: Start, saved: Standing | None) -> Standing | None:
        running = self.options.running
        if saved and saved.bookmark:
            return start.resume(saved)
        if saved:  # a merged state has models, but has read nothing yet
            return start.begin(saved, f"the state in {running.state}")
        if self._standing is None and running.start_from is not None:
            earlier = Standing.from_state(read_state(running.start_from))
            return start.begin(earlier, running.start_from)
        return start.begin(self._standing, "the model")
