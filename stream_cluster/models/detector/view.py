"""A view is one signal drawn from a stream, such as a feature's mean over 16 events.

It is judged in two ways, each as a ratio to its limit, so that above 1 is strange.

- It is *novel* if it is far from all the intervals that it has visited. That is the keener test,
  but it fires only once for each kind of event.
- It is *far out* if it is well outside the band that it usually keeps to. That fires each time,
  and sooner for a signal that stays out than for a lone one.
"""

import math
from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel
from stream_cluster.compiled.bits import remainder
from stream_cluster.models.detector.intervals import (
    INTERVALS,
    distance_to,
    extent,
    include,
    move_all,
)
from stream_cluster.models.detector.peaks import (
    BLOCK,
    BLOCKS,
    FEWEST_BLOCKS,
    PEAKS,
    add_peak,
    exceeded_in,
)

WARM_UP = 16  # signals that a view learns before it judges
LONGEST_WINDOW = 64

# The gap to the nearest interval that is novel: these shares of the usual band's width and of
# the extent of all that was seen. The first keeps plain noise quiet, the second heavy tails.
_OF_WIDTH, _OF_EXTENT = 0.2, 0.01
_OF_MEAN_WIDTH = 0.3  # A block holds few independent means, so their band is less sure.
_WIDEST_EXTENT = 4  # band widths, so that one huge spike does not hide all that follows it
_HELD = 2  # events beyond its window that a signal must stay out, for the nearer limit to apply
_GROSS = 2.5  # times the limit for a lone signal: no long tail reaches that far
_COLLAPSE = 0.25  # of the lowest usual value: far out, however wide the band is

VIEW = np.dtype(
    [
        ("seen", "i8"),
        ("outside", "i8"),  # signals in a row beyond the nearer limits
        ("block_low", "f8"),
        ("block_high", "f8"),
        ("low", "f8"),  # the usual band
        ("high", "f8"),
        ("width", "f8"),
        ("middle", "f8"),
        ("held_low", "f8"),  # the limits for a signal that stays out
        ("held_high", "f8"),
        ("lone_low", "f8"),  # the limits for a single one
        ("lone_high", "f8"),
        ("settled_low", "f8"),  # a stretch of the band in which nothing is strange or new
        ("settled_high", "f8"),
        ("recent", "f8", LONGEST_WINDOW),  # a ring
        ("known", INTERVALS),
        ("fresh", INTERVALS),  # as `known`, but only since the last forgetting
        ("highs", PEAKS),
        ("lows", PEAKS),  # negated
    ],
    align=True,
)
View = Any


@inline
def earlier(view: View, lag: int) -> float:
    """The signal of `lag` events ago."""
    return float(view.recent[(view.seen - lag) & (LONGEST_WINDOW - 1)])


@inline
def has_band(view: View) -> bool:
    return bool(view.highs.blocks >= FEWEST_BLOCKS)


@inline
def width(view: View) -> float:
    return float(view.width) if has_band(view) else extent(view.known)


@inline
def is_settled(view: View, signal: float) -> bool:
    """Most signals are, and need no more work."""
    return bool((view.settled_low < signal) & (signal < view.settled_high))


@kernel
def weigh_signal(view: View, signal: float, window: int, least_width: float) -> tuple[float, float]:
    """Two ratios: by the tests that a long tail can set off, and by those that it cannot."""
    passing, firm = _novelty(view, signal, window, least_width), 0.0
    if view.outside >= window - 1 + _HELD:
        firm = remoteness(view, signal, least_width)
    if window == 1 and has_band(view):
        lone = _beyond(view, signal, view.lone_low, view.lone_high, least_width)
        passing, firm = max(passing, lone), max(firm, lone / _GROSS)
    return passing, firm


@inline
def _novelty(view: View, signal: float, window: int, least_width: float) -> float:
    learnt = view.seen - window
    if learnt < WARM_UP:
        return 0.0
    usual, spread = _scales(view, signal, least_width)
    # A short past has shown little of what is normal, and a trend runs ahead of what was learnt.
    youth = (12 + 2 * window) / learnt + (40 / learnt) ** 2
    limit = (_OF_WIDTH if window == 1 else _OF_MEAN_WIDTH) * usual + (_OF_EXTENT + youth) * spread
    return float(distance_to(view.known, signal) / limit)


