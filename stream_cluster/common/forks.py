"""polars' threads do not survive a fork, and a child that waits for them hangs."""

import os

from stream_cluster.errors import RunError

_first_process: list[int] = []


def refuse_after_fork() -> None:
    """Call before work that needs polars."""
    if not _first_process:
        _first_process.append(os.getpid())
    if _first_process[0] != os.getpid():
        raise RunError(
            "this process was forked from one that had read records, and cannot read any itself. "
            'Start it with multiprocessing.get_context("spawn")'
        )
