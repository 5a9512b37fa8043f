"""`--speed`: letting records through when their event time comes."""

import logging
import time

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.engine.stages.event_time import Calendar, StreamClock, spoken
from stream_cluster.engine.state import RunState
from stream_cluster.features.clock import VOTERS, Horizons, is_far
from stream_cluster.pipeline import Pipeline
from stream_cluster.schema import Events
from stream_cluster.sources.base import IDLE_WAIT, Source

log = logging.getLogger("stream_cluster")

_LOOK_AHEAD = 16_384
_WAIT_WORTH_A_NOTE = 30.0


class Pacer:
    """Looks at records without taking them, so that a run can stop between any two."""

    def __init__(self, source: Source, state: RunState, speed: float) -> None:
        self._source = source
        self._state = state
        self._speed = speed
        self._clock = StreamClock(Horizons())
        self._timing = Pipeline([Calendar(), self._clock], {})
        self._seen = 0  # events
        self._last: tuple[float, float] | None = None  # an event's time, and its wall time
        self._due: Floats = np.empty(0)  # the wall time of each record seen but not yet read
        self._noted = 0.0

    def allowance(self) -> int:
        """How many records may be read now. If none, it has waited a little."""
        if not len(self._due):
            records = next(self._source.peek(_LOOK_AHEAD), None)
            if records is None:
                return 1  # for the read that finds the end
            if not len(records):
                return 0
            (batch,) = self._timing.results(self._state.extractor.extract(records))
            self._due = np.full(len(records), -np.inf)
            if batch.events.times is not None and len(batch.events):
                self._due[batch.events.rows] = self._wall_times(batch.events)
            self._due = np.maximum.accumulate(self._due)
        wait = float(self._due[0]) - time.monotonic()
        if wait > _WAIT_WORTH_A_NOTE and self._noted != self._due[0]:
            self._noted = self._due[0]
            log.info(f"At --speed {self._speed:g} the next event is {spoken(wait)} away.")
        time.sleep(min(max(wait, 0), IDLE_WAIT))
        return int(np.searchsorted(self._due, time.monotonic(), side="right"))

    def advance(self, count: int) -> None:
        """Hear that this many records were read."""
        self._due = self._due[count:]

    def _wall_times(self, events: Events) -> Floats:
        """An event's time counts as far as the stream's clock follows it within a few events."""
        assert events.times is not None and events.stream_clock is not None
        soon = np.minimum(np.arange(len(events)) + VOTERS, len(events) - 1)
        times = np.clip(events.times, events.stream_clock, events.stream_clock[soon])
        event_time, wall_time = self._last or (float(times[0]), time.monotonic())
        steps = np.diff(times, prepend=event_time).clip(min=0)
        first_steps = steps[: max(VOTERS - self._seen, 0)]
        first_steps[is_far(first_steps, self._clock.clock)] = 0  # The clock began at a wrong time.
        due: Floats = wall_time + steps.cumsum() / self._speed
        self._seen, self._last = self._seen + len(events), (float(times[-1]), float(due[-1]))
        return due
