"""The runs that `tune` learns from. Each reads the input as the command that it suggests will."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rich.console import Console

from stream_cluster.api.engine import Engine
from stream_cluster.cli.progress import ProgressDisplay
from stream_cluster.cli.terminal import stop_on_signals
from stream_cluster.common.arrays import Matrix
from stream_cluster.engine import Batch, Observer, RunState
from stream_cluster.engine.reservoir import Reservoir
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.dbscan import IncrementalDBSCAN
from stream_cluster.models.kmeans import OnlineKMeans
from stream_cluster.options import Options, Writing
from stream_cluster.schema import Events, Key

_ROWS_COMPARED = 10_000
_MOST_SAMPLED, _MOST_SAMPLED_VALUES = 50_000, 2_000_000

M = TypeVar("M", bound=Model)


class TuningRuns(Observer):
    """A first run with automatic k, and others on the same records.

    With keys it goes by the one that starts off most varied. An input that cannot be read again is
    recorded in `scratch`.
    """

    def __init__(self, source: object, options: Options, scratch: Path) -> None:
        self.key: Key = None
        self._was_stopped = False
        self._source, self._options, self._scratch = source, options, scratch
        self._sample = Reservoir(_MOST_SAMPLED, _MOST_SAMPLED_VALUES)

    def first(self, model: OnlineKMeans, console: Console) -> OnlineKMeans:
        options, names = (
            self._options,
            self._source if isinstance(self._source, list) else [self._source],
        )
        is_on_disk = all(Path(str(name)).is_file() or Path(str(name)).is_dir() for name in names)
        recording = None if is_on_disk and not options.reading.follow else self._scratch / "events"
        with ProgressDisplay(console, animate=True) as progress:
            writing = Writing(record=recording)
            engine = Engine(
                model, observers=[progress, self], **vars(replace(options, writing=writing))
            )
            stop_on_signals(partial(self._stop, engine))
            if engine.run(self._source).events < 2:
                raise UsageError("tune needs at least two events within one window")
        if recording:
            self._source, self._options = (
                recording,
                Options(fields=replace(options.fields, where=())),
            )
        elif self._was_stopped:
            reading = replace(options.reading, limit=self.state.tally.records)
            self._options = replace(options, reading=reading)
        return self._own(engine, model)

    def again(self, model: M, **options: Any) -> M:
        engine = Engine(model, **vars(self._options), **options)
        logging.disable(logging.WARNING)  # The first run has said it all.
        try:
            engine.run(self._source)
        finally:
            logging.disable(logging.NOTSET)
        return self._own(engine, model)

    def last_window(self, model: IncrementalDBSCAN) -> Matrix:
        """The vectors that a DBSCAN like this one will hold at the end, whatever its eps."""
        model = (
            self.again(model, scale="standard") if self.is_scaled_by_default else self.again(model)
        )
        return IncrementalDBSCAN.from_state(model.to_state()).points().X  # without its scaling

    @property
    def is_scaled_by_default(self) -> bool:
        """A number given for --eps turns that off, so DBSCAN then needs a scale by name."""
        scaling = self.state.models.by_key[self.key].fit.scaling
        return self.state.schema.scale == "auto" and bool((scaling.spreads != 1).any())

    def sampled(self) -> tuple[Matrix, float]:
        """Vectors from all over the stream, in order, and how many events each stands for."""
        vectors = self.state.models.by_key[self.key].vectors(self._sample.events()[1])
        return vectors, self._sample.seen / len(vectors)

    def started(self, state: RunState) -> None:
        self.state = state

    def judged(self, batch: Batch) -> None:
        events, rows = batch.events, np.arange(len(batch.events))
        if events.keys is not None:
            self.key = _telling_key(events) if self.key is None else self.key
            rows = np.flatnonzero(events.keys == self.key)
        self._sample.add(events.take(rows), batch.verdicts.labels[rows])

    def _stop(self, engine: Engine) -> None:
        self._was_stopped = True
        engine.stop()

    def _own(self, engine: Engine, like: M) -> M:
        model = engine.models.get(self.key, like)
        assert isinstance(model, type(like))
        return model


def _telling_key(events: Events) -> Key:
    """The key with the most distinct events. The busiest may be a constant."""
    rows = {key: events.groups.order[span][:_ROWS_COMPARED] for key, span in events.groups.spans()}
    return max(rows, key=lambda key: len(np.unique(events.readings[rows[key]], axis=0)))
