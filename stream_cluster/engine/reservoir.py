"""A bounded sample of a stream's events, which does not depend on where batches end."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.schema import Events
from stream_cluster.snapshot import State

_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, which stands in for chance.
_MOST_PARTS = 100
_NUMBERS = {"cluster": pl.Int64, "priority": pl.Float64}  # The other columns hold text.


class Reservoir:
    """It keeps the events of highest priority, in order of arrival.

    They are spread evenly over the stream. If it is `by_cluster`, each cluster gets an equal share
    and later events are likelier to stay, so that rare clusters and today's are all there.
    """

    def __init__(self, most_events: int, most_values: int, *, by_cluster: bool = False) -> None:
        self._most_events, self._most_values = most_events, most_values
        self._by_cluster = by_cluster
        self.restore(None)

    def restore(self, saved: State | None) -> None:
        self.seen: int = saved["seen"] if saved else 0
        self._parts = [(_table(saved["table"]), saved["readings"])] if saved else []
        self._lowest = 0.0  # No event of a lower priority can get in.

    def snapshot(self) -> State | None:
        if not self._parts:
            return None
        table, readings = self._best()
        return {"seen": self.seen, "readings": readings, "table": table.to_dict(as_series=False)}

    def add(
        self, events: Events, labels: Ints, texts: Mapping[str, pl.Series] | None = None
    ) -> None:
        if self._parts and self._parts[0][1].shape[1] != events.readings.shape[1]:
            self.restore(None)  # A live source's features have changed.
        ordinals = np.arange(self.seen + 1, self.seen + 1 + len(events))
        self.seen += len(events)
        priorities = ordinals * _GOLDEN % 1 * (ordinals if self._by_cluster else 1)
        rows = np.flatnonzero(priorities > self._lowest)
        if len(rows):
            named = {"key": events.keys, "entity": events.entities}
            columns = {name: None if own is None else own[rows] for name, own in named.items()}
            columns |= {name: own[rows] for name, own in (texts or {}).items()}
            table = _table(columns | {"cluster": labels[rows], "priority": priorities[rows]})
            self._parts.append((table, events.readings[rows]))
        if events.deletes is not None and events.deletes.any():
            self._erase_deleted(events, rows)
        held = sum(len(table) for table, _ in self._parts)
        if held and (held > 2 * self._most() or len(self._parts) > _MOST_PARTS):
            self._best()

    def events(self) -> tuple[pl.DataFrame, Matrix]:
        """Each one's `key`, `cluster` on arrival and texts; and its readings. It must have some."""
        table, readings = self._best()
        is_there = np.asarray(~np.isnan(readings).all(axis=1))
        return table.filter(is_there), readings[is_there]

    def _most(self) -> int:
        width: int = self._parts[0][1].shape[1]
        return min(self._most_events, self._most_values // width)

    def _best(self) -> tuple[pl.DataFrame, Matrix]:
        """Join the parts into one, of the events that stay."""
        most, priority = self._most(), pl.col("priority")
        if len(self._parts) > 1 or len(self._parts[0][0]) > most:
            rank = priority.rank("ordinal", descending=True).over("key", "cluster")
            table = pl.concat([table for table, _ in self._parts]).with_row_index()
            table = table.bottom_k(most, by=[rank, -priority] if self._by_cluster else -priority)
            table = table.sort("index")
            rows, kept = table["index"].to_numpy().astype(np.int64), []
            for _, readings in self._parts:
                kept.append(readings[rows[(rows >= 0) & (rows < len(readings))]])
                rows = rows - len(readings)
            self._parts = [(table.drop("index"), np.concatenate(kept))]
            if len(table) == most and not self._by_cluster:
                self._lowest = float(table["priority"].to_numpy().min())
        return self._parts[0]

    def _erase_deleted(self, events: Events, rows: Ints) -> None:
        """Blank rows keep their places, or what takes them would depend on the batches."""
        assert events.deletes is not None and events.entities is not None
        deletes = np.flatnonzero(events.deletes)
        deleted_at = dict(zip(events.entities[deletes], deletes.tolist(), strict=True))
        for index, (table, readings) in enumerate(self._parts):
            last = table["entity"].replace_strict(deleted_at, default=-1).fill_null(-1).to_numpy()
            is_of_this_batch = len(rows) and index == len(self._parts) - 1
            if (is_erased := last >= (rows if is_of_this_batch else 0)).any():
                texts = pl.when(pl.Series(~is_erased)).then(pl.exclude("key", *_NUMBERS))
                blanked = np.where(is_erased[:, None], np.nan, readings)
                self._parts[index] = table.with_columns(texts.name.keep()), blanked


def _table(columns: State) -> pl.DataFrame:
    return pl.DataFrame(columns, {name: _NUMBERS.get(name, pl.String) for name in sorted(columns)})
