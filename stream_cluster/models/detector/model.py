"""The public face of the detector."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from river import base

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.common.needs import Needs
from stream_cluster.compiled import NONE
from stream_cluster.models import metrics
from stream_cluster.models.arrival import NOISE, Counts
from stream_cluster.models.base import NO_VERDICT, Model
from stream_cluster.models.detector import stream
from stream_cluster.models.detector.evidence import EVIDENCE, explain
from stream_cluster.models.detector.rearranging import carry_over
from stream_cluster.models.detector.settings import WARM_UP
from stream_cluster.models.detector.state import SAMPLE, export_stream, import_stream, new_stream
from stream_cluster.models.results import Verdicts
from stream_cluster.models.validation import NO_COLUMN, Names, batch_of_one, seconds
from stream_cluster.snapshot import State

MOST_FEATURES = 4096  # each takes about 30 kB
_EVIDENCE_ROWS = 64  # flagged events for each call of the kernel
_WORK = np.empty((2, SAMPLE))  # shared by single events, whose kernel keeps the GIL


class Detector(Model, base.AnomalyDetector):
    """Finds anomalies in series and in independent events, in any units and with no tuning.

    Each feature gives several signals, such as its value, its recent mean and its departure from
    its usual wave. A signal is strange if it is unlike all its earlier peaks, or far beyond the
    usual ones. The features are also judged together, and jobs that come at even gaps are learnt.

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
    _counts: Counts
    _expects_counters = False

    def __init__(self, *, sensitivity: float = 1.0) -> None:
        super().__init__()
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

    def score_one(self, x: dict[Any, Any]) -> float:
        """The score that `x` would get as the next event, or 0 in warm-up."""
        with self._lock:
            verdict = NO_VERDICT
            if self._write_event(x):
                verdict = self._run_event(math.nan, stream.JUDGE_NEXT)
            id_, _, score, _ = verdict
            if id_ == NONE:
                rows = self._checked(batch_of_one(x))[0]
                if self._dimensions:
                    score = self._run(rows, NO_COLUMN, stream.JUDGE_NEXT).scores.item()
            return 0.0 if math.isnan(score) else score

    def _faults(self, rows: Matrix, names: Names | None = None) -> dict[int, str]:
        _check_width(rows.shape[1])
        too_large = np.abs(rows) > metrics.LARGEST_VALUE
        faulty = np.flatnonzero(too_large.any(axis=1)).tolist() if too_large.any() else []
        return dict.fromkeys(faulty, "a value is infinite or beyond ±1e100")

    def _move_clocks(self, seconds: float) -> None:
        with self._lock:
            if self._dimensions:
                stream.move_clocks(self._stream, seconds)

    def _redate(self, time: float) -> None:
        with self._lock:
            if self._dimensions and time < self._stream.time:
                stream.start_clock(self._stream, time)

    def _rearrange(self, sources: Sequence[int | None], categorical: tuple[int, ...]) -> None:
        with self._lock:
            before, self.categorical, self._dimensions = self._stream, categorical, None
            self._begin(len(sources), self.feature_names)
            carry_over(before, self._stream, sources)

    def _expect_counters(self) -> None:
        """The source says that they are counters, so numbers with no reading yet start as such."""
        with self._lock:
            self._expects_counters = True
            if self._dimensions:
                counters = self._stream.series["counter"]
                counters["is_counter"] |= counters["readings"] == 0

    def to_state(self) -> State:
        return super().to_state() | {"categorical": list(self.categorical)}

    def _restore(self, state: State) -> None:
        self.categorical = tuple(state["categorical"])
        super()._restore(state)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        twin = super().clone(new_params, include_attributes)
        twin.categorical = self.categorical
        return twin

    def _learn(self, rows: Matrix, times: Floats) -> Verdicts:
        return self._run(rows, times, stream.LEARN)

    def _learn_event(self, time: Any) -> tuple[int, int, float, bool]:
        now = seconds(time)
        is_sound = time is None or math.isfinite(now)
        return self._run_event(now, stream.LEARN) if is_sound else NO_VERDICT

    def _judge(self, rows: Matrix) -> Verdicts:
        """The rows have no place in the series, so each is judged by its values alone."""
        return self._run(rows, NO_COLUMN, stream.JUDGE_ALONE)

    def _run_event(self, time: float, mode: int) -> tuple[int, int, float, bool]:
        self._stream.threshold = 1 / self._sensitivity
        return stream.run_event(self._stream, self._event, time, mode, _WORK)

    def _run(self, rows: Matrix, times: Floats, mode: int) -> Verdicts:
        count, threshold = len(rows), 1 / self.sensitivity
        ids = np.arange(count) + self.next_id if mode == stream.LEARN else np.full(count, NONE)
        scores, flags = np.empty(count), np.zeros(count, np.bool_)
        evidence = np.empty((min(count, _EVIDENCE_ROWS), rows.shape[1]), EVIDENCE)
        buffer = stream.BatchBuffer(scores, flags, evidence, np.empty((2, SAMPLE)))
        self._stream.threshold, row, explanations = threshold, 0, []
        while row < count:
            row, flagged = stream.run_rows(self._stream, rows, times, mode, buffer, row)
            if flagged:
                explanations += explain(evidence[:flagged])
        labels, thresholds = np.full(count, NOISE), np.full(count, threshold)
        return Verdicts(ids, labels, scores, flags, thresholds, [], explanations)

    def _allocate(self, dimensions: int) -> None:
        _check_width(dimensions)
        self.categorical = tuple(sorted(set(self.categorical)))
        if not set(self.categorical) <= set(range(dimensions)):
            raise ValueError(f"categorical must name columns below {dimensions}")
        self._stream = new_stream(self._counts, dimensions, self.categorical)
        self._stream.series["counter"]["is_counter"] = self._expects_counters

    def _export(self) -> State:
        return export_stream(self._stream)

    def _import(self, learnt: State) -> None:
        import_stream(self._stream, learnt)


def _check_width(dimensions: int) -> None:
    if dimensions > MOST_FEATURES:
        raise ValueError(f"a Detector takes {MOST_FEATURES} features, not {dimensions}")
