"""A model's calls under river's names."""

import math
from abc import abstractmethod
from typing import Any

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.models.estimator import Estimator
from stream_cluster.models.results import Verdict, Verdicts
from stream_cluster.models.validation import batch_of_one


class RiverCalls(Estimator):
    @abstractmethod
    def update(self, X: Any, *, times: Any = None) -> Verdicts:
        """Judge and learn each row of `X` in order."""

    @abstractmethod
    def update_one(self, x: Any, *, time: Any = None) -> Verdict: ...

    @abstractmethod
    def predict(self, X: Any) -> Ints: ...

    @abstractmethod
    def anomaly_scores(self, X: Any) -> Floats: ...

    def learn_one(self, x: dict[Any, Any]) -> None:
        self.update_one(x)

    def predict_one(self, x: dict[Any, Any]) -> int:
        return int(self.predict(batch_of_one(x))[0])

    def score_one(self, x: dict[Any, Any]) -> float:
        score = float(self.anomaly_scores(batch_of_one(x))[0])
        return 0.0 if math.isnan(score) else score

    def learn_many(self, X: Any) -> None:
        self.update(X)

    def predict_many(self, X: Any) -> Any:
        """As `predict`, but a frame gets a series of its own library back."""
        labels = self.predict(X)
        if not hasattr(X, "columns"):
            return labels
        import narwhals

        frame = narwhals.from_native(X, eager_only=True)
        series = narwhals.new_series("cluster", labels, backend=frame.implementation)
        return frame.with_columns(series)["cluster"].to_native()
