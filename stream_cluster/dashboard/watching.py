"""The observers that a run's options call for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from stream_cluster.dashboard.history import History
from stream_cluster.engine import Observer
from stream_cluster.options import Running


class Watch(NamedTuple):
    observers: list[Observer]
    url: str | None = None


@contextmanager
def watching(running: Running) -> Iterator[Watch]:
    """A history if there is a state or a server to keep it for, and that server."""
    scheduled = running.report_every is not None
    history = History(detailed=scheduled)
    if running.serve is None:
        yield Watch([] if running.state is None else [history])
        return

    from stream_cluster.dashboard.board import Board
    from stream_cluster.dashboard.server import serving

    board = Board(history, scheduled=scheduled)
    with serving(board, *running.address(), running.token()) as url:
        yield Watch([history, board], url)
