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
        rows = np.array([self._row_of.get(key, -1) for key in groups.keys], np.int64)
        if len(new := np.flatnonzero(rows < 0)):
            rows[new] = taken = self._new_rows(len(new))
            self._row_of.update(zip((groups.keys[index] for index in new), taken, strict=True))
        return rows.repeat(len(events)) if len(rows) == 1 else rows[groups.owners()]

    def row_of(self, key: Key) -> int | None:
        return self._row_of.get(key)

    def drop(self, keys: Iterable[Key]) -> None:
        self._free += [self._row_of.pop(key) for key in keys if key in self._row_of]

    def snapshot(self) -> State:
        return {"keys": list(self._row_of), "rows": self.rows[list(self._row_of.values())]}

    def _new_rows(self, count: int) -> list[int]:
        if count > len(self._free):
            old, size = self.rows, len(self.rows) + max(count, len(self.rows) // 2)
            self.rows = np.empty((size, len(self._first_row)))
            self.rows[: len(old)] = old
            self._free[:0] = range(size - 1, len(old) - 1, -1)
        taken = [self._free.pop() for _ in range(count)]
        self.rows[taken] = self._first_row
        return taken
