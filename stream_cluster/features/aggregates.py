"""What a bucket keeps of its records, in bounded space. None of it depends on their order
or on batches, but for sums, which are always added in order of arrival."""

import heapq
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.pipeline.columns import Layout
from stream_cluster.schema.events import OtherNumbers

EXACT_VALUES = 4096  # different ones, up to which `distinct` and `p95` are exact

_SUM, _COUNT, _MAX = range(3)
_CODE_RANGE = 2.0**48  # see `category_codes`


class Distinct:
    """Counts different codes by how small the smallest are: Bar-Yossef et al., 2002."""

    def __init__(self, codes: Sequence[float] = ()) -> None:
        self._codes = set(codes)

    def add(self, codes: list[float]) -> None:
        self._codes.update(codes)
        if len(self._codes) > 2 * EXACT_VALUES:
            self._codes = set(self._smallest())

    def result(self) -> float:
        if len(self._codes) <= EXACT_VALUES:
            return len(self._codes)
        return round(EXACT_VALUES * _CODE_RANGE / self._smallest()[-1])

    def snapshot(self) -> list[Any]:
        return [np.array(self._smallest())]

    def _smallest(self) -> list[float]:
        return heapq.nsmallest(EXACT_VALUES + 1, self._codes)


class Percentile:
    """Counts each value. When there are too many, all lose their last binary digits."""

    def __init__(self, values: Any = (), counts: Any = (), lost_bits: int = 0) -> None:
        self._values, self._counts, self._lost_bits = values, counts, lost_bits
        self._new: list[float] = []

    def add(self, values: list[float]) -> None:
        self._new += values
        if len(self._new) > EXACT_VALUES:
            self._count_new()

    def result(self) -> float:
        """Interpolated between the two nearest values, as pandas does."""
        if not len(self._values):
            values, total = sorted(self._new), len(self._new)
            rank, part = divmod(0.95 * (total - 1), 1)
            pair = values[int(rank) : int(rank) + 2] if values else [np.nan]
        else:
            self._count_new()
            rank, part = divmod(0.95 * (self._counts.sum() - 1), 1)
            places = np.searchsorted(self._counts.cumsum(), [rank, rank + 1], side="right")
            chosen = self._values[places.clip(max=len(self._values) - 1)]
            half_of_lost = (1 << self._lost_bits) // 2  # to the middle of what was rounded down
            pair = (chosen.view(np.int64) | half_of_lost).view(np.float64).tolist()
        return float(pair[0] + part * (pair[-1] - pair[0]))

    def snapshot(self) -> list[Any]:
        self._count_new()
        return [self._values, self._counts, self._lost_bits]

    def _count_new(self) -> None:
        values = np.concatenate([self._values, self._new])
        counts = np.concatenate([self._counts, np.ones(len(self._new))])
        while True:
            rounded = (values.view(np.int64) & -(1 << self._lost_bits)).view(np.float64)
            values, places = np.unique(rounded, return_inverse=True)
            counts = np.bincount(places, counts)
            if len(values) <= EXACT_VALUES:
                break
            self._lost_bits += 1
        self._values, self._counts, self._new = values, counts, []


Sketch = Distinct | Percentile
Sums = dict[str, list[float]]  # the sum and the count of each number that is no feature


