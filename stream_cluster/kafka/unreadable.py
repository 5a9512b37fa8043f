"""Messages that hold no record, and their places among those that do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.combined import Concatenated
from stream_cluster.formats.records import Columns, Records, Wanted, absent_texts, row_numbers


class UnreadableRecords(Records):
    def __init__(self, originals: Sequence[bytes | None], reasons: Sequence[bytes]) -> None:
        self._originals, self._reasons = originals, reasons
        self.positions = row_numbers(len(reasons))

    def _narrow(self, start: int, stop: int) -> None:
        self._originals, self._reasons = self._originals[start:stop], self._reasons[start:stop]

    def columns(self, wanted: Wanted) -> Columns:
        return Columns(
            np.full((len(self), wanted.width), np.nan),
            dict.fromkeys(wanted.texts, absent_texts(len(self))),
            {row: reason.decode() for row, reason in enumerate(self._reasons)},
        )

    def texts(self, rows: Sequence[int]) -> list[str]:
        return [(self._originals[row] or b"").decode(errors="backslashreplace") for row in rows]

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        return [None] * len(rows)


def interleaved(parts: Sequence[tuple[Records, Ints]]) -> Records:
    """One batch of several, each given with the places that its rows take in the whole."""
    batches = [records for records, places in parts if len(places)]
    return Concatenated(batches, np.argsort(np.concatenate([places for _, places in parts])))
