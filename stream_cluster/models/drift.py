"""The recent arrival errors: their mean, and whether they have jumped."""

import functools
import math
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import numpy as np
import river

from stream_cluster.common.arrays import Floats
from stream_cluster.compiled import Struct, inline
from stream_cluster.compiled.bits import quotient, remainder
from stream_cluster.models.threshold import BLOCK

_BLOCKS = 64
_RECENT_BLOCKS = 2
_DRIFT_SHOWN_BLOCKS = 20
_TOLERANCE = 0.2  # a rise in the logarithm of the mean distance that is not drift


class ErrorTrail(Struct):
    """Sums over blocks of events, in rings. Plain distances are the steadier test of drift."""

    events: int
    squares: Floats
    distances: Floats


def new_trail() -> ErrorTrail:
    return ErrorTrail(squares=np.zeros(_BLOCKS), distances=np.zeros(_BLOCKS))


@inline
def note_error(trail: ErrorTrail, squared_distance: float) -> None:
    block = quotient(trail.events, BLOCK) % _BLOCKS
    if remainder(trail.events, BLOCK) == 0:
        trail.squares[block] = trail.distances[block] = 0.0
    trail.squares[block] += squared_distance
    trail.distances[block] += math.sqrt(squared_distance)
    trail.events += 1


def recent_mse(trail: ErrorTrail) -> float | None:
    if not trail.events:
        return None
    last = (trail.events - 1) // BLOCK
    blocks = range(max(last - _RECENT_BLOCKS, 0), last + 1)
    squares = sum(float(trail.squares[block % _BLOCKS]) for block in blocks)
    return squares / (trail.events - blocks.start * BLOCK)


def has_drifted(trail: ErrorTrail) -> bool:
    """Whether river's Page-Hinkley test, run over the ring, fires in the last few blocks."""
    finished = trail.events // BLOCK
    blocks = np.arange(max(finished - _BLOCKS + 1, 1), finished)
    if len(blocks) < 2:
        return False
    errors = np.log(trail.distances[blocks % _BLOCKS] + 1e-300)
    rises = errors - errors.cumsum() / np.arange(1, len(errors) + 1)
    if rises[-_DRIFT_SHOWN_BLOCKS:].max() <= _TOLERANCE:
        return False  # The test cannot fire.
    detector = _page_hinkley()(min_instances=2, delta=_TOLERANCE, threshold=0.4, mode="up")
    fired = []
    for error in errors.tolist():
        detector.update(error)
        fired.append(detector.drift_detected)
    return any(fired[-_DRIFT_SHOWN_BLOCKS:])


@functools.cache
def _page_hinkley() -> Any:
    """Loaded from its own file: the rest of `river.drift` takes most of a second to import."""
    spec = PathFinder.find_spec("page_hinkley", [str(Path(river.__file__).with_name("drift"))])
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.PageHinkley
