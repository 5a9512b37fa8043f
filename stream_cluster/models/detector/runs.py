"""Runs of events in which a feature is empty, or does not change."""

from typing import Any

import numpy as np

from stream_cluster.compiled import inline, kernel
from stream_cluster.compiled.bits import remainder
from stream_cluster.models.detector.evidence import Evidence, record, weigh
from stream_cluster.models.detector.peaks import PEAKS, add_peak, exceeded_in
from stream_cluster.models.detector.settings import (
    BLOCK,
    FEWEST_BLOCKS,
    SHORTEST_RUN,
    TIMES_USUAL_RUN,
)

RUN = np.dtype(
    [("seen", "i8"), ("length", "i8"), ("block_longest", "i8"), ("longest", PEAKS)], align=True
)
Run = Any


@kernel
def judge_run(run: Run, evidence: Evidence, threshold: float, cause: int, usual: float) -> None:
    """Weigh the length that one more event would give the run, as a ratio to its limit."""
    if run.longest.blocks >= FEWEST_BLOCKS and run.length >= SHORTEST_RUN:
        limit = SHORTEST_RUN + TIMES_USUAL_RUN * exceeded_in(run.longest, 1 / 8)
        if weigh(evidence, (run.length + 1) / limit, threshold, cause):
            record(evidence, evidence.observed, usual, run.length + 1)


@inline
def learn_run(run: Run, goes_on: bool) -> None:
    run.length = run.length + 1 if goes_on else 0
    run.block_longest = max(run.block_longest, run.length)
    run.seen += 1
    if remainder(run.seen, BLOCK) == 0:
        add_peak(run.longest, float(run.block_longest))
        run.block_longest = 0
