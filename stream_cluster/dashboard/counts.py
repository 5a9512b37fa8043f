"""How many events each cluster has had in each period of a run.

Periods are of time, or else of events. They grow longer when too many have an event, so a stray
time costs one period, and the result does not depend on where batches end.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.results import Change
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

_MOST_PERIODS, _FEWEST_FOR_A_TREND = 150, 10
# Each length is a multiple of the one before. Beyond a day, they double.
_LONGER = {1: 5, 5: 2, 10: 3, 30: 2, 60: 5, 300: 2, 600: 3, 1800: 2, 3600: 3}
_RECENT = 0.2  # of the periods
_RISEN, _DEVIATIONS = 2, 4  # times what was expected, and so far beyond chance
_MOST_PARTS, _MOST_WAITING = 100, 200_000  # before they are summed up
_CELL = {"key": pl.String, "id": pl.Int64, "period": pl.Int64}
_COLUMNS = _CELL | {"count": pl.Int64, "first": pl.Int64}


class Counts:
    def __init__(self, saved: State | None) -> None:
        self._length: int = saved["length"] if saved else 1
        self._table = pl.read_ipc(saved["table"].tobytes()) if saved else pl.DataFrame([], _COLUMNS)
        self._parts: list[pl.DataFrame] = []
        self._heirs: list[tuple[Key, int, int]] = []  # an id that is gone, and who has its events

    def snapshot(self) -> State:
        stored = self._summed().write_ipc(None, compat_level=pl.CompatLevel.oldest())
        return {"length": self._length, "table": np.frombuffer(stored.getbuffer(), np.uint8)}

    def add(self, keys: pl.Series | None, labels: Ints, times: Floats | None, before: int) -> None:
        events = np.arange(before, before + len(labels))
        periods = (events if times is None else np.floor(times).astype(np.int64)) // self._length
        columns = {"key": keys, "id": labels, "period": periods, "count": 1, "first": events + 1}
        self._parts.append(pl.DataFrame(columns, _COLUMNS))
        waiting = sum(map(len, self._parts))
        if len(self._parts) > _MOST_PARTS or waiting > _MOST_WAITING + len(self._table):
            self._summed()

    def note(self, key: Key, change: Change) -> None:
        if change.kind == "merged":
            self._heirs += [(key, other, change.cluster) for other in change.others]
        elif change.kind == "died":
            self._heirs.append((key, change.cluster, NOISE))

    def forget(self, keys: Iterable[Key]) -> None:
        """Their periods stay, or the length would depend on when they were last summed up."""
        stays = ~pl.col("key").is_in(list(keys))
        ids = pl.when(stays).then("id").otherwise(NOISE)
        self._table = self._summed().with_columns(pl.when(stays).then("key"), ids)

    def view(self, key: Key) -> tuple[dict[str, Any], pl.DataFrame]:
        """All the key's events by period; and a row for each cluster, with its trend."""
        own, count = self._summed().filter(pl.col("key").eq_missing(key)), pl.col("count")
        totals = own.group_by("period").agg(count.sum()).sort("period")
        periods, early = totals["period"], math.floor((1 - _RECENT) * len(totals))
        index = pl.col("period").rank("dense").cast(pl.Int64) - 1
        recent = count.filter((pl.col("period") >= early) & (len(totals) >= _FEWEST_FOR_A_TREND))
        found = own.with_columns(index).group_by("id")
        figures = {"total": count.sum(), "late": recent.sum(), "since": pl.min("period")}
        table = found.agg("period", "count", pl.min("first"), **figures)
        late, lately = pl.col("late"), len(totals) - early
        expected = (pl.col("total") - late) * lately / (early - pl.col("since")).clip(lately)
        excess = (late - expected) / (expected + 1).sqrt()
        is_rising = (expected > 0) & (late >= _RISEN * expected) & (excess >= _DEVIATIONS)
        stream = {"length": self._length, "starts": periods.to_numpy() * self._length}
        stream |= {"counts": totals["count"].to_numpy(), "early": early}
        return stream, table.with_columns(rise=pl.when(is_rising).then(late / expected))

    def _summed(self) -> pl.DataFrame:
        if not (self._parts or self._heirs):
            return self._table
        table, heirs = pl.concat([self._table, *self._parts]), dict[tuple[Key, int], int]()
        for key, gone, heir in reversed(self._heirs):
            heirs[key, gone] = heirs.get((key, heir), heir)
        table, self._parts, self._heirs = _cells(table), [], []
        rows = [(*gone, heir) for gone, heir in heirs.items()]
        moves = pl.DataFrame(rows, {"key": pl.String, "id": pl.Int64, "heir": int}, orient="row")
        table = table.join(moves, ["key", "id"], "left", nulls_equal=True)
        table = table.with_columns(id=pl.coalesce("heir", "id"))
        while table["period"].n_unique() > _MOST_PERIODS:
            factor = _LONGER.get(self._length, 2)
            table, self._length = (
                table.with_columns(pl.col("period") // factor),
                self._length * factor,
            )
        self._table = _cells(table).sort(*_CELL)
        return self._table


def _cells(table: pl.DataFrame) -> pl.DataFrame:
    return table.group_by(*_CELL).agg(pl.sum("count"), pl.min("first"))
