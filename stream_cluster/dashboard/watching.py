"""The history and the server that a run's options call for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from stream_cluster.dashboard.history import History
from stream_cluster.engine import Observer, RunState
from stream_cluster.options import Running
from stream_cluster.pipeline import Stage


class Dashboard(NamedTuple):
    history: History | None = None
    observers: Sequence[Observer] = ()
    url: str | None = None

    def stages(self, state: RunState) -> list[Stage]:
        if self.history is None:
            return []
        self.history.state = state
        return [self.history]


@contextmanager
def watching(running: Running) -> Iterator[Dashboard]:
    """A history if there is a state or a server to keep it for, and that server."""
    scheduled = running.report_every is not None
    history = History(detailed=scheduled)
    if running.serve is None:
        yield Dashboard(None if running.state is None else history)
        return

    from stream_cluster.dashboard.board import Board
    from stream_cluster.dashboard.server import serving

    board = Board(history, scheduled=scheduled)
    with serving(board, *running.address(), running.token()) as url:
        yield Dashboard(history, [board], url)
