"""A generated stream to try things on: drifting clusters, with anomalies planted among them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

CLUSTERS = 5
PLANTED_SHARE = 0.001

_FIRST_PLANTED = 1000  # after warm-up, in which nothing can be flagged
_NEWCOMER_ARRIVES = 40_000
_EVENTS_PER_ORBIT = 1_000_000
_EVENTS_PER_VISIT = 50_000
_ORBIT_RADIUS = 10.0
_SPREAD = 0.8
_CHUNK = 1000


def demo_stream(
    events: int | None = None, seed: int = 0, *, roaming: bool = False
) -> Iterator[pl.DataFrame]:
    """Frames of `time`, `x`, `y` and `planted`; endless if `events` is None.

    Four clusters circle slowly round the origin, where a fifth appears later on. Planted
    anomalies lie well outside the circle. There are a hundred events to the second.
    With `roaming`, the fifth keeps travelling to the circle and back, to merge and split there.
    """
    random = np.random.default_rng(seed)
    start = 0
    while events is None or start < events:
        index = np.arange(start, start + _CHUNK)
        cluster = random.integers(0, np.where(index < _NEWCOMER_ARRIVES, CLUSTERS - 1, CLUSTERS))
        turn = cluster / (CLUSTERS - 1) + index / _EVENTS_PER_ORBIT
        outward = roaming * np.sin(np.pi * (index - _NEWCOMER_ARRIVES) / _EVENTS_PER_VISIT) ** 4
        radius = np.where(cluster == CLUSTERS - 1, outward, 1.0) * _ORBIT_RADIUS

        planted = (random.random(_CHUNK) < PLANTED_SHARE) & (index >= _FIRST_PLANTED)
        turn = np.where(planted, random.random(_CHUNK), turn)
        radius = np.where(planted, random.uniform(1.8, 3, _CHUNK) * _ORBIT_RADIUS, radius)

        x, y = random.normal(0, _SPREAD, (2, _CHUNK))
        frame = pl.DataFrame(
            {
                "time": 1.7e9 + index / 100,
                "x": x + radius * np.cos(2 * np.pi * turn),
                "y": y + radius * np.sin(2 * np.pi * turn),
                "planted": planted,
            }
        )
        yield frame if events is None else frame.head(events - start)
        start += _CHUNK