class Aggregates:
    """How the columns of a schema are summed up. A bucket has `totals` and `sketches`."""

    def __init__(self, layout: Layout) -> None:
        widths = [span.stop - span.start for span in layout.spans]
        self._names = np.repeat([str(one.aggregate) for one in layout.schema.features], widths)
        self._sketched = np.flatnonzero(np.isin(self._names, ["distinct", "p95"])).tolist()
        self.no_totals = np.zeros((3, layout.width))
        self.no_totals[_MAX] = -np.inf
        self.of_empty_bucket = self.results(self.no_totals[None], [self.sketches()])[0]

    def sketches(self, saved: Sequence[list[Any]] | None = None) -> list[Sketch]:
        return [
            (Distinct if self._names[column] == "distinct" else Percentile)(*state)
            for column, state in zip(
                self._sketched, saved or [[]] * len(self._sketched), strict=True
            )
        ]

    def taken_over(
        self, before: "Aggregates", sources: list[int | None], totals: Floats, old: list[Sketch]
    ) -> tuple[Floats, list[Sketch]]:
        """A bucket's totals and sketches, when column `i` is the old `sources[i]`, or new."""
        own, sketches = self.no_totals.copy(), self.sketches()
        for column, source in enumerate(sources):
            if source is not None:
                own[:, column] = totals[:, source]
                if column in self._sketched:
                    sketches[self._sketched.index(column)] = old[before._sketched.index(source)]
        return own, sketches

    def add(
        self, totals: Floats, sketches: Sequence[list[Sketch]], owners: Ints, readings: Matrix
    ) -> None:
        """Add each row of `readings` to the bucket that `owners` gives for it."""
        for column, name in enumerate(self._names):
            values = readings[:, column]
            present = ~np.isnan(values)
            buckets, values = owners[present], values[present]
            if column in self._sketched:
                place = self._sketched.index(column)
                listed = values[np.argsort(buckets, kind="stable")].tolist()
                bounds = pairwise([0, *np.bincount(buckets).cumsum().tolist()])
                for own, (start, stop) in zip(sketches, bounds, strict=False):
                    own[place].add(listed[start:stop])
            elif name == "max":
                np.maximum.at(totals[:, _MAX, column], buckets, values)
            else:
                np.add.at(totals[:, _SUM, column], buckets, values)
                totals[:, _COUNT, column] += np.bincount(buckets, minlength=len(totals))

    def results(self, totals: Floats, sketches: Sequence[list[Sketch]]) -> Matrix:
        """A row for each bucket. A mean, maximum or percentile of no values is NaN."""
        sums, counts, largest = totals[:, _SUM], totals[:, _COUNT], totals[:, _MAX]
        means = sums / np.where(counts > 0, counts, np.nan)
        results = np.where(self._names == "mean", means, sums)
        results = np.where(
            self._names == "max", np.where(largest > -np.inf, largest, np.nan), results
        )
        for place, column in enumerate(self._sketched):
            results[:, column] = [own[place].result() for own in sketches]
        return results

    def completed(self, results: Floats, earlier: Floats, lacking: float) -> Floats:
        """As if a bucket's `lacking` share of records had been like those of an earlier one."""
        kept = np.where(np.isin(self._names, ["mean", "p95"]), 1 - lacking, 1)
        mixed = kept * results + lacking * earlier
        mixed = np.where(
            np.isin(self._names, ["max", "distinct"]), np.fmax(results, earlier), mixed
        )
        return np.where(np.isnan(mixed), results, mixed)


def add_others(sums: Sequence[Sums], owners: Ints, others: OtherNumbers) -> None:
    """Add each event's other numbers to the bucket that `owners` gives for it."""
    events, fields, values = others.cells()
    pairs, places = np.unique(owners[events] * len(others.names) + fields, return_inverse=True)
    buckets, fields = np.divmod(pairs, len(others.names))
    entries = [
        sums[bucket].setdefault(others.names[field], [0.0, 0.0])
        for bucket, field in zip(buckets.tolist(), fields.tolist(), strict=True)
    ]
    totals = np.array(entries).reshape(-1, 2)
    np.add.at(totals[:, _SUM], places, values)
    totals[:, _COUNT] += np.bincount(places)
    for entry, total in zip(entries, totals.tolist(), strict=True):
        entry[:] = total


def other_means(sums: Sequence[Sums]) -> OtherNumbers | None:
    """With an event for each bucket."""
    index: dict[str, int] = {}
    cells = [
        (bucket, index.setdefault(name, len(index)), total / count)
        for bucket, own in enumerate(sums)
        for name, (total, count) in sorted(own.items())
    ]
    if not cells:
        return None
    buckets, fields, means = map(np.array, zip(*cells, strict=True))
    return OtherNumbers.of([f"mean({name})" for name in index], len(sums), (buckets, fields, means))