@inline
def remoteness(view: View, signal: float, least_width: float) -> float:
    """How far out the signal is, by the nearer limits."""
    if not has_band(view):
        return 0.0
    return _beyond(view, signal, view.held_low, view.held_high, least_width)


@inline
def learn(view: View, signal: float, window: int, least_width: float) -> None:
    """A signal joins the intervals a window late, so that it cannot make itself look known."""
    if view.seen >= window and not is_settled(view, earlier(view, window)):
        _remember(view, earlier(view, window), least_width)
    is_out = not is_settled(view, signal) and remoteness(view, signal, least_width) > 1
    view.outside = view.outside + 1 if is_out else 0
    place = remainder(view.seen, BLOCK)
    view.block_low = min(view.block_low, signal) if place else signal
    view.block_high = max(view.block_high, signal) if place else signal
    view.recent[view.seen & (LONGEST_WINDOW - 1)] = signal
    view.seen += 1
    if place == BLOCK - 1:
        _close_block(view)


@kernel
def forget(view: View) -> None:
    """Keep only the intervals that were visited since the last call."""
    if view.fresh.count:
        move_all(view.fresh, view.known)
        _settle(view)


@inline
def _scales(view: View, signal: float, least_width: float) -> tuple[float, float]:
    """The width of the usual band, and the extent of all that was seen."""
    usual, spread = max(width(view), least_width), extent(view.known)
    if has_band(view):
        beyond = max(signal - view.high, view.low - signal, 0.0)
        spread = min(spread, _WIDEST_EXTENT * (usual + beyond))
    return usual, max(spread, least_width)


@kernel
def _beyond(view: View, signal: float, low: float, high: float, least_width: float) -> float:
    if signal > view.high:
        return float((signal - view.high) / max(high - view.high, least_width))
    return float(max(view.low - signal, 0.0) / max(view.low - low, least_width))


@kernel
def _remember(view: View, signal: float, least_width: float) -> None:
    usual, spread = _scales(view, signal, least_width)
    reach = (_OF_WIDTH * usual + _OF_EXTENT * spread) / 2
    if distance_to(view.fresh, signal) > 0:
        include(view.fresh, signal, reach)
        if distance_to(view.known, signal) > 0:
            include(view.known, signal, reach)
        _settle(view)


@kernel
def _close_block(view: View) -> None:
    add_peak(view.highs, view.block_high)
    add_peak(view.lows, -view.block_low)
    view.low, view.high = -exceeded_in(view.lows, 1 / 4), exceeded_in(view.highs, 1 / 4)
    usual = view.high - view.low
    # A signal that is nearly always the same has a band of no width, and takes it from its spikes.
    view.width = usual or (exceeded_in(view.highs, 1 / 16) + exceeded_in(view.lows, 1 / 16)) / 2
    view.middle = (exceeded_in(view.highs, 3 / 4) - exceeded_in(view.lows, 3 / 4)) / 2
    below, above = _limits(view.lows, usual), _limits(view.highs, usual)
    view.held_low, view.lone_low = -below[0], -below[1]
    view.held_high, view.lone_high = above
    if view.low > 0:
        view.held_low = max(view.held_low, _COLLAPSE * view.low)
    _settle(view)


@kernel
def _limits(peaks: Any, usual: float) -> tuple[float, float]:
    """For a held signal and a lone one. Peaks that vary show a long tail, and push both out."""
    high, rare = exceeded_in(peaks, 1 / 4), exceeded_in(peaks, 1 / 16)
    typical = exceeded_in(peaks, 3 / 4)
    youth = 1 + 8 / min(peaks.blocks, BLOCKS)  # Few blocks give unsure quantiles.
    held = high + youth * (usual / 3 + 3 * (high - typical))
    return held, max(held, rare + youth * (usual / 2 + 4 * (rare - typical)))


@kernel
def _settle(view: View) -> None:
    """The longest part of the band that one fresh interval covers."""
    view.settled_low = view.settled_high = 0.0
    if not has_band(view):
        return
    longest = -math.inf
    for i in range(view.fresh.count):
        low, high = max(view.fresh.starts[i], view.low), min(view.fresh.ends[i], view.high)
        if high - low > longest:
            longest = high - low
            view.settled_low = np.nextafter(low, -math.inf)
            view.settled_high = np.nextafter(high, math.inf)
