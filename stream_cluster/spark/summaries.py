"""The parts of a global k-means: a state fitted to a sample, and the summaries of partitions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame

from stream_cluster import snapshot
from stream_cluster.engine.fitting import Fit
from stream_cluster.engine.inputs import Inputs
from stream_cluster.engine.preparing import time_stages
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.kmeans import OnlineKMeans
from stream_cluster.options import Options
from stream_cluster.pipeline import Pipeline
from stream_cluster.schema import SAMPLE_RECORDS, Sample, Schema
from stream_cluster.schema.inference import Inference
from stream_cluster.spark.columns import FeatureColumns, blank_state
from stream_cluster.spark.packing import packed, unpacked


def first_rows(rows: DataFrame, count: int) -> pl.DataFrame:
    """Those of each partition, so that no one partition decides the scaling."""
    parcels = rows.mapInArrow(partial(_first_rows, count=count), "layout binary, rows binary")
    if found := parcels.collect():
        return pl.DataFrame(unpacked(found[0].layout, (parcel.rows for parcel in found)))
    return pl.DataFrame()


def fitted_state(model: Model, inputs: FeatureColumns, sample: pl.DataFrame) -> RunState:
    """A blank state, with the features and scaling that `Engine` would take from these rows."""
    if sample.is_empty():
        raise UsageError("there are no rows")
    records = inputs.records(sample.gather_every(1 + (len(sample) - 1) // SAMPLE_RECORDS))
    state = blank_state(model, Inference(inputs.request, Sample([records])).schema)
    readings = Inputs(state.extractor.extract(records).events.readings)
    fit = state.models.fitter.fit(readings, SAMPLE_RECORDS)
    state.models.usual_fit = fit._replace(is_final=True)
    state.models.open(None)
    return state


def learn(
    state: RunState,
    inputs: FeatureColumns,
    frames: Iterable[pl.DataFrame],
    *,
    only_times: bool = False,
) -> str:
    """Returns the reason why the first rejected row was rejected, if any was."""
    stages = time_stages(state.models, Options(fields=inputs.request.fields))
    pipeline, reason = Pipeline(stages if only_times else [*stages, state.models], state.stages), ""
    for frame in frames:
        for part in frame.iter_slices(min(state.extractor.most_records, max(len(frame), 1))):
            for batch in pipeline.results(state.extractor.extract(inputs.records(part))):
                state.tally.rejected += 0 if only_times else len(batch.rejects)
                reason = reason or next((reject.reason for reject in batch.rejects), "")
    state.stages |= pipeline.snapshot()
    return reason


def merge(state: RunState, summaries: Sequence[RunState]) -> None:
    """The stream's clock becomes that of the partition which has got furthest."""
    own = state.models.by_key[None]
    for summary in summaries:
        state.tally.rejected += summary.tally.rejected
        if theirs := summary.models.by_key.get(None):
            cast(OnlineKMeans, own.model).merge(cast(OnlineKMeans, theirs.model))
            own.events, own.anomalies = own.events + theirs.events, own.anomalies + theirs.anomalies
            if theirs.time is not None and theirs.time >= (own.time or -np.inf):
                own.time, state.stages = theirs.time, summary.stages


@dataclass(frozen=True)
class Summariser:
    """What the executors run. Each partition starts at the stream's time, with its scaling."""

    blank: Model
    schema: Schema
    fit: Fit
    stages: bytes
    inputs: FeatureColumns

    @classmethod
    def like(cls, state: RunState, inputs: FeatureColumns) -> Self:
        models, stages = state.models, snapshot.dumps(state.stages)
        return cls(models.fitter.template, state.schema, models.by_key[None].fit, stages, inputs)

    def of_partitions(self, rows: DataFrame) -> list[tuple[RunState, str]]:
        """Each summary, with the reason for one of the rows that it rejected."""
        found = rows.mapInArrow(self._partition, "summary binary, reason string").collect()
        return [(RunState.restored(snapshot.loads(row.summary)), row.reason) for row in found]

    def _partition(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        state = blank_state(self.blank, self.schema)
        state.models.usual_fit, state.stages = self.fit, snapshot.loads(self.stages)
        reason = learn(state, self.inputs, map(pl.DataFrame, batches))
        yield pa.record_batch({"summary": [snapshot.dumps(state.snapshot())], "reason": [reason]})


def _first_rows(batches: Iterable[pa.RecordBatch], count: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if len(head := batch[:count]):
            count -= len(head)
            yield pa.record_batch(packed(pa.Table.from_batches([head])))
