"""A detector's state with other columns: some that it has learnt, and some that are new."""

import math
from collections.abc import Sequence

from stream_cluster.models.detector.state import VIEWS, Joint, Stream
from stream_cluster.models.detector.stream import start_clock

_OF_ALL_COLUMNS = ("time", "clock_change", "usual_gap", "gaps", "era", "era_event", "era_time")


def carry_over(old: Stream, new: Stream, sources: Sequence[int | None]) -> None:
    """Fill a blank state. Its column `i` gets what the old column `sources[i]` has learnt."""
    new.clock_change = old.clock_change
    if not math.isnan(old.time):
        start_clock(new, old.time)
    for name in _OF_ALL_COLUMNS:
        setattr(new, name, getattr(old, name))
    for column, source in enumerate(sources):
        if source is not None:
            new.schedules[column] = old.schedules[source]
    for was, now in (old.series, new.series), (old.categories, new.categories):
        columns = now["column"].copy()
        theirs, ours = _rows(was["column"].tolist(), columns.tolist(), sources)
        now[ours] = was[theirs]
        now["column"] = columns
    theirs, ours = _rows(old.series["column"].tolist(), new.series["column"].tolist(), sources)
    new.views.reshape(-1, VIEWS)[ours] = old.views.reshape(-1, VIEWS)[theirs]
    if len(old.crowd) and len(new.crowd):  # Its peaks follow the new numbers as they warm up.
        new.crowd[:] = old.crowd
    if len(ours) == len(new.series):  # With a new number, they are learnt together afresh.
        _keep_sample(old.joint, new.joint, theirs)


def _rows(
    before: list[int], after: list[int], sources: Sequence[int | None]
) -> tuple[list[int], list[int]]:
    """For the columns that stay, their places among those `before` and those `after`."""
    place_of: dict[int | None, int] = {column: place for place, column in enumerate(before)}
    ours = [place for place, column in enumerate(after) if sources[column] in place_of]
    return [place_of[sources[after[place]]] for place in ours], ours


def _keep_sample(old: Joint, new: Joint, features: list[int]) -> None:
    """It is fitted again at the next event. Distances hold only among the same features."""
    new.events = old.events
    new.sample[:] = old.sample[:, features]
    if len(features) == len(old.point):
        new.views[:] = old.views
