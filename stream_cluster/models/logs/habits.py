"""What each key is used to: the tables that the kernel works on."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.models.logs import kernel
from stream_cluster.models.logs.floods import WINDOWS
from stream_cluster.models.logs.kernel import END, HABIT, KEY, MOST_HABITS, Lines, Rules
from stream_cluster.models.stored import require
from stream_cluster.schema import Key
from stream_cluster.snapshot import State


class Habits:
    def __init__(self, saved: State | None = None) -> None:
        names: list[Key] = saved["names"] if saved else []
        self._row_of = {key: row for row, key in enumerate(names)}
        self._free_rows: list[int] = []
        self._keys = _table(KEY, len(names), saved["keys"] if saved else {})
        counts = self._keys["habits"].astype(np.int64)
        require(counts, "a count of habits", below=MOST_HABITS + 1)
        habits = _table(HABIT, int(counts.sum()), saved["habits"] if saved else {})
        for rates in (self._keys["rate"], habits["rate"]):
            require(rates["scale"], "a window", below=len(WINDOWS))
        # Each key's habits are stored in the order of its list.
        ends = counts.cumsum()
        self._habits = np.zeros(1 + len(habits), HABIT)
        self._habits[1:], self._habits["next"][1:] = habits, np.arange(len(habits)) + 2
        self._habits["next"][ends] = END
        self._keys["head"] = np.where(counts > 0, ends - counts + 1, END)

    def snapshot(self) -> State:
        rows = list(self._row_of.values())
        return {
            "names": list(self._row_of),
            "keys": _stored(self._keys[rows]),
            "habits": _stored(self._habits[self._indices(rows)]),
        }

    def rows_of(self, keys: Sequence[Key], *, adding: bool) -> Ints:
        """A key that is not known, and is not added, has -1."""
        new = [key for key in keys if key not in self._row_of] if adding else []
        if len(new) > len(self._free_rows):
            size = len(self._keys)
            self._keys = _enlarged(self._keys, max(len(new), size // 2))
            self._free_rows += range(size, len(self._keys))
        self._row_of |= {key: self._free_rows.pop() for key in new}
        return np.array([self._row_of.get(key, -1) for key in keys], np.int64)

    def drop(self, keys: Iterable[Key]) -> None:
        if rows := [self._row_of.pop(key) for key in keys if key in self._row_of]:
            self._free(self._indices(rows))
            self._keys[rows] = 0
            self._free_rows += rows

    def learn(self, lines: Lines, rules: Rules) -> None:
        row = 0
        while (row := kernel.learn_lines(self._keys, self._habits, lines, rules, row)) < len(
            lines.keys
        ):
            size = len(self._habits)
            self._habits = _enlarged(self._habits, max(16, size // 2))
            self._free(np.arange(size, len(self._habits)))

    def judge(self, lines: Lines) -> None:
        kernel.judge_lines(self._keys, self._habits, lines)

    def merge(self, kind: int, others: Sequence[int]) -> None:
        """A key that knew any of them knows `kind`, but has yet to learn its pace."""
        merged = np.flatnonzero(np.isin(self._habits["kind"], [kind, *others]))
        self._habits["kind"][merged] = kind
        for name in ("lines", "told"):
            self._habits["gaps"][name][merged] = 0

    def _indices(self, rows: list[int]) -> Ints:
        indices = np.empty(self._keys["habits"][rows].sum(), np.int64)
        kernel.list_habits(self._keys["head"][rows].astype(np.int64), self._habits, indices)
        return indices

    def _free(self, indices: Ints) -> None:
        links, first = self._habits["next"], self._habits["next"][END]
        self._habits[indices] = 0
        links[[END, *indices]] = [*indices, first]


def _enlarged(table: np.ndarray, more: int) -> np.ndarray:
    larger = np.zeros(len(table) + more, table.dtype)
    larger[: len(table)] = table
    return larger


def _columns(table: np.ndarray, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name in table.dtype.names or ():
        if table[name].dtype.names:
            yield from _columns(table[name], f"{prefix}{name}.")
        elif name not in ("head", "next"):
            yield prefix + name, table[name]


def _stored(table: np.ndarray) -> State:
    return {name: column.copy() for name, column in _columns(table)}


def _table(dtype: np.dtype, rows: int, stored: State) -> np.ndarray:
    table = np.zeros(rows, dtype)
    columns = dict(_columns(table))
    for name, values in stored.items():
        columns[name][...] = np.reshape(values, columns[name].shape)
    return table
