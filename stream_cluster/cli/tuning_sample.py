"""The events that `tune` keeps from its one pass."""

import numpy as np

from stream_cluster.common.arrays import Matrix
from stream_cluster.common.spans import Span
from stream_cluster.engine import Batch, Observer, RunState
from stream_cluster.engine.first_window import events_within, first_window, most_events
from stream_cluster.engine.inputs import Inputs
from stream_cluster.errors import UsageError
from stream_cluster.features.scaling import fit_scaling
from stream_cluster.schema import SAMPLE_RECORDS, Events, Key

_ROWS_COMPARED = 10_000
_MOST_SPREAD_EVENTS, _MOST_SPREAD_VALUES = 50_000, 2_000_000


class TuningSample(Observer):
    """The first window's events, and some spread over the whole stream.

    With keys, those of the one that starts off most varied.
    """

    stride: int
    _is_full: bool
    _spread: list[Matrix]

    def __init__(self, window: Span | None) -> None:
        self._window = window
        self.key: Key = None
        self._restart(0)

    def started(self, state: RunState) -> None:
        if self._window and self._window.timed and not state.schema.time:
            raise UsageError("a window given as a duration needs --time")
        self._state = state

    def judged(self, batch: Batch) -> None:
        events = batch.events
        if events.readings.shape[1] != self._width:  # A live source's features have changed.
            self._restart(events.readings.shape[1])
        if events.keys is not None:
            self.key = _telling_key(events) if self.key is None else self.key
            events = events.take(np.flatnonzero(events.keys == self.key))
        if len(events) and not self._is_full:
            self._first.append(Inputs.of(events))
            ends = Inputs.joined([self._first[0], self._first[-1]][: len(self._first)])
            self._is_full = self._seen + len(events) >= most_events(self._window, self._width)
            self._is_full |= events_within(self._window, ends) < len(ends.readings)
        while self._seen + len(events) > self.stride * min(
            _MOST_SPREAD_EVENTS, _MOST_SPREAD_VALUES // self._width
        ):
            self._spread, self.stride = [np.concatenate(self._spread)[::2]], 2 * self.stride
        self._spread.append(events.readings[-self._seen % self.stride :: self.stride].copy())
        self._seen += len(events)

    @property
    def is_scaled_by_default(self) -> bool:
        """A number given for --eps turns that off, so DBSCAN then needs a scale by name."""
        scaling = self._state.models.by_key[self.key].fit.scaling
        return self._state.schema.scale == "auto" and bool((scaling.spreads != 1).any())

    def window_vectors(self) -> Matrix:
        if not self._first:
            return np.empty((0, 0))
        inputs, fitter = Inputs.joined(self._first), self._state.models.fitter
        scaling = self._state.models.by_key[self.key].fit.scaling
        if self.is_scaled_by_default:
            scaling = fit_scaling(inputs.readings[:SAMPLE_RECORDS], fitter.layout, "standard")
        return fitter.vectors(inputs.readings[first_window(self._window, inputs)], scaling)

    def spread_vectors(self) -> Matrix:
        """One of every `stride` events."""
        scaling = self._state.models.by_key[self.key].fit.scaling
        return self._state.models.fitter.vectors(np.concatenate(self._spread), scaling)

    def _restart(self, width: int) -> None:
        self._width, self._seen, self.stride, self._is_full = width, 0, 1, False
        self._first: list[Inputs] = []
        self._spread = [np.empty((0, width))]


def _telling_key(events: Events) -> Key:
    """The key with the most distinct events. The busiest may be a constant."""
    rows = {key: events.groups.order[span][:_ROWS_COMPARED] for key, span in events.groups.spans()}
    return max(rows, key=lambda key: len(np.unique(events.readings[rows[key]], axis=0)))
