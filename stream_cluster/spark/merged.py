"""One k-means over a whole stream: partitions are summarised apart, and the summaries merged."""

import io
import logging
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from pyspark.sql import DataFrame

from stream_cluster import snapshot
from stream_cluster.engine.state import RunState
from stream_cluster.errors import UsageError
from stream_cluster.models.kmeans import OnlineKMeans
from stream_cluster.spark.columns import FeatureColumns, Names, Selection, as_names, has_rates
from stream_cluster.spark.summaries import Summariser, first_rows, fitted_state, learn, merge

log = logging.getLogger("stream_cluster")

_TO_START_AGAIN = "To learn on with a new checkpoint, pass load(path) as the model, with a new path"
_SCHEME = re.compile(r"[A-Za-z][\w+.-]+:")  # one letter would be a Windows drive
_ENOUGH_ROWS = 1_000  # to fix the features and the scaling for good
_ROWS_TO_SET_CLOCK = 32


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
        Columns, or terms such as `log(bytes)`, as for `Engine`. Dots reach into structs.
    time
        Timestamps or epoch seconds, for a half-life, which must be a duration.
    scale, incomplete
        As for `Engine`, but a row that lacks a feature is rejected unless `fill` is asked for.
    """

    def __init__(
        self,
        model: OnlineKMeans,
        path: str | os.PathLike[str],
        *,
        features: Names,
        time: str | None = None,
        scale: Literal["auto", "none", "standard", "robust"] = "auto",
        incomplete: Literal["fill", "reject"] | None = None,
    ) -> None:
        if not isinstance(model, OnlineKMeans):
            raise UsageError("only k-means can be merged: run DBSCAN with judge_by_key")
        if model.horizon and not model.horizon.timed:
            raise UsageError("partitions share no count of events: give half_life as a duration")
        if _SCHEME.match(os.fspath(path)):
            raise UsageError(f"path must be a file on the driver or a mounted disk, not {path}")
        self.path, self._blank = Path(path), model.clone()
        self._inputs = FeatureColumns.of(model, features, time, scale=scale, incomplete=incomplete)
        if has_rates(as_names(features)):
            raise UsageError("partitions share no order, so rate() needs judge_by_key")
        trained = self._inputs.trained_state(model)
        self._first = snapshot.dumps(trained.snapshot()) if trained else None

    def __call__(self, batch: DataFrame, batch_id: int) -> None:
        query = batch.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId")
        saved = self._read(query, batch_id)
        if batch_id <= saved["spark"]["batch"]:
            log.info(f"Batch {batch_id} is already in {self.path}.")
            return
        inputs = self._inputs.found_in(selection := Selection(batch))
        rows, own = selection.rows(), {"query": query, "batch": batch_id}
        state, early_rows = None, None
        if "models" in saved or "early_rows" not in saved["spark"]:
            state = RunState.restored(saved)
            inputs.carry_on(state, self._blank, str(self.path))
        if "early_rows" in saved["spark"]:
            state, early_rows = self._begin(inputs, saved["spark"]["early_rows"], rows)

        if state and early_rows is None:
            summaries = Summariser.like(state, inputs).of_partitions(rows)
            merge(state, [summary for summary, _ in summaries])
            if rejected := sum(summary.tally.rejected for summary, _ in summaries):
                why = next(reason for _, reason in summaries if reason)
                log.warning(f"Batch {batch_id}: rejected {rejected:,} of its rows, such as: {why}.")
        kept = {} if early_rows is None else {"early_rows": early_rows}
        stored = state.snapshot() if state else {"model": self._blank.to_state()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        snapshot.write(self.path, stored | {"spark": own | kept})

    def _begin(
        self, inputs: FeatureColumns, early_rows: np.ndarray | None, rows: DataFrame
    ) -> tuple[RunState | None, np.ndarray | None]:
        """Until enough rows have come, they are kept, and the model is made anew from them all.

        Returns the rows to keep. If there are none, the state has still to learn this batch.
        """
        early = [] if early_rows is None else [pl.read_ipc(early_rows.tobytes())]
        sample = pl.concat([*early, first_rows(rows, _ENOUGH_ROWS)], how="diagonal")
        if len(sample) >= _ENOUGH_ROWS:
            state = fitted_state(self._blank, inputs, sample)
            learn(state, inputs, early or [sample[:_ROWS_TO_SET_CLOCK]], only_times=not early)
            return state, None
        sample.write_ipc(file := io.BytesIO())
        kept = np.frombuffer(file.getvalue(), np.uint8)
        try:
            state = fitted_state(self._blank, inputs, sample)
        except UsageError:  # Later rows may have the features.
            return None, kept
        learn(state, inputs, [sample])
        return state, kept

    def _read(self, query: str | None, batch_id: int) -> snapshot.State:
        """The file, if it goes with this query's checkpoint: batch ids mean nothing otherwise."""
        own = {"query": query, "batch": -1}
        if self.path.exists():
            saved = snapshot.read(self.path)
        elif self._first:
            saved = snapshot.loads(self._first) | {"spark": own}
        else:
            saved = {"spark": own | {"early_rows": None}}
        if "spark" not in saved or saved["spark"]["query"] != query:
            raise UsageError(
                f"{self.path} was not written with this query's checkpoint. {_TO_START_AGAIN}"
            )
        if batch_id > (expected := saved["spark"]["batch"] + 1):
            raise UsageError(
                f"the checkpoint is at batch {batch_id}, but {self.path} lacks the batches from "
                f"{expected} on. Put back the newest file, or start with a new checkpoint and path"
            )
        return saved
