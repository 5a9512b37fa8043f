"""Running a batch clusterer from scikit-learn on the summary."""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.models.arrival import NOISE
from stream_cluster.models.base import Model


class MicroClusters(NamedTuple):
    centers: Matrix
    weights: Floats


@dataclass(frozen=True)
class Reclustering:
    """A clustering of the summary. An event belongs where its nearest micro-cluster does."""

    estimator: Any  # fitted
    labels: Ints  # of the micro-clusters
    _nearest_micro: Model

    def predict(self, X: Any) -> Ints:
        micros = self._nearest_micro.predict(X)
        return np.where(micros == NOISE, NOISE, self.labels[micros])


def label_summary(estimator: Any, points: Matrix, weights: Floats) -> Ints:
    """Fit `estimator`, with the weights if it takes any, and label the points."""
    takes_weights = "sample_weight" in inspect.signature(estimator.fit).parameters
    options = {"sample_weight": weights} if takes_weights else {}
    return np.asarray(estimator.fit_predict(points, **options), np.int64)
