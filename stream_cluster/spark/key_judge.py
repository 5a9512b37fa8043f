"""What an executor does with one key's rows of a micro-batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.streaming.state import GroupState

from stream_cluster import snapshot
from stream_cluster.engine.changing_fields import change_schema
from stream_cluster.engine.preparing import feature_stages, time_stages
from stream_cluster.engine.settings import span_of
from stream_cluster.engine.stages.provisional import ProvisionalSchema
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.formats.records import Records
from stream_cluster.models.base import Model
from stream_cluster.options import Options
from stream_cluster.pipeline import Batch, Pipeline
from stream_cluster.schema import Sample, Schema
from stream_cluster.schema.inference import Inference
from stream_cluster.spark.columns import FeatureColumns, blank_state
from stream_cluster.spark.packing import packed, unpacked

VERDICT = {
    "cluster": types.LongType(),
    "score": types.DoubleType(),
    "anomaly": types.BooleanType(),
    "late": types.BooleanType(),
    "rejected": types.StringType(),
}

_ROWS_AT_ONCE = 131_072


class _Verdicts:
    def __init__(self, count: int) -> None:
        self.clusters, self.scores = np.zeros(count, np.int64), np.full(count, np.nan)
        self.anomalies, self.is_judged = np.zeros((2, count), np.bool_)
        self.reasons: dict[int, str] = {}

    def add(self, batch: Batch) -> None:
        if len(batch.events):
            rows, verdicts = batch.events.positions.to_numpy(), batch.verdicts
            self.clusters[rows], self.scores[rows] = verdicts.labels, verdicts.scores
            self.anomalies[rows], self.is_judged[rows] = verdicts.anomalies, True
        self.reasons |= {int(reject.position): reject.reason for reject in batch.rejects}

    def columns(self, late: np.ndarray) -> dict[str, pa.Array]:
        rejected, count = pa.nulls(len(late), pa.string()), len(late)
        if self.reasons:
            rejected = pa.array([self.reasons.get(row) for row in range(count)], pa.string())
        return {
            "cluster": pa.array(self.clusters, mask=~self.is_judged),
            "score": pa.array(self.scores, mask=np.isnan(self.scores)),
            "anomaly": pa.array(self.anomalies, mask=~self.is_judged),
            "late": pa.array(late, mask=~self.is_judged),
            "rejected": rejected,
        }


@dataclass(frozen=True)
class KeyJudge:
    model: Model  # blank
    trained: bytes | None  # the snapshot that each key starts from
    schema: Schema | None  # unless each key's first rows must tell
    inputs: FeatureColumns
    order_by: str
    order: str  # These are names in the selection.
    copied: list[str]

    @cached_property
    def _options(self) -> Options:
        return Options(fields=self.inputs.request.fields)

    def micro_batch(
        self, key: Any, parts: Iterable[pd.DataFrame], stored: GroupState
    ) -> Iterator[pd.DataFrame]:
        if stored.hasTimedOut:
            stored.remove()
            return
        table = self._rows_in_order(parts)
        saved, last = stored.get if stored.exists else (self.trained, None)
        state = self._restored(saved) if saved else None

        verdicts, order = _Verdicts(len(table)), table[self.order].fill_null(0).to_numpy()
        unordered = table[self.order].null_count  # They come first.
        verdicts.reasons = dict.fromkeys(range(unordered), f"{self.order_by} is missing")
        records = self.inputs.records(table)
        if state := self._judge(state, records.slice(unordered, len(table)), verdicts):
            latest = last
            if len(judged := order[verdicts.is_judged]):
                latest = judged[-1].item() if last is None else max(judged[-1].item(), last)
            stored.update((snapshot.dumps(state.snapshot()), latest))
            self._set_timeout(stored, state)

        late = np.zeros(len(table), np.bool_) if last is None else order < last
        copied = {name: table[name] for name in self.copied}
        yield pd.DataFrame(packed(pa.table(copied | verdicts.columns(late))))

    def _rows_in_order(self, parts: Iterable[pd.DataFrame]) -> pa.Table:
        """A shuffle delivers rows in any order, so ties are settled by their other values."""
        parcels = pd.concat(parts).dropna(subset="rows")  # The others only carry the time.
        table = unpacked(parcels["layout"].iloc[0], parcels["rows"])
        if not table[self.order].null_count:
            order = table[self.order].to_numpy()
            if (order[1:] > order[:-1]).all():  # as when a key keeps to one partition of a topic
                return table
            rows = np.argsort(order, kind="stable")
            if (np.diff(order[rows]) != 0).all():
                return table.take(rows)
        names = list(dict.fromkeys([self.order, *table.column_names]))
        return table.take(pl.DataFrame(table).select(pl.arg_sort_by(names)).to_series().to_numpy())

    def _restored(self, saved: bytes) -> RunState:
        state = RunState.restored(snapshot.loads(saved), like=self.model)
        if (
            self.schema
            and state.models.can_change_features
            and self.schema.terms != state.schema.terms
        ):
            change_schema(state, self.schema)
        self.inputs.carry_on(state, self.model, "the checkpoint")
        return state

    def _judge(
        self, state: RunState | None, records: Records, verdicts: _Verdicts
    ) -> RunState | None:
        """None if the key still has no state, because none of its rows has had the features."""
        if state is None:
            state, records = self._first_state(records, verdicts)
        if state is not None:
            stages = [
                *time_stages(state.models, self._options),
                *feature_stages(state.schema, live=False),
                state.models,
            ]
            provisional = ProvisionalSchema(state, self.inputs.request, learners=stages)
            pipeline, done = Pipeline([provisional, *stages], state.stages), 0
            while done < len(records):
                size = min(_ROWS_AT_ONCE, state.extractor.most_records)
                batch = state.extractor.extract(records.slice(done, done + size))
                done += size
                for judged in pipeline.results(batch):
                    verdicts.add(judged)
            state.stages |= pipeline.snapshot()
        return state

    def _first_state(
        self, records: Records, verdicts: _Verdicts
    ) -> tuple[RunState | None, Records]:
        """A new key's state, and the records that are left for it.

        As on a pipe, the first usable record gives the features, and later ones may revise them.
        """
        if self.schema:
            return blank_state(self.model, self.schema), records
        for row in range(len(records)):
            try:
                inference = Inference(self.inputs.request, Sample([records.slice(row, row + 1)]))
                inference.check_mostly_good()
            except UsageError as error:
                verdicts.reasons[records.positions[row]] = str(error)
            else:
                state = blank_state(self.model, inference.schema)
                state.is_provisional, state.inferred_from = True, 1
                return state, records.slice(row, len(records))
        return None, records

    def _set_timeout(self, stored: GroupState, state: RunState) -> None:
        fields = self.inputs.request.fields
        if span := span_of(fields.forget_keys_after):
            milliseconds = max(1, round(1000 * span.length))
            if not fields.time:
                stored.setTimeoutDuration(milliseconds)
                return
            own = state.models.by_key.get(None)
            latest = min(1000 * ((own and own.time) or 0), 1e14)
            stored.setTimeoutTimestamp(
                max(int(latest), stored.getCurrentWatermarkMs()) + milliseconds
            )
