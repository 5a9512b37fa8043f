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
PROVISIONAL_RECORDS = 500  # of a live source: as many as a model's warm-up, which has no scores

_INSPECTED_RECORDS = 300
_INSPECTED_VALUES = 100_000
_MOST_RARE_FIELDS = 200  # that are tracked, since records may bring ever new names
_RARE_SHARE = 0.1
_RECORDS_AT_ONCE = 500
_LISTED_FIELDS = 40


class Sample:
    def __init__(self, batches: Iterable[Records]) -> None:
        self.batches = [records for records in batches if len(records)]
        self._edges = np.cumsum([0, *map(len, self.batches)])
        self._is_complete = len(self) <= 1  # whether `values` has every field of every record
        self._sought: set[str] = set()  # names that options give, which may be of rare fields
        self.values = self.inspect(np.ones(len(self), bool))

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
        return self._tracked(self._values(rows), len(rows))

    def find(self, name: str) -> str | None:
        """The input's own spelling of a field, or of an object that holds fields."""
        if name in self.values:
            return name
        present = list(self.values)
        present += [field[:at] for field in present for at, c in enumerate(field) if c == "."]
        if (index := match_names([name], present).get(name)) is not None:
            return present[index]
        if self._is_complete or name in self._sought or all(one.header for one in self.batches):
            return None
        self._sought.add(name)
        self._inspect_all()
        return self.find(name)

    def _inspect_all(self) -> None:
        self.values, self._is_complete = {}, True
        for start in range(0, len(self), _RECORDS_AT_ONCE):
            stop = min(start + _RECORDS_AT_ONCE, len(self))
            for name, values in self._values(np.arange(start, stop)).items():
                self.values.setdefault(name, []).extend(values)
            tracked = self._tracked(self.values, stop)
            self._is_complete &= len(tracked) == len(self.values)
            self.values = tracked

    def _tracked(self, values: dict[str, list[Any]], count: int) -> dict[str, list[Any]]:
        """Without the rarest of many rare fields in `count` records, unless they were sought."""
        most = min(max(_RARE_SHARE * count, 1), count - 1)
        rare = [name for name in values if len(values[name]) <= most]
        rare.sort(key=lambda name: -len(values[name]))
        sought = tuple(f"{folded(name)}." for name in self._sought)
        dropped = {
            name for name in rare[_MOST_RARE_FIELDS:] if not f"{folded(name)}.".startswith(sought)
        }
        return {name: own for name, own in values.items() if name not in dropped}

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
        raise UsageError(
            f"{option}: there is no field {name!r}{hint}. Fields: {name_list(present)}"
        )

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


def name_list(names: Sequence[str], limit: int = _LISTED_FIELDS) -> str:
    """Names for a message, with any control characters made harmless."""
    shown = [name[:60] if name.isprintable() else ascii(name[:60]) for name in names[:limit]]
    return ", ".join(shown) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
