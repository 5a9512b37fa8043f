"""The verdicts of a run as a frame, row for row with the one that it read."""

from collections.abc import Iterable
from typing import Any

import narwhals
import numpy as np

from stream_cluster.pipeline import Batch, Stage


class Labels(Stage):
    def __init__(self, count: int) -> None:
        self._clusters, self._scores = np.full(count, -1), np.full(count, np.nan)
        self._anomalies = np.zeros(count, np.bool_)
        self._reasons = np.full(count, "left out by where", object)

    def process(self, batch: Batch) -> Iterable[Batch]:
        if len(batch.events):
            rows, verdicts = batch.events.positions.to_numpy(), batch.verdicts
            self._clusters[rows], self._scores[rows] = verdicts.labels, verdicts.scores
            self._anomalies[rows], self._reasons[rows] = verdicts.anomalies, None
        for reject in batch.rejects:
            self._reasons[int(reject.position)] = reject.reason
        return (batch,)

    def like(self, frame: Any) -> Any:
        """A frame of the same library, with the same index."""
        backend = narwhals.from_native(frame, eager_only=True).implementation
        columns = {"cluster": self._clusters, "score": self._scores, "anomaly": self._anomalies}
        labelled = narwhals.from_dict(columns, backend=backend)
        reasons = narwhals.new_series(
            "rejected", self._reasons.tolist(), narwhals.String, backend=backend
        )
        native = labelled.with_columns(narwhals.col("score").fill_nan(None), reasons).to_native()
        return native.set_axis(frame.index) if hasattr(frame, "index") else native
