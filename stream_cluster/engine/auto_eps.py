"""`--eps auto`: the part of the survey that needs a model."""

import logging

from stream_cluster.common.arrays import Floats
from stream_cluster.engine.first_window import FirstWindow
from stream_cluster.engine.screen import without_bad_rows
from stream_cluster.errors import UsageError
from stream_cluster.models.base import Model
from stream_cluster.models.dbscan import suggest_eps
from stream_cluster.schema import Decoder, Survey, look_ahead
from stream_cluster.sources import Source

log = logging.getLogger("stream_cluster")

_POINTS_PER_NEIGHBOUR = 5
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
    if len(X) < _POINTS_PER_NEIGHBOUR * settings["min_samples"]:
        log.warning("That is too few to tell clusters from noise. Give a longer --window or input.")
    return eps


def _first_window(model: Model, source: Source, survey: Survey) -> Floats:
    window = FirstWindow(model.horizon, len(survey.feature_names))
    for found in look_ahead(source, Decoder(survey), window.limit):
        window.add(without_bad_rows(found, model)[0])
        if window.is_full:
            break
    return window.points()
