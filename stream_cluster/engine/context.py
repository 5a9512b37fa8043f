"""What the stages of one pass over a source share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from stream_cluster.engine.observer import Observer
from stream_cluster.engine.outputs import Outputs
from stream_cluster.engine.reports import Reports
from stream_cluster.engine.state import RunState
from stream_cluster.options import Options
from stream_cluster.schema.request import Request
from stream_cluster.sources import Progress, Source


@dataclass
class Context:
    state: RunState
    options: Options
    request: Request  # what the schema was inferred for
    source: Source
    outputs: Outputs
    observers: Sequence[Observer]
    snapshot_requests: Callable[[], int]  # how many the caller has made
    progress: Progress = field(default_factory=Progress)  # after the events judged so far
    is_caught_up: bool = False  # whether a live source had little or nothing waiting
    reached_end: bool = False
    final_reports: Reports | None = None

    @property
    def is_learning_pass(self) -> bool:
        """Whether this is the first pass of `--two-pass`, whose verdicts go nowhere."""
        point = self.state.resume_point
        return point is not None and point.first_position is not None

    def reports(self) -> Reports:
        return replace(self.state.reports(), lag=self.progress.lag)
