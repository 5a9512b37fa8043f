"""What the models hand back: verdicts, changes and reports."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Floats, Ints, Matrix
from stream_cluster.models import frames

ChangeKind = Literal["born", "merged", "split", "died", "moved", "widened"]
# For each field, the `count` of its values, and their `mean` and `median` or else `commonest`.
Profile = dict[str, dict[str, Any]]

_MOST_NAMED = 8


class _Change(NamedTuple):
    kind: ChangeKind
    cluster: int
    others: tuple[int, ...]
    event: int


class Change(_Change):
    """The net effect of one insertion, deletion or move on one cluster.

    `others` are the clusters that a merge absorbed or a split created. `event` is the id of the
    event that caused it; for `delete`, the id of the deleted point. Those four are the tuple, and
    the cluster's `description` at that moment, if the model gives one, is beside it.
    """

    description: str | None = None

    def described(self, description: str | None) -> "Change":
        change = Change(*self)
        change.description = description
        return change


class PatternFinding(NamedTuple):
    """More about a pattern that is new, floods or has stopped."""

    template: str
    level: str  # of a new line: "error", "fatal" or ""
    length: float  # of a flood's window or of a stop, in seconds; without times, in lines
    usual: float  # a flood's count, or a stop's gap


class Finding(NamedTuple):
    """What a `Detector` found wrong with one feature. For a text, `observed` is a pattern's id."""

    cause: str  # value, step, hour, missed, level, flat, empty, new, rare or combination
    observed: float  # the value, or the figure that `cause` names; `expected` has its usual size
    events: int  # how many events the figure covers
    is_rate: bool  # the feature is a counter, and both figures are its rate
    pattern: PatternFinding | None = None  # With it, the cause is new, flood or stopped.


class LinePattern(NamedTuple):
    """A kind of line that `watch` has met, on any key."""

    id: int
    field: str
    description: str
    size: int
    first_seen: float | None
    last_seen: float | None
    first_event: int  # among the lines of all keys
    key: str | None  # the first that had it
    level: str  # the gravest that it has had: "error", "fatal" or ""
    is_new: bool  # It came after the log's first 500 lines.
    examples: Sequence[str]


class Explanation(NamedTuple):
    """What a flagged event was compared with, as the model stood when it arrived.

    A model with no cluster expects nothing: `expected` is then NaN.
    """

    cluster: int  # the nearest normal cluster, -1 if there is none
    expected: Floats  # the normal values nearest to the event, in the units it came in
    gaps: Floats | None = None  # how far each feature is from them, as the model measures it
    finding: Finding | None = None  # on the feature that is most to blame
    others: tuple[tuple[int, Finding], ...] = ()  # each other column that is strange by itself


class Verdict(NamedTuple):
    """The judgement of one event."""

    id: int
    label: int
    score: float
    anomaly: bool


class Details(NamedTuple):
    """What else a model can tell of each event. It is worked out only if it is asked for."""

    notes: np.ndarray  # a row for each event
    read: Callable[[np.ndarray], pl.DataFrame]

    def take(self, rows: Ints | slice) -> "Details":
        return self._replace(notes=self.notes[rows])

    def to_frame(self) -> pl.DataFrame:
        return self.read(self.notes)


@dataclass(slots=True)
class Verdicts:
    """The judgements of a batch of events, row by row."""

    ids: Ints
    labels: Ints
    scores: Floats  # NaN in warm-up
    anomalies: Flags
    thresholds: Floats  # the score that each event had to exceed to be flagged
    changes: Sequence[Change]
    explanations: Sequence[Explanation]  # one for each flagged row, in order
    details: Details | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def to_frame(self, library: frames.Library = "polars") -> Any:
        """A row for each event, in a frame of polars or of "pandas"."""
        return frames.verdict_frame(self, library)


class Points(NamedTuple):
    """The events that a model stores."""

    ids: Ints
    X: Matrix
    labels: Ints
    is_core: Flags


@dataclass(frozen=True, slots=True)
class ClusterReport:
    """One cluster. Distances are in the model's metric. One of texts may have only a size."""

    id: int
    size: float  # events held: a whole number unless they are weighted or faded
    center: list[float] | None = None
    sse: float | None = None
    radius: float | None = None  # root mean squared distance to the centre
    enclosing_radius: float | None = None
    separation: float | None = None  # distance to the nearest other centre
    description: str | None = None  # what sets it apart
    examples: Sequence[str] = ()  # of its texts
    first_seen: float | None = None  # seconds since 1970
    last_seen: float | None = None
    profile: Profile | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """A model's state in figures. Those that are undefined are None."""

    events: int
    anomalies: int
    rejected: int = 0
    late: int = 0
    noise: int = 0
    sse: float | None = None
    recent_mse: float | None = None
    clusters: list[ClusterReport] = field(default_factory=list)
    davies_bouldin: float | None = None
    drift: bool = False
    sse_units: str = "original"  # or "scaled"
    estimated: bool = False  # The sizes and SSE come from a summary, not from the events.
    geometric_means: Sequence[str] = ()  # the features whose centres are means of a logarithm
    profile: Profile | None = None  # of the whole stream
    profiled: int | None = None  # the events that all profiles are taken from
    # For `to_frame` alone: the named columns of a centre, and with keys each cluster's.
    _features: Sequence[tuple[int, str]] = field(default=(), repr=False, compare=False)
    _keys: Sequence[str | None] = field(default=(), repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        return {name: value for name, value in asdict(self).items() if not name.startswith("_")}

    def to_frame(self, library: frames.Library = "polars") -> Any:
        """A row for each cluster, in a frame of polars or of "pandas"."""
        return frames.report_frame(self, library)

    def notes(self) -> list[str]:
        """A sentence on each figure that is not what a reader would take it for."""
        notes = []
        if self.estimated:
            notes.append("Sizes and SSE are estimates from a summary. --two-pass counts them.")
        if self.geometric_means and self.clusters:
            notes.append(
                f"Under a logarithm ({', '.join(self.geometric_means[:_MOST_NAMED])}"
                f"{', …' if self.geometric_means[_MOST_NAMED:] else ''}), a centre is a geometric "
                "mean, which lies below the plain one. --two-pass gives plain means."
            )
        if self.profiled is not None and self.profiled < self.events:
            notes.append(f"The profiles are of {self.profiled:,} of the events.")
        return notes

    def _repr_html_(self) -> str:
        return frames.report_html(self)
