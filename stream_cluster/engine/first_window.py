"""The points that a DBSCAN window will hold when it is first full. Its eps depends on them."""

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.common.spans import Span
from stream_cluster.schema import Events

_MOST_RECORDS = 2_000_000
_MOST_VALUES = 50_000_000


class FirstWindow:
    def __init__(self, window: Span | None, width: int) -> None:
        self.limit = min(_MOST_RECORDS, _MOST_VALUES // width)
        self.is_full = False
        self._window = window
        self._parts: list[Floats] = [np.empty((0, width))]
        self._row_of: dict[str, int] | None = None  # only each entity's last point is stored
        self._count = 0
        self._start: float | None = None

    def add(self, events: Events) -> None:
        """Take those of the stream's next events that fit."""
        window, inside = self._window, min(len(events), self.limit - self._count)
        if window and not window.timed:
            inside = min(inside, int(window.length) - self._count)
        elif window and events.times is not None and inside:
            self._start = events.times[0] if self._start is None else self._start
            latest = np.maximum.accumulate(events.times[:inside])
            inside = int(np.searchsorted(latest, self._start + window.length))
        self._parts.append(events.X[:inside])
        if events.entities is not None:
            self._row_of = self._row_of or {}
            for index, entity in enumerate(events.entities[:inside]):
                self._row_of[entity] = self._count + index
                if events.deletes is not None and events.deletes[index]:
                    del self._row_of[entity]
        self._count += inside
        self.is_full = inside < len(events)

    def points(self) -> Floats:
        X = np.concatenate(self._parts)
        return X if self._row_of is None else X[sorted(self._row_of.values())]
