"""The two ways to make one batch of several: end to end, and one over the other."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.frames import columns_of
from stream_cluster.formats.names import match_names
from stream_cluster.formats.records import Columns, Records, Wanted, row_numbers


class Concatenated(Records):
    """Batches laid end to end, or the given `rows` of them in any order."""

    def __init__(self, batches: Sequence[Records], rows: Ints | None = None) -> None:
        self._batches = batches
        self._starts = np.cumsum([0, *map(len, batches)])
        self._rows = np.arange(self._starts[-1]) if rows is None else rows
        self.positions = row_numbers(len(self._rows))

    def _narrow(self, start: int, stop: int) -> None:
        self._rows = self._rows[start:stop]

    def columns(self, wanted: Wanted) -> Columns:
        numbers, texts, broken = concatenated([batch.columns(wanted) for batch in self._batches])
        places = np.flatnonzero(np.isin(self._rows, list(broken))).tolist()
        return Columns(
            numbers[self._rows],
            {name: text.gather(self._rows) for name, text in texts.items()},
            {place: broken[self._rows[place]] for place in places},
        )

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        numbers = pl.concat(
            batch.other_numbers(known).with_columns(pl.col("row") + start)
            for batch, start in zip(self._batches, self._starts.tolist(), strict=False)
        )
        places = pl.DataFrame({"place": np.arange(len(self)), "row": self._rows.astype(np.int64)})
        joined = places.join(numbers, on="row", maintain_order="left_right")
        return joined.drop("row").rename({"place": "row"})

    def texts(self, rows: Sequence[int]) -> list[str]:
        return self._ask(rows, lambda batch, own: batch.texts(own))

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        return self._ask(rows, lambda batch, own: batch.parsed(own))

    def _ask(
        self, rows: Sequence[int], ask: Callable[[Records, list[int]], list[Any]]
    ) -> list[Any]:
        """Each batch's answers for its own among these rows, in the order of `rows`."""
        chosen = self._rows[np.array(rows, np.int64)]
        owners = np.searchsorted(self._starts, chosen, "right") - 1
        answers = np.empty(len(rows), object)
        for owner in np.unique(owners).tolist():
            places = np.flatnonzero(owners == owner)
            own = chosen[places] - self._starts[owner]
            answers[places] = ask(self._batches[owner], own.tolist())
        return list(answers)


class Overlaid(Records):
    """Records with fields that all of them share, as those of a partition do."""

    def __init__(self, records: Records, fields: Mapping[str, str | None]) -> None:
        self._records, self._fields = records, fields
        self.positions, self.dialect = records.positions, records.dialect
        self.header = records.header

    def _narrow(self, start: int, stop: int) -> None:
        self._records = self._records.slice(start, stop)

    def columns(self, wanted: Wanted) -> Columns:
        own = self._records.columns(wanted)
        if not match_names([*wanted.numbers, *wanted.texts], list(self._fields)):
            return own
        shared = {
            name: pl.repeat(text, len(self), dtype=pl.String, eager=True)
            for name, text in self._fields.items()
        }
        return overlaid(own, columns_of(shared, wanted, len(self)))

    def other_numbers(self, known: Collection[str]) -> pl.DataFrame:
        return self._records.other_numbers(known)

    def texts(self, rows: Sequence[int]) -> list[str]:
        return self._records.texts(rows)

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        records = self._records.parsed(rows)
        for record in filter(None, records):
            record |= {
                name: text for name, text in self._fields.items() if record.get(name) is None
            }
        return records

    def sizes(self) -> Ints:
        return self._records.sizes()

    def digest(self, before: int) -> int:
        return self._records.digest(before)


def concatenated(parts: Sequence[Columns]) -> Columns:
    firsts = accumulate((len(part.numbers) for part in parts), initial=0)
    return Columns(
        np.concatenate([part.numbers for part in parts]),
        {name: pl.concat([part.texts[name] for part in parts]) for name in parts[0].texts},
        {
            first + row: reason
            for first, part in zip(firsts, parts, strict=False)
            for row, reason in part.broken.items()
        },
    )


def overlaid(first: Columns, second: Columns) -> Columns:
    """The values of the first, and those of the second where it has none."""
    numbers = np.where(np.isnan(first.numbers), second.numbers, first.numbers)
    texts = {
        name: text.zip_with(text.is_not_null(), second.texts[name])
        for name, text in first.texts.items()
    }
    return Columns(numbers, texts, first.broken)
