"""The records that a schema is inferred from, and the fields that they have."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats.combined import concatenated
from stream_cluster.formats.names import folded, leaves, match_names
from stream_cluster.formats.records import MAX_FIELDS, Columns, Records, Wanted

SAMPLE_RECORDS = 10_000

_INSPECTED_RECORDS = 300
_INSPECTED_VALUES = 100_000
_LISTED_FIELDS = 40


class Sample:
    def __init__(self, batches: Iterable[Records]) -> None:
        self.batches = [records for records in batches if len(records)]
        self._edges = np.cumsum([0, *map(len, self.batches)])
        self.values = self.inspect(np.ones(len(self), bool))
        self._exhaustive = len(self) <= 1

    def __len__(self) -> int:
        return int(self._edges[-1])

    def columns(self, wanted: Wanted) -> Columns:
        return concatenated([records.columns(wanted) for records in self.batches])

    def texts(self, name: str) -> pl.Series:
        return self.columns(Wanted({}, [name])).texts[name]

    def inspect(self, among: Flags) -> dict[str, list[Any]]:
        """Each field's values in some of these records, which are too many to look at each."""
        rows = np.flatnonzero(among)
        width = sum(
            len(value) if isinstance(value, list) else 1
            for values in self._values(rows[:1]).values()
            for value in values
        )
        count = min(_INSPECTED_RECORDS, max(_INSPECTED_VALUES // max(width, 1), 10))
        if len(rows) > count:
            # At random, since a fixed stride could meet only one of several alternating kinds.
            rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
        return self._values(rows)

    def find(self, name: str) -> str | None:
        """The input's own spelling of a field, or of an object that holds fields."""
        if name in self.values:
            return name
        present = list(self.values)
        present += [field[:at] for field in present for at, c in enumerate(field) if c == "."]
        if (index := match_names([name], present).get(name)) is not None:
            return present[index]
        if self._exhaustive:
            return None
        self._exhaustive = True
        if not all(records.header for records in self.batches):
            self.values = self._values(np.arange(len(self)))
        return self.find(name)

    def check_readable(self) -> None:
        broken = self.columns(Wanted({}, [])).broken
        if len(broken) == len(self):
            raise UsageError(f"none of the first records can be read. The first: {broken[0]}")

    def resolve(self, name: str, option: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        present = list(self.values)
        loose = {folded(field.rpartition(".")[2]): field for field in present}
        loose |= {folded(field): field for field in present}
        near = get_close_matches(folded(name), loose, n=1, cutoff=0.5)
        hint = f" (did you mean {loose[near[0]]!r}?)" if near else ""
        raise UsageError(f"{option}: there is no field {name!r}{hint}. Fields: {listed(present)}")

    def resolve_all(self, names: Sequence[str], option: str) -> tuple[str, ...]:
        found = (self.resolve(name.strip(), option) for name in self.rejoined(names))
        return tuple(dict.fromkeys(found))

    def rejoined(self, names: Sequence[str]) -> list[str]:
        """A name that holds commas reaches here in pieces, and is put together again."""
        commas = {
            tuple(folded(part) for part in field.split(",")): field
            for field in self.values
            if "," in field
        }
        whole, rest = [], list(names)
        while rest:
            starts = (p for p in commas if tuple(map(folded, rest[: len(p)])) == p)
            parts = next(starts, None)
            whole.append(commas[parts] if parts else rest[0])
            del rest[: len(parts) if parts else 1]
        return whole

    def resolve_optional(self, names: Sequence[str], option: str) -> tuple[str, ...]:
        """For fields that a record may lack. A sample of one cannot show that a name is wrong."""
        if len(self) > 1:
            return self.resolve_all(names, option)
        return tuple(self.find(name) or name for name in names)

    def _values(self, rows: Ints) -> dict[str, list[Any]]:
        values: dict[str, list[Any]] = {}
        for records, first in zip(self.batches, self._edges, strict=False):
            own = rows[(rows >= first) & (rows < first + len(records))] - first
            # A later file may spell the same header another way.
            known = list(values)
            spelling = {new: known[at] for new, at in match_names(records.header, known).items()}
            for record in records.parsed(own.tolist()):
                for name, value in leaves(record or {}):
                    values.setdefault(spelling.get(name, name), []).append(value)
        return values


def check_width(width: int) -> None:
    if width > MAX_FIELDS:
        raise UsageError(f"{width:,} features are past the limit of {MAX_FIELDS:,}")


def listed(names: Sequence[str], limit: int = _LISTED_FIELDS) -> str:
    """Names for a message, with any control characters made harmless."""
    shown = [name[:60] if name.isprintable() else ascii(name[:60]) for name in names[:limit]]
    return ", ".join(shown) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
