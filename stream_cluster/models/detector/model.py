"""The public face of the detector."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
from river import base

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.needs import Needs
from stream_cluster.compiled import NONE
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE, ResultBuffer
from stream_cluster.models.base import Model
from stream_cluster.models.detector import stream
from stream_cluster.models.detector.describe import describe, explain, take_changes
from stream_cluster.models.detector.evidence import EVIDENCE
from stream_cluster.models.detector.state import SAMPLE, export_stream, import_stream, new_stream
from stream_cluster.models.detector.view import WARM_UP
from stream_cluster.models.results import ClusterReport, Verdict, Verdicts
from stream_cluster.models.threshold import Threshold
from stream_cluster.models.validation import NO_COLUMN, as_seconds, batch_of_one, seconds
from stream_cluster.snapshot import State

MOST_FEATURES = 4096  # each takes about 30 kB
_EVIDENCE_ROWS = 64  # flagged events for each call of the kernel
_WORK = np.empty((2, SAMPLE))  # shared by single events, whose kernel keeps the GIL


class Detector(Model, base.AnomalyDetector):
    """Finds anomalies in series and in independent events, in any units and with no tuning.

    Each feature is looked at in several views, such as its value, its recent means and its
    departure from the time of day. Each view keeps micro-clusters of what it has seen, and a band
    that it usually stays in. The features are also compared, all together, with earlier events.

    Parameters
    ----------
    sensitivity
        Higher flags more: an event is flagged if its score is above 1 / `sensitivity`.

    Attributes
    ----------
    categorical
        The indices of the columns whose values are codes, equal or unequal but with no order.
        Set it before the first event.

    Examples
    --------
    >>> from stream_cluster import Detector
    >>> readings = [[4.0], [6.0], [5.0]] * 100
    >>> readings[200] = [41.0]
    >>> Detector().update(readings).anomalies.nonzero()[0].tolist()
    [200]
    """

    kind = "detector"
    needs = Needs(encoding="codes", finds_time=True, monitors=True)
    warm_up = WARM_UP

    def __init__(self, *, sensitivity: float = 1.0) -> None:
        super().__init__(metrics.EUCLIDEAN, None, 0.0)
        self._arrival.threshold = Threshold()  # It only counts, so it needs no history of scores.
        self.sensitivity = sensitivity
        self.categorical: tuple[int, ...] = ()

    @property
    def sensitivity(self) -> float:
        """It may be changed at any time."""
        return self._sensitivity

    @sensitivity.setter
    def sensitivity(self, sensitivity: float) -> None:
        if not isinstance(sensitivity, Real) or not 0.01 <= float(sensitivity) <= 100:
            raise ValueError(f"sensitivity must be between 0.01 and 100, not {sensitivity!r}")
        self._sensitivity: float = sensitivity

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"sensitivity"}

    def update(self, X: Any, *, times: Any = None) -> Verdicts:
        """Judge and learn each row of `X` in order. NaN is a missing value.

        With `times` it also learns the time of day and of the week.
        """
        with self._lock:
            rows, names = self._checked(X)
            clock = NO_COLUMN if times is None else as_seconds(times, len(rows))
            return self._run(rows, clock, stream.LEARN, self._admit(rows, names))

    def update_one(self, x: Any, *, time: Any = None) -> Verdict:
        with self._lock:
            now = seconds(time)
            is_sound = time is None or math.isfinite(now)
            verdict = self._shortcut(x, now, stream.LEARN) if is_sound else None
            return verdict or super().update_one(x, time=time)

    def learn_vectors(self, rows: Matrix, times: Floats | None) -> Verdicts:
        with self._lock:
            clock = NO_COLUMN if times is None else times
            return self._run(rows, clock, stream.LEARN, self._admit(rows, self.feature_names))

    def judge_vectors(self, rows: Matrix) -> Verdicts:
        """The rows have no place in the series, so each is judged by its values alone."""
        with self._lock:
            return self._run(rows, NO_COLUMN, stream.JUDGE_ALONE, np.full(len(rows), NONE))

    def score_one(self, x: dict[Any, Any]) -> float:
        """The score that `x` would get as the next event, or 0 in warm-up."""
        with self._lock:
            if verdict := self._shortcut(x, math.nan, stream.JUDGE_NEXT):
                score = verdict.score
            else:
                rows, ids = self._checked(batch_of_one(x))[0], np.full(1, NONE)
                score = self._run(rows, NO_COLUMN, stream.JUDGE_NEXT, ids).scores.item()
            return 0.0 if math.isnan(score) else score

    def faults(self, rows: Matrix) -> dict[int, str]:
        if rows.shape[1] > MOST_FEATURES:
            raise ValueError(f"a Detector takes {MOST_FEATURES} features, not {rows.shape[1]}")
        too_large = np.abs(rows) > metrics.LARGEST_VALUE
        faulty = np.flatnonzero(too_large.any(axis=1)).tolist() if too_large.any() else []
        return dict.fromkeys(faulty, "a value is infinite or beyond ±1e100")

    def redate(self, time: float) -> None:
        with self._lock:
            if self._dimensions and time < self._stream.time:
                stream.put_clock_back(self._stream, time)

    def to_state(self) -> State:
        return super().to_state() | {"categorical": list(self.categorical)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = super().from_state(state)
        model.categorical = tuple(state["categorical"])
        return model

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        twin = super().clone(new_params, include_attributes)
        twin.categorical = self.categorical
        return twin

    def _shortcut(self, x: Any, time: float, mode: int) -> Verdict | None:
        """None for the first event, and for one that needs the checks of a batch."""
        if not (self._pack and self._takes_shortcut and self._write_event(x)):
            return None
        self._stream.threshold = 1 / self._sensitivity
        verdict = stream.run_event(self._stream, self._event, time, mode, _WORK)
        return None if verdict[0] == NONE else tuple.__new__(Verdict, verdict)

    def _run(self, rows: Matrix, times: Floats, mode: int, ids: Ints) -> Verdicts:
        count, threshold = len(rows), 1 / self.sensitivity
        labels, scores, flags = np.full(count, NOISE), np.empty(count), np.zeros(count, np.bool_)
        verdicts = Verdicts(ids, labels, scores, flags, np.full(count, threshold), [], [])
        if not self._dimensions:
            scores[:] = math.nan
            return verdicts
        room = min(count, _EVIDENCE_ROWS)
        evidence = np.empty((room, self._dimensions), EVIDENCE)
        nearest, work = np.empty(room, np.int64), np.empty((2, SAMPLE))
        results = stream.Results(labels, scores, flags, nearest, evidence, work)
        self._stream.threshold, row, explanations, changes = threshold, 0, [], []
        while row < count:
            row, flagged = stream.run_rows(self._stream, rows, times, mode, results, row)
            if flagged:
                explanations += explain(results.nearest[:flagged], evidence[:flagged])
            if self._clusters.change_count:
                changes += take_changes(self._clusters)
        verdicts.explanations, verdicts.changes = explanations, changes
        return verdicts

    def _allocate(self, dimensions: int) -> int:
        self.categorical = tuple(sorted(set(self.categorical)))
        if not set(self.categorical) <= set(range(dimensions)):
            raise ValueError(f"categorical must name columns below {dimensions}")
        self._stream = new_stream(self._arrival, dimensions, self.categorical)
        self._clusters = self._stream.clusters
        return dimensions

    def _learn_event(self, time: float) -> tuple[int, int, float, bool]:
        return NONE, NOISE, math.nan, False

    def _judge(self, rows: Matrix, buffer: ResultBuffer) -> None:
        raise NotImplementedError("`judge_vectors` needs no buffer")

    def _predict(self, rows: Matrix, labels: Ints) -> None:
        labels[:] = self.judge_vectors(rows).labels

    def _describe(self) -> tuple[list[ClusterReport], int, float | None]:
        clusters, davies_bouldin = describe(self._stream)
        return clusters, self._clusters.noise, davies_bouldin

    def _export(self) -> State:
        return export_stream(self._stream) | {"categorical": list(self.categorical)}

    def _import(self, learnt: State) -> None:
        if learnt["categorical"]:
            self.categorical = tuple(learnt["categorical"])
            self._allocate(self._dimensions or 0)
        import_stream(self._stream, learnt)
