"""Where a stream stands: all that a snapshot holds."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from stream_cluster.engine.grouping import Key
from stream_cluster.engine.lanes import Lanes
from stream_cluster.engine.reports import Reports, Tally, make_reports
from stream_cluster.errors import UsageError
from stream_cluster.schema import Survey
from stream_cluster.sinks import SinkPosition
from stream_cluster.snapshot import State
from stream_cluster.sources import Position


@dataclass
class Bookmark:
    """The part that ties a state to one command, with its input and outputs."""

    asked: dict[str, Any]  # the settings that may not change, as they were first given
    alert_rate: float  # as last asked for
    source: Position
    first_position: Position | None  # while the first pass of `--two-pass` lasts
    sinks: dict[str, SinkPosition] = field(default_factory=dict)
    report_every: list[float] | None = None
    report_mark: float | None = None  # see `ReportSchedule`
    reported: list[int] | None = None  # the events and rejects at the last scheduled report
    latest_times: list[tuple[Key, float]] = field(default_factory=list)


@dataclass
class Standing:
    """A file from `Model.save` is one too, with a model and nothing else."""

    lanes: Lanes
    survey: Survey | None = None
    tally: Tally = field(default_factory=Tally)
    bookmark: Bookmark | None = None
    memories: dict[str, Any] = field(default_factory=dict)  # what observers keep

    def reports(self, keys: Iterable[Key] | None = None) -> Reports:
        """Of all keys, or of those among `keys` that have a model."""
        known = self.lanes.by_key
        chosen = known if keys is None else [key for key in keys if key in known]
        return make_reports(self.lanes, chosen, self.survey, self.tally)

    def to_state(self) -> State:
        return self.lanes.to_state() | {
            "survey": self.survey and self.survey.to_json(),
            "tally": asdict(self.tally),
            "bookmark": self.bookmark and dict(vars(self.bookmark)),
            "memories": dict(self.memories),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        if not isinstance(state, dict) or not state.keys() & {"model", "template"}:
            raise UsageError("that snapshot holds no model")
        survey, bookmark = state.get("survey"), state.get("bookmark")
        return cls(
            lanes=Lanes.from_state(state),
            survey=Survey.from_json(survey) if survey else None,
            tally=Tally(**state.get("tally", {})),
            bookmark=Bookmark(**bookmark) if bookmark else None,
            memories=state.get("memories", {}),
        )
