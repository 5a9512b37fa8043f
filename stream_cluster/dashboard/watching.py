"""The history and the server that a run's options call for."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from stream_cluster.alerts.delivery import Delivery
from stream_cluster.alerts.incidents import Incidents
from stream_cluster.dashboard.history import History
from stream_cluster.engine import Observer, RunState
from stream_cluster.options import Running, is_kafka_address, is_prometheus_address
from stream_cluster.pipeline import Stage
from stream_cluster.sources.prometheus.address import Address


class Dashboard(NamedTuple):
    history: History | None = None
    observers: Sequence[Observer] = ()
    url: str | None = None

    def stages(self, state: RunState, incidents: Incidents, source: object) -> list[Stage]:
        """`source` is as the caller gave it."""
        if self.history is None:
            return []
        self.history.state, self.history.source = state, source_name(source)
        self.history.incidents = incidents
        self.history.restore(None)  # The first pass of `--two-pass` runs without it.
        return [self.history]

    def wants_report(self, events: int) -> bool:
        return self.history is not None and self.history.wants_report(events)

    def link(self, incident: str) -> str | None:
        """Where the page shows an incident. It never holds the token: the page asks for that."""
        if self.url is None:
            return None
        url = re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", self.url)
        return f"{url}#incident={incident}"


def source_name(source: object) -> str:
    """Without a file's folders or an address's login, since a report is made to be shared."""
    names = source if isinstance(source, list | tuple) else [source]
    if not names or not isinstance(first := names[0], str | os.PathLike):
        return f"a Python {type(source).__name__}"
    if is_prometheus_address(first):
        address = Address.parse(str(first))
        return f"{address.query} at {address.server}"
    if is_kafka_address(first):
        return re.sub(r"//.*@", "//", str(first))
    name = "standard input" if first == "-" else Path(first).absolute().name
    name = os.fsencode(name).decode(errors="replace")
    return name if len(names) == 1 else f"{name} and {len(names) - 1:,} more"


@contextmanager
def watching(running: Running, delivery: Delivery) -> Iterator[Dashboard]:
    """A history if there is a state or a server to keep it for, and that server."""
    scheduled = running.report_every is not None
    history = History(detailed=scheduled)
    if running.serve is None:
        yield Dashboard(None if running.state is None else history)
        return

    from stream_cluster.dashboard.board import Board
    from stream_cluster.dashboard.prometheus import Metrics
    from stream_cluster.dashboard.server import serving

    board = Board(history, Metrics(delivery), scheduled=scheduled)
    with serving(board, *running.address(), running.token()) as url:
        yield Dashboard(history, [board], url)
