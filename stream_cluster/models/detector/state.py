"""All that a detector knows, as arrays that kernels work on."""

import copy
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.compiled import Struct
from stream_cluster.models.arrival import Counts
from stream_cluster.models.detector.counters import COUNTER
from stream_cluster.models.detector.evidence import EVIDENCE
from stream_cluster.models.detector.peaks import PEAKS
from stream_cluster.models.detector.runs import RUN
from stream_cluster.models.detector.schedule import SCHEDULE
from stream_cluster.models.detector.seasons import SEASONS
from stream_cluster.models.detector.view import VIEW
from stream_cluster.models.stored import require
from stream_cluster.snapshot import State

VIEWS = 6  # of each numeric feature
RECENT = 32  # values that it keeps
SAMPLE = 256  # events that stand for all, when the features are judged together
HANDS = 16  # that the sample is dealt into
MOST_CORRELATED = 64  # features: the sample is too small to measure the correlations of more
CATEGORY_SETS, CATEGORY_WAYS = 128, 8

SERIES = np.dtype(
    [
        ("column", "i8"),
        ("level", "f8"),  # the recent mean, without what was flagged
        ("held", "f8"),  # the median of the last five values
        ("finest", "f8"),  # the least change from one value to the next, or 0 before the first
        ("recent", "f8", RECENT),  # a ring
        ("has_fractions", "?"),
        ("counter", COUNTER),
        ("empty", RUN),
        ("flat", RUN),
        ("seasons", SEASONS),
    ],
    align=True,
)
CATEGORY = np.dtype(
    [
        ("column", "i8"),
        ("total", "f8"),
        ("recent_events", "f8"),  # faded, like `recent_firsts`
        ("recent_firsts", "f8"),
        ("commonest", "f8"),
        ("most", "f8"),  # its count
        ("rarity", "f8"),  # the recent share of rare values
        ("empty", RUN),
        ("rarities", VIEW),
        ("codes", "f8", CATEGORY_SETS * CATEGORY_WAYS),
        ("counts", "f4", CATEGORY_SETS * CATEGORY_WAYS),
    ],
    align=True,
)


class Joint(Struct):
    """The numeric features taken together."""

    events: int
    next_fit: int
    fitted: int  # the rows of the sample at the last fit
    sample: Matrix  # as they came
    points: Matrix  # the same in even units as of the last fit, a row for each feature
    medians: Floats
    scales: Floats  # one over the mean absolute deviation, or 0 for a constant feature
    mean: Floats  # of the typical points
    factor: Matrix  # the Cholesky factor of their covariance; no rows if there are too many
    norms: Matrix  # the median and the deviation of each of the two distances
    views: Annotated[Any, VIEW]  # of the Mahalanobis distance, if there is one
    point: Floats  # the event being judged...
    whitened: Floats
    distances: Floats  # ...and its two distances


CROWD = np.dtype([("block_peak", "f8"), ("peaks", PEAKS)], align=True)  # of its surprise


class Stream(Struct):
    counts: Counts
    threshold: float
    time: float  # of the latest event, or NaN
    clock_change: float  # by how much local time has moved since the first event
    usual_gap: float
    gaps: int
    era: int
    era_event: int  # when it began
    era_time: float
    caution: float  # what the score of one number among several is divided by
    surprise: float  # of the event being judged: that of many numbers together
    values: Floats  # of the event being judged: the numeric features, with rates for counters
    signals: Matrix  # for each of those and each view
    evidence: Annotated[Any, EVIDENCE]  # for each column, and last for several numbers together
    schedules: Annotated[Any, SCHEDULE]  # for each column
    series: Annotated[Any, SERIES]
    views: Annotated[Any, VIEW]
    categories: Annotated[Any, CATEGORY]
    crowd: Annotated[Any, CROWD]  # one record, or none for a single number
    joint: Joint


# The fields that describe only the event being judged, or follow from the settings.
_UNSTORED = {
    "stream": {"threshold", "caution", "surprise", "values", "signals", "evidence"},
    "joint": {"point", "whitened", "distances"},
}


def new_stream(counts: Counts, dimensions: int, categorical: tuple[int, ...]) -> Stream:
    numeric = [column for column in range(dimensions) if column not in categorical]
    count = len(numeric)
    correlated = count if 1 < count <= MOST_CORRELATED else 0
    parts = dimensions + 1 if count > 1 else dimensions  # with one for the numbers together
    stream = Stream(
        counts=counts,
        time=np.nan,
        era_time=np.nan,
        values=np.zeros(count),
        signals=np.zeros((count, VIEWS)),
        evidence=np.zeros(parts, EVIDENCE),
        schedules=np.zeros(dimensions, SCHEDULE),
        series=np.zeros(count, SERIES),
        views=np.zeros(count * VIEWS, VIEW),
        categories=np.zeros(dimensions - count, CATEGORY),
        crowd=np.zeros(1 if count > 1 else 0, CROWD),
        joint=Joint(
            sample=np.zeros((SAMPLE, count)),
            points=np.zeros((count, SAMPLE)),
            medians=np.zeros(count),
            scales=np.zeros(count),
            mean=np.zeros(count),
            factor=np.zeros((correlated, correlated)),
            norms=np.zeros((2, 2)),
            views=np.zeros(1 if correlated else 0, VIEW),
            point=np.zeros(count),
            whitened=np.zeros(count),
            distances=np.zeros(2),
        ),
    )
    stream.series["column"] = numeric
    stream.categories["column"] = sorted(categorical)
    return stream


def export_stream(stream: Stream) -> State:
    stored: State = {"stream": {}, "joint": {}}
    for name, part, field in _stored_fields(stream):
        stored[name][field] = copy.copy(_plain(getattr(part, field)))
    return stored


def import_stream(stream: Stream, stored: State) -> None:
    """Fill a new stream. Kernels check no index, so whatever serves as one is checked here."""
    columns = _columns(stream)
    for name, part, field in _stored_fields(stream):
        blank, value = _plain(getattr(part, field)), stored[name][field]
        if isinstance(blank, np.ndarray):
            blank[...] = np.reshape(value, blank.shape)
        else:
            setattr(part, field, value)
    views = (stream.views, stream.joint.views, stream.categories["rarities"])
    runs = (stream.series["empty"], stream.series["flat"], stream.categories["empty"])
    for view in views:
        sides = (view[side]["peaks"]["blocks"] for side in ("above", "below"))
        require([view["seen"], *sides], "a count")
    require(stream.crowd["peaks"]["blocks"], "a count")
    require(stream.schedules["spells"], "a count")
    require(stream.era, "a count")
    for run in runs:
        require(run["longest"]["blocks"], "a count")
    require(stream.joint.events, "a count")
    require(stream.joint.fitted, "the size of the sample", below=SAMPLE + 1)
    if columns != _columns(stream) or stream.joint.fitted % HANDS:
        raise ValueError("the detector's layout is wrong")


def _columns(stream: Stream) -> tuple[list[int], list[int]]:
    return stream.series["column"].tolist(), stream.categories["column"].tolist()


def _stored_fields(stream: Stream) -> Iterator[tuple[str, Struct, str]]:
    for name, part in ("stream", stream), ("joint", stream.joint):
        for field in type(part).__annotations__:
            if field not in _UNSTORED[name] and not isinstance(getattr(part, field), Struct):
                yield name, part, field


def _plain(value: Any) -> Any:
    """Snapshots keep an array of records as its bytes."""
    is_records = isinstance(value, np.ndarray) and value.dtype.names
    return value.view(np.uint8) if is_records else value
