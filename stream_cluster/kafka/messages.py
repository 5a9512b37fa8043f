"""Messages in columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_cluster.common.arrays import Floats, Ints


@dataclass(frozen=True)
class Messages:
    partitions: Ints
    offsets: Ints
    timestamps: Ints
    keys: NDArray[np.object_]  # bytes or None
    values: NDArray[np.object_]  # bytes of JSON
    times: Floats  # what they are merged by, in seconds; NaN where it cannot be read

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice | Ints) -> "Messages":
        return Messages(*(column[rows] for column in vars(self).values()))

    @staticmethod
    def joined(parts: Sequence["Messages"]) -> "Messages":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Messages(*map(np.concatenate, columns))
