"""The log in which kernels note the births, merges, splits and deaths of clusters."""

from typing import Annotated, Any

import numpy as np

from stream_cluster.compiled import NONE, Struct, kernel
from stream_cluster.models.results import Change, ChangeKind

CHANGE_KINDS: tuple[ChangeKind, ...] = ("born", "merged", "split", "died")
BORN, MERGED, SPLIT, DIED = range(len(CHANGE_KINDS))

# One row for each of a change's `others`. A step is one insertion, deletion or move.
CHANGE = np.dtype([(name, np.int64) for name in ("step", "cluster", "kind", "other", "event")])


class ChangeLog(Struct):
    rows: Annotated[Any, CHANGE]
    count: int
    step: int
    event: int


@kernel
def log_change(log: ChangeLog, kind: int, cluster: int, other: int) -> None:
    row = log.rows[log.count]
    row.step, row.event = log.step, log.event
    row.kind, row.cluster, row.other = kind, cluster, other
    log.count += 1


def drain_changes(log: ChangeLog) -> list[Change]:
    """Empty the log. Sorting makes the order independent of how the kernel came upon them."""
    rows = sorted(log.rows[: log.count].tolist())
    log.count = 0
    changes: list[Change] = []
    previous = None
    for step, cluster, kind, other, event in rows:
        others: tuple[int, ...] = () if other == NONE else (other,)
        if (step, cluster, kind) == previous:
            others = (*changes.pop().others, other)
        changes.append(Change(CHANGE_KINDS[kind], cluster, others, event))
        previous = step, cluster, kind
    return changes
