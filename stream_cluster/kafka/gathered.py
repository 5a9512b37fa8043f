"""One batch made of rows of several others, since a topic may mix formats and schemas."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from crc32c import crc32c

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.records import Columns, Records, Wanted, absent_texts, row_numbers


class Part(NamedTuple):
    records: Records
    places: Ints  # where its rows go in the whole
    rows: Ints | None = None  # which of its rows, if not all


def gathered(parts: Sequence[Part]) -> Records:
    parts = [part for part in parts if len(part.places)]
    if len(parts) == 1 and parts[0].rows is None:
        return parts[0].records
    return _GatheredRecords(parts)


class _GatheredRecords(Records):
    def __init__(self, parts: Sequence[Part]) -> None:
        self._batches = [part.records for part in parts]
        self._starts = np.cumsum([0, *map(len, self._batches)])
        # Each row's number, if the batches were laid end to end.
        self._rows = np.empty(sum(len(part.places) for part in parts), np.int64)
        for start, (records, places, rows) in zip(self._starts, parts, strict=False):
            self._rows[places] = start + (np.arange(len(records)) if rows is None else rows)
        self.positions = row_numbers(len(self._rows))

    def _narrow(self, start: int, stop: int) -> None:
        self._rows = self._rows[start:stop]

    def columns(self, wanted: Wanted) -> Columns:
        parts = [records.columns(wanted) for records in self._batches]
        numbers = np.concatenate([part.numbers for part in parts])[self._rows]
        texts = {
            name: pl.concat([part.texts[name] for part in parts]).gather(self._rows)
            for name in wanted.texts
        }
        reasons = {
            start + row: reason
            for start, part in zip(self._starts.tolist(), parts, strict=False)
            for row, reason in part.broken.items()
        }
        places = np.flatnonzero(np.isin(self._rows, list(reasons))).tolist()
        return Columns(numbers, texts, {place: reasons[self._rows[place]] for place in places})

    def texts(self, rows: Sequence[int]) -> list[str]:
        found = np.empty(len(rows), object)
        for records, places, own in self._by_batch(rows):
            found[places] = records.texts(own)
        return list(found)

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        found = np.empty(len(rows), object)
        for records, places, own in self._by_batch(rows):
            found[places] = records.parsed(own)
        return list(found)

    def digest(self, before: int) -> int:
        return digest_of(self, before)

    def _by_batch(self, rows: Sequence[int]) -> Iterator[tuple[Records, Ints, list[int]]]:
        chosen = self._rows[np.array(rows, np.int64)]
        owners = np.searchsorted(self._starts, chosen, "right") - 1
        for owner in np.unique(owners).tolist():
            places = np.flatnonzero(owners == owner)
            yield self._batches[owner], places, (chosen[places] - self._starts[owner]).tolist()


class UnreadableRecords(Records):
    def __init__(self, originals: list[bytes | None], reasons: list[bytes]) -> None:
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

    def digest(self, before: int) -> int:
        return digest_of(self, before)


def digest_of(records: Records, before: int) -> int:
    return crc32c("".join(records.texts(range(len(records)))).encode(), before)
