"""`--eps auto`: the part of the survey that needs a model."""

import logging

import numpy as np

from stream_cluster.arrays import Floats
from stream_cluster.dbscan import suggest_eps
from stream_cluster.decode import Decoder, Survey, look_ahead
from stream_cluster.engine.screen import without_bad_rows
from stream_cluster.errors import UsageError
from stream_cluster.model import Model
from stream_cluster.sources import Source

log = logging.getLogger("stream_cluster")

_MOST_RECORDS = 2_000_000
_MOST_VALUES = 50_000_000
_ADVICE = "Give --eps a number; `stream-cluster tune` on a sample of the input suggests one"


def choose_eps(model: Model, source: Source, survey: Survey) -> float:
    """Density grows with the points stored, so the sample is the first window's worth of them."""
    if survey.key:
        raise UsageError(f"--eps auto cannot go with --key, as keys differ in density. {_ADVICE}")
    if not source.rewindable:
        raise UsageError(f"--eps auto must read ahead, which this input does not allow. {_ADVICE}")
    X, settings = _first_window(model, source, survey), model.settings()
    try:
        eps = float(suggest_eps(X, settings["min_samples"], settings["metric"]))
    except ValueError as error:
        raise UsageError(f"--eps auto found no value: {error}. Give --eps a number") from None
    log.info(f"Chose --eps {eps:.6g} from the first {len(X):,} points.")
    return eps


def _first_window(model: Model, source: Source, survey: Survey) -> Floats:
    window, width = model.horizon, len(survey.feature_names)
    parts: list[Floats] = [np.empty((0, width))]
    row_of: dict[str, int] = {}  # with entities, only the last point of each is stored
    count, start = 0, None
    limit = min(_MOST_RECORDS, _MOST_VALUES // width)
    for found in look_ahead(source, Decoder(survey), limit):
        events, _ = without_bad_rows(found, model)
        inside = len(events)
        if window and not window.timed:
            inside = min(inside, int(window.length) - count)
        elif window and events.times is not None and inside:
            start = events.times[0] if start is None else start
            latest = np.maximum.accumulate(events.times)
            inside = int(np.searchsorted(latest, start + window.length))
        parts.append(events.X[:inside])
        if events.entities is not None:
            for index, entity in enumerate(events.entities[:inside]):
                row_of[entity] = count + index
                if events.deletes is not None and events.deletes[index]:
                    del row_of[entity]
        count += inside
        if inside < len(events):
            break
    X = np.concatenate(parts)
    return X[sorted(row_of.values())] if survey.entity else X
