"""`--speed`: letting records through when their event time comes."""

import logging
import time

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.engine.clock import borne_out
from stream_cluster.engine.stages.event_time import Calendar, spoken
from stream_cluster.engine.state import RunState
from stream_cluster.sources.base import IDLE_WAIT, Source

log = logging.getLogger("stream_cluster")

_LOOK_AHEAD = 16_384
_TIMES_REMEMBERED = 16
_WAIT_WORTH_A_NOTE = 30.0


class Pacer:
    """Looks at records without taking them, so that a run can stop between any two."""

    def __init__(self, source: Source, state: RunState, speed: float) -> None:
        self._source = source
        self._state = state
        self._speed = speed
        self._calendar = Calendar()
        self._calendar.restore(None)
        self._last_times: Floats = np.empty(0)
        self._origin: tuple[float, float] | None = None  # an event time, and its wall time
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
            (batch,) = self._calendar.process(self._state.extractor.extract(records))
            self._due = np.full(len(records), -np.inf)
            if batch.events.times is not None:
                self._due[batch.events.rows] = self._wall_times(batch.events.times)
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

    def _wall_times(self, times: Floats) -> Floats:
        if not len(times):
            return times
        # The latest earlier times show the usual gap, where a live source gives one at a time.
        times = borne_out(np.concatenate([self._last_times, times]))[len(self._last_times) :]
        self._last_times = np.concatenate([self._last_times, times])[-_TIMES_REMEMBERED:]
        self._origin = self._origin or (float(times[0]), time.monotonic())
        event_time, wall_time = self._origin
        return wall_time + (times - event_time) / self._speed
