"""Consoles, the library's notices, and signals."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType

from rich.console import Console

from stream_cluster.cli.text import printable

_WIDTH_OF_A_LOG = 120


def abandon_standard_output() -> None:
    """After a failed write, Python would try again on its way out, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _StandardOutput(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, but a summary that nobody reads changes no command's outcome."""
        self.quiet = True
        abandon_standard_output()


def make_console(*, stderr: bool) -> Console:
    """It reads no markup or emoji codes, so users' text is shown as it is."""
    stream = sys.stderr if stderr else sys.stdout
    stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    width = None if stream.isatty() else _WIDTH_OF_A_LOG
    kind = Console if stderr else _StandardOutput
    return kind(file=stream, width=width, markup=False, emoji=False, highlight=False)


class _Notices(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self.has_advised = False

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        self.has_advised |= record.name == "stream_cluster.advice"
        line = ("Warning: " if is_warning else "") + printable(record.getMessage())
        self._console.print(line, style="yellow" if is_warning else "dim", soft_wrap=True)


def show_notices() -> Console:
    """Print what the library logs on standard error, and return that console."""
    console = make_console(stderr=True)
    log = logging.getLogger("stream_cluster")
    log.handlers = [_Notices(console)]
    log.setLevel(logging.INFO)
    log.propagate = False
    return console


def has_advised() -> bool:
    handlers = logging.getLogger("stream_cluster").handlers
    return any(isinstance(handler, _Notices) and handler.has_advised for handler in handlers)


def stop_on_signals(stop: Callable[[], None], hang_up: Callable[[], None] = lambda: None) -> None:
    """From now on Ctrl-C and SIGTERM call `stop`. A second Ctrl-C ends the process at once.

    SIGHUP calls `hang_up`, as logrotate expects, unless it comes from a terminal that has closed.
    """
    had_terminal = sys.stderr.isatty()

    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if number == signal.SIGHUP and had_terminal == sys.stderr.isatty():
            hang_up()
        else:
            stop()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handle)
