"""One k-means over a whole stream: partitions are summarised apart, and the summaries merged."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame

from stream_cluster import snapshot
from stream_cluster.errors import UsageError
from stream_cluster.models.kmeans import OnlineKMeans
from stream_cluster.spark.inputs import Inputs, Names, check_unchanged

log = logging.getLogger("stream_cluster")

_TO_START_AGAIN = "To learn on with a new checkpoint, pass load(path) as the model, with a new path"


class GlobalKMeans:
    """A function for `foreachBatch` that learns every micro-batch once, into one saved model.

    Parameters
    ----------
    model
        The settings, and whatever it has learnt, to start from. It is not changed.
    path
        The model's file on the driver, replaced atomically after each micro-batch.
        `stream_cluster.load` and `stream-cluster inspect` open it at any time.
    features
        The columns to cluster. Dots reach into structs.
    time
        Timestamps or epoch seconds, for a half-life, which must be a duration.
    """

    def __init__(
        self,
        model: OnlineKMeans,
        path: str | os.PathLike[str],
        *,
        features: Names,
        time: str | None = None,
    ) -> None:
        if not isinstance(model, OnlineKMeans):
            raise UsageError("only k-means can be merged: run DBSCAN with judge_by_key")
        if model.horizon and not model.horizon.timed:
            raise UsageError("partitions share no count of events: give half_life as a duration")
        if "://" in str(path):
            raise UsageError(f"path must be a file on the driver or a mounted disk, not {path}")
        self.path = Path(path)
        self._inputs = Inputs.of(model, features, time)
        self._first_state = self._inputs.first_state(model)
        self._summariser = _Summariser(self._inputs.first_state(model.clone()), self._inputs)

    def __call__(self, batch: DataFrame, batch_id: int) -> None:
        query = batch.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId")
        saved = self._read(query, batch_id)
        if batch_id <= saved["spark"]["batch"]:
            log.info(f"Batch {batch_id} is already in {self.path}.")
            return
        summaries = (
            batch.select(*self._inputs.columns(batch))
            .mapInArrow(self._summariser.partition, "summary binary, rejected long, reason string")
            .collect()
        )
        model = OnlineKMeans.from_state(saved["model"])
        model.alert_rate = self._first_state["settings"]["alert_rate"]
        for part in summaries:
            model.merge(OnlineKMeans.from_state(snapshot.loads(part.summary)))
        if rejected := sum(part.rejected for part in summaries):
            reason = next(part.reason for part in summaries if part.rejected)
            log.warning(f"Batch {batch_id}: rejected {rejected:,} of its rows, such as: {reason}.")

        state = {
            "model": model.to_state(),
            "tally": {"rejected": saved["tally"]["rejected"] + rejected},
            "spark": {"query": query, "batch": batch_id},
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        snapshot.write(self.path, state)

    def _read(self, query: str | None, batch_id: int) -> snapshot.State:
        """The file, if it goes with this query's checkpoint: batch ids mean nothing otherwise."""
        saved: snapshot.State = {
            "model": snapshot.loads(snapshot.dumps(self._first_state)),
            "tally": {"rejected": 0},
            "spark": {"query": query, "batch": -1},
        }
        if self.path.exists():
            saved = snapshot.read(self.path)
        if "spark" not in saved or saved["spark"]["query"] != query:
            raise UsageError(
                f"{self.path} was not written with this query's checkpoint. {_TO_START_AGAIN}"
            )
        if batch_id > (expected := saved["spark"]["batch"] + 1):
            raise UsageError(
                f"the checkpoint is at batch {batch_id}, but {self.path} lacks the batches from "
                f"{expected} on. Put back the newest file, or start with a new checkpoint and path"
            )
        check_unchanged(saved["model"], self._first_state, str(self.path))
        return saved


@dataclass(frozen=True)
class _Summariser:
    """What the executors run."""

    blank_state: snapshot.State
    inputs: Inputs

    def partition(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        model, rejected, reason = OnlineKMeans.from_state(self.blank_state), 0, ""
        for batch in batches:
            rows = self.inputs.rows(batch, model)
            model.update(rows.X, times=rows.times)
            rejected += len(rows.reasons)
            reason = reason or next(iter(rows.reasons.values()), "")
        summary = snapshot.dumps(model.to_state())
        yield pa.record_batch({"summary": [summary], "rejected": [rejected], "reason": [reason]})
