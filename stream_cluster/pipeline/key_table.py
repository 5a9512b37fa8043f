"""A few numbers for each key, in one matrix that a kernel can work on."""

from collections.abc import Iterable

import numpy as np

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.schema import Events, Key
from stream_cluster.snapshot import DamagedSnapshotError, State


class KeyTable:
    def __init__(self, first_row: Floats, saved: State | None) -> None:
        self._first_row = first_row
        self.rows = saved["rows"] if saved else np.empty((0, len(first_row)))
        keys: list[Key] = saved["keys"] if saved else []
        if self.rows.shape != (len(keys), len(first_row)):
            raise DamagedSnapshotError(
                "the snapshot is damaged: a table of keys has the wrong shape"
            )
        self._row_of = {key: row for row, key in enumerate(keys)}
        self._free: list[int] = []

    def rows_of(self, events: Events) -> Ints:
        """Each event's row. A new key's starts as `first_row`. It may replace `rows`."""
        groups = events.groups
        for key in groups.keys:
            if key not in self._row_of:
                self._row_of[key] = self._new_row()
        rows = np.array([self._row_of[key] for key in groups.keys], np.int64)
        return rows.repeat(len(events)) if len(rows) == 1 else rows[groups.owners()]

    def drop(self, keys: Iterable[Key]) -> None:
        self._free += [self._row_of.pop(key) for key in keys if key in self._row_of]

    def snapshot(self) -> State:
        return {"keys": list(self._row_of), "rows": self.rows[list(self._row_of.values())]}

    def _new_row(self) -> int:
        if not self._free:
            count = len(self.rows)
            self.rows = np.concatenate([self.rows, np.empty((count + 1, len(self._first_row)))])
            self._free = list(range(2 * count, count - 1, -1))
        self.rows[row := self._free.pop()] = self._first_row
        return row
