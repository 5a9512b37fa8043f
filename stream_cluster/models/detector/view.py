"""A view is one signal drawn from a stream, such as a feature's mean over 32 events.

It has a band that it usually keeps to. A signal outside the band is judged in two ways, each as a
ratio to its limit, so that above 1 is strange.

- It is *new* if it is far from every peak that is remembered. That is the keener test, but it
  fires only once for each kind of event.
- It is *far out* if it is well beyond the usual peaks. That fires each time.
"""

import math
from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel
from stream_cluster.compiled.bits import remainder
from stream_cluster.models.detector.peaks import PEAKS, add_peak, exceeded_in
from stream_cluster.models.detector.settings import (
    BLOCK,
    BLOCKS,
    EDGE,
    ERAS,
    FAR_TAILS,
    FAR_TAILS_HELD,
    FEWEST_BLOCKS,
    MARGIN,
    MARGIN_OF_PEAK,
    PEAK_MARGIN_OF_COUNT,
    RARE,
    TYPICAL,
    WARM_UP,
    YOUTH,
)

SIDE = np.dtype(
    [
        ("block_peak", "f8"),
        ("edge", "f8"),  # of the band. Until there are quantiles, it is the highest signal.
        ("rare", "f8"),
        ("typical", "f8"),
        ("peaks", PEAKS),
        ("eras", "f8", ERAS),  # a ring of their peaks
    ],
    align=True,
)
VIEW = np.dtype(
    [("seen", "i8"), ("era", "i8"), ("above", SIDE), ("below", SIDE)],  # Below, all is negated.
    align=True,
)
View = Any


@inline
def has_band(view: View) -> bool:
    return bool(view.seen >= FEWEST_BLOCKS * BLOCK)


@inline
def is_outside(view: View, signal: float) -> bool:
    """Few signals are, and the others need no judging."""
    return bool((signal > view.above.edge) | (-signal > view.below.edge))


@inline
def width(view: View) -> float:
    """A signal that is nearly always the same takes it from its spikes."""
    usual = view.above.edge + view.below.edge
    return float(usual if usual or not has_band(view) else rare_width(view) / 2)


@inline
def rare_width(view: View) -> float:
    return float(view.above.rare + view.below.rare)


@inline
def middle(view: View) -> float:
    if has_band(view):
        return float(view.above.typical - view.below.typical) / 2
    return float(view.above.edge - view.below.edge) / 2


@inline
def beyond_rare(view: View, signal: float) -> float:
    """By how much the signal passes the peaks that are rare, if it does."""
    return float(max(signal - view.above.rare, -signal - view.below.rare, 0.0))


@kernel
def weigh_signal(
    view: View, signal: float, window: int, least_width: float, is_held: bool, features: int
) -> tuple[float, float]:
    """How new a signal outside the band is, and how far out. It is drawn from `window` events."""
    if view.seen < WARM_UP:
        return 0.0, 0.0
    side, height = (view.above, signal) if signal > view.above.edge else (view.below, -signal)
    youth = 1 + ((YOUTH + 2 * window) / view.seen) ** 2  # A short past has shown little.
    margin = MARGIN * youth * max(width(view), least_width)
    if not has_band(view):
        return (height - side.edge) / margin, 0.0
    peak = _nearest_peak(side, height)
    # Among many features with long tails, one or another is always passing its highest peak.
    share = MARGIN_OF_PEAK + PEAK_MARGIN_OF_COUNT * math.log(features)
    new = abs(height - peak) / (margin + share * (peak - side.edge))
    # No lone spike can hold a value, so for that the peaks above the edge are outages, not a tail.
    tails = FAR_TAILS * (side.rare - side.typical)
    if is_held:
        tails = FAR_TAILS_HELD * (side.edge - side.typical)
    elif not tails:  # Nothing says how far a blip may go, if the signal hardly ever moves.
        return new, 0.0
    return new, (height - side.edge) / (margin + tails)


@inline
def learn(view: View, signal: float, era: int) -> None:
    if not has_band(view):
        _learn_young(view, signal)
    view.above.block_peak = max(view.above.block_peak, signal)
    view.below.block_peak = max(view.below.block_peak, -signal)
    view.seen += 1
    # A peak is known only after a while, or a fault that builds up would excuse itself.
    if remainder(view.seen, BLOCK // 2) == 0:
        _note_peaks(view, view.above, era)
        _note_peaks(view, view.below, era)
        view.era = era


@inline
def _nearest_peak(side: Any, height: float) -> float:
    nearest = side.edge
    for peak in side.eras:
        if abs(height - peak) < abs(height - nearest):
            nearest = peak
    for rank in range(int(EDGE * min(side.peaks.blocks, BLOCKS))):
        if abs(height - side.peaks.falling[rank]) < abs(height - nearest):
            nearest = side.peaks.falling[rank]
    return float(nearest)


@kernel
def _learn_young(view: View, signal: float) -> None:
    """A view that has seen nothing is cleared here, so it is enough to set `seen` to 0."""
    for side, height in ((view.above, signal), (view.below, -signal)):
        if not view.seen:
            side.edge, side.block_peak, side.peaks.blocks = height, -math.inf, 0
            for era in range(ERAS):
                side.eras[era] = -math.inf
        side.edge = max(side.edge, height)


@kernel
def _note_peaks(view: View, side: Any, era: int) -> None:
    earlier = side.eras[era % ERAS] if era == view.era else -math.inf
    side.eras[era % ERAS] = max(earlier, side.block_peak)
    if remainder(view.seen, BLOCK) == 0:
        add_peak(side.peaks, side.block_peak)
        side.block_peak = -math.inf
        side.rare, side.typical = exceeded_in(side.peaks, RARE), exceeded_in(side.peaks, TYPICAL)
        side.edge = exceeded_in(side.peaks, EDGE)
