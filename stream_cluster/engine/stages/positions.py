"""The position in the input and the kept fields of each stored point, for `inspect --members`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.engine.stages.models import Models
from stream_cluster.pipeline import Batch, Stage
from stream_cluster.snapshot import State

KEPT = "kept "  # before the name of such a field

_FEWEST_TO_PRUNE = 10_000
_MOST_PARTS = 100


class Positions(Stage):
    name = "positions"

    def __init__(self, models: Models) -> None:
        self._models = models

    def restore(self, saved: State | None) -> None:
        self._parts = [pl.read_ipc(saved["table"].tobytes())] if saved else []
        self._count = sum(map(len, self._parts))
        self._prune_at = max(2 * self._count, _FEWEST_TO_PRUNE)

    def snapshot(self) -> State:
        if not self._parts:
            return {}
        may_delete = self._models.fitter.schema.delete_when  # Then nothing of the deleted may stay.
        table = self.table() if may_delete else self._joined()
        # The newer layout of strings would bring along the text of rows that were left out.
        stored = table.write_ipc(None, compat_level=pl.CompatLevel.oldest())
        return {"table": np.frombuffer(stored.getbuffer(), np.uint8)}

    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(events := batch.events) and not self._models.frozen:
            columns = {"id": batch.verdicts.ids, "position": events.positions}
            keys = {} if events.keys is None else {"key": events.keys}
            kept = {KEPT + name: events.texts.get_column(name) for name in batch.schema.keep}
            self._parts.append(pl.DataFrame(columns | keys | kept))
            self._count += len(events)
            if self._count >= self._prune_at:
                self._parts = [self.table()]
                self._count = len(self._parts[0])
                self._prune_at = max(2 * self._count, _FEWEST_TO_PRUNE)
            elif len(self._parts) > _MOST_PARTS:
                self._parts = [self._joined()]
        return (batch,)

    def table(self) -> pl.DataFrame:
        """The `id`, `position`, any `key` and kept fields of the points that are still stored."""
        if not self._parts:
            return pl.DataFrame(schema={"id": pl.Int64, "position": pl.Int64, "key": pl.String})
        table = self._joined()
        if "key" not in table.columns:
            return table.filter(self._is_stored(None, table["id"]))
        # A key that was forgotten numbers its points from the start again.
        table = table.unique(["key", "id"], keep="last", maintain_order=True)
        young = pl.Series(list(self._models.by_key.young), dtype=pl.String).implode()
        is_stored = table["key"].is_in(young).to_numpy(writable=True)  # or may be
        others = table.with_row_index().filter(~is_stored)
        for key, rows in others.group_by("key").agg("index").iter_rows():
            is_stored[rows] = self._is_stored(key, table["id"][rows])
        return table.filter(is_stored)

    def _joined(self) -> pl.DataFrame:
        return pl.concat(self._parts, how="diagonal", rechunk=True)  # `--keep` may have changed.

    def _is_stored(self, key: str | None, ids: pl.Series) -> Any:
        model: Any = (own := self._models.by_key.get(key)) and own.model  # It `StoresPoints`.
        return np.zeros(len(ids), np.bool_) if model is None else model.stored(ids.to_numpy())
