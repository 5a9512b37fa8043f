"""A run's sinks, by the name of the option that asked for each."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.reports import Reports
from stream_cluster.options import Options, is_kafka_address
from stream_cluster.pipeline import Line
from stream_cluster.sinks import (
    FileSink,
    Keyed,
    Lines,
    Objects,
    Sink,
    SinkPosition,
    check_targets,
    make_sink,
)


class Outputs:
    """Nothing is touched before `open`."""

    def __init__(
        self,
        options: Options,
        inputs: Sequence[Path],
        folder: StateFolder | None,
        stopped: Callable[[], bool],
    ) -> None:
        writing = options.writing
        self.targets = options.targets()
        named = set(self.targets)
        reserved = {"an input": inputs}
        if folder:
            reserved["part of the state"] = folder.own_files
            self.targets.setdefault("rejects", str(folder.rejects))
        if options.running.start_from:
            origin = StateFolder(options.running.start_from)
            reserved["what --start-from reads"] = [origin.path, *origin.own_files]
        files = {name: to for name, to in self.targets.items() if not is_kafka_address(to)}
        check_targets(files, reserved)
        self.sinks: dict[str, Sink] = {
            name: make_sink(
                target, overwrite=writing.overwrite and name in named, own=name not in named
            )
            if name in files
            else _topic_sink(target, options, stopped, in_order=name == "record")
            for name, target in self.targets.items()
        }
        self._opened = ExitStack()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._writing: Future[None] | None = None

    def resume(self, saved: dict[str, SinkPosition]) -> None:
        for name, sink in self.sinks.items():
            sink.resume(saved.get(name) or None)

    def open(self, *, replaying: bool) -> None:
        for sink in self.sinks.values():
            sink.open(replaying=replaying)
            self._opened.callback(sink.close)

    def flush(self) -> None:
        """Wait for the verdicts that are still being written, and raise if that failed."""
        if self._writing:
            self._writing.result()
            self._writing = None  # A failure stays, so that no later snapshot claims its lines.

    def positions(self) -> dict[str, SinkPosition]:
        self.flush()
        return {name: sink.position() for name, sink in self.sinks.items()}

    def write(
        self, name: str, lines: Sequence[Line], keys: Callable[[], list[bytes | None]]
    ) -> None:
        """If that output was asked for. `keys` gives the lines' message keys, for a topic."""
        if lines and name in self.sinks:
            self.sinks[name].write(Keyed(Objects(lines), keys))

    def write_verdicts(self, make: Callable[[], Lines], *, aside: bool) -> None:
        """If `aside`, a file's lines are made and written on another thread."""
        self.flush()
        sink = self.sinks["output"]
        if aside and isinstance(sink, FileSink):
            self._writing = self._writer.submit(lambda: sink.write(make()))
        else:
            sink.write(make())

    def write_reports(self, reports: Reports) -> None:
        if "reports" in self.sinks:
            keys = [None if key is None else key.encode() for key in reports.by_key]
            self.write("reports", reports.lines(), lambda: keys)

    def close(self) -> None:
        """Raises if a write failed, also in a run that was cut short."""
        with self._opened, self._writer:
            self.flush()


def _topic_sink(
    address: str, options: Options, stopped: Callable[[], bool], *, in_order: bool
) -> Sink:
    from stream_cluster.kafka import KafkaSink  # Runs on files start sooner without it.

    return KafkaSink(address, options.kafka, stopped, in_order=in_order)
