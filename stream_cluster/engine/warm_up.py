"""The warm-up buffer: a key's first events, in bytes, for a model to learn later or again.

A young key is nothing but its buffer (`roster.py`). A key that has a model keeps its buffer until
its scaling and settings are final (`key_model.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.engine.inputs import Inputs
from stream_cluster.models.validation import read_only
from stream_cluster.options.running import EVERY_ENTITY
from stream_cluster.snapshot import State

MOST_BYTES = 32_000_000  # of one key's readings

# An event is a row of floats: its readings, and then these, which are NaN without times.
_TIME, _CORRECTION, _CLOCK = -3, -2, -1


def event_bytes(width: int) -> int:
    return 8 * (width + 3)


def packed(inputs: Inputs, clock: Floats | None = None) -> bytes:
    count, width = inputs.readings.shape
    rows = np.full((count, width + 3), np.nan)
    rows[:, :_TIME] = inputs.readings
    for index, column in {
        _TIME: inputs.times,
        _CORRECTION: inputs.corrections,
        _CLOCK: clock,
    }.items():
        if column is not None:
            rows[:, index] = column
    return rows.tobytes()


@dataclass(slots=True)
class WarmUp:
    width: int
    events: bytes = b""
    entities: list[tuple[str, bool]] = field(default_factory=list)  # and whether it is a delete

    def __len__(self) -> int:
        return len(self.events) // event_bytes(self.width)

    @property
    def latest_time(self) -> float | None:
        time = float(self._rows[-1, _CLOCK])
        return None if np.isnan(time) else time

    def add(self, inputs: Inputs) -> None:
        self.events += packed(inputs)
        if inputs.entities is not None:
            deletes = (
                np.zeros(len(inputs.entities), bool) if inputs.deletes is None else inputs.deletes
            )
            self.entities += zip(inputs.entities.tolist(), deletes.tolist(), strict=True)

    def first(self, count: int) -> Inputs:
        rows = self._rows[:count]
        readings, times, corrections = (
            read_only(np.array(column, order="C"))
            for column in (rows[:, :_TIME], rows[:, _TIME], rows[:, _CORRECTION])
        )
        inputs = Inputs(readings) if np.isnan(times.sum()) else Inputs(readings, times, corrections)
        if not self.entities:
            return inputs
        names, deletes = zip(*self.entities[:count], strict=True)
        return inputs._replace(entities=np.array(names, object), deletes=np.array(deletes))

    def rearranged(self, sources: Sequence[int | None]) -> bytes:
        """Its events with these of their columns, and with gaps for None."""
        rows = np.column_stack([np.full(len(self), np.nan), self._rows])
        columns = [0 if source is None else source + 1 for source in sources]
        return rows[:, [*columns, _TIME, _CORRECTION, _CLOCK]].tobytes()

    def erase_deleted(self, count: int) -> None:
        """Blank the names and readings of the entities that the first `count` events delete.

        Their events stay, so that the others get the same ids when they are learnt again.
        """
        stand_ins: dict[str, str] = {}
        erased = []
        for index, (name, is_delete) in reversed(list(enumerate(self.entities[:count]))):
            if is_delete and name != EVERY_ENTITY:
                stand_ins[name] = f"\0{index}"
            if name in stand_ins:
                self.entities[index] = stand_ins[name], is_delete
                erased.append(index)
        if erased:
            rows = self._rows.copy()
            rows[erased, :_TIME] = np.nan
            self.events = rows.tobytes()

    def snapshot(self) -> State:
        return {"rows": self._rows, "entities": list(self.entities)}

    @classmethod
    def restored(cls, saved: State) -> Self:
        rows, entities = saved["rows"], [(name, deletes) for name, deletes in saved["entities"]]
        return cls(rows.shape[1] - 3, rows.tobytes(), entities)

    @property
    def _rows(self) -> Matrix:
        return np.frombuffer(self.events).reshape(-1, self.width + 3)
