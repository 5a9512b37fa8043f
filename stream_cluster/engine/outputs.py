"""A run's sinks, by the name of the option that asked for each."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.judged import Judged, Line
from stream_cluster.engine.reports import Reports
from stream_cluster.engine.settings import verdict_settings
from stream_cluster.kafka import KafkaSink
from stream_cluster.models.base import Model
from stream_cluster.options import Options, is_kafka_address
from stream_cluster.schema import Events, Reject, recording_header
from stream_cluster.sinks import (
    FileSink,
    Keyed,
    Objects,
    Sink,
    SinkPosition,
    Text,
    check_targets,
    make_sink,
)
from stream_cluster.sources import Records

_WORTH_A_THREAD = 10_000  # verdicts, which are then written while the next are judged


class Outputs:
    """Nothing is touched before `open`."""

    def __init__(self, options: Options, inputs: Sequence[Path], folder: StateFolder | None):
        writing = options.writing
        self.targets = writing.targets()
        overwrite = dict.fromkeys(self.targets, writing.overwrite)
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
            name: make_sink(target, overwrite=overwrite.get(name, True))
            if name in files
            else KafkaSink(target, options.kafka, in_order=name == "record")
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

    def write_verdicts(self, batch: Judged, model: Model) -> None:
        keys = partial(_keys, batch.events)
        if output := self.sinks.get("output"):
            self.flush()
            if isinstance(output, FileSink) and len(batch.events) >= _WORTH_A_THREAD:
                self._writing = self._writer.submit(_write_all, output, batch)
            else:
                _write_all(output, batch)
        if "anomalies" in self.sinks:
            flagged = np.flatnonzero(batch.verdicts.anomalies)
            self._write("anomalies", batch.anomaly_lines, partial(keys, flagged))
        if sink := self.sinks.get("record"):
            header = recording_header(batch.survey, verdict_settings(model))
            text = Text(header, batch.decoder.recording(batch.events))
            sink.write(Keyed(text, keys))

    def write_changes(self, batch: Judged) -> None:
        if "changes" in self.sinks:
            keys = partial(_keys, batch.events, batch.outcome.causes)
            self._write("changes", batch.change_lines, keys)

    def write_rejects(self, rejects: Sequence[Reject], records: Records) -> None:
        lines = [{"position": at, "reason": why, "text": text} for _, at, why, text in rejects]
        rows = np.array([reject.row for reject in rejects], np.int64)
        self._write("rejects", lines, partial(records.message_keys, rows))

    def write_reports(self, reports: Reports) -> None:
        keys = [None if key is None else key.encode() for key in reports.by_key]
        self._write("reports", reports.lines(), lambda: keys)

    def close(self) -> None:
        """Raises if a write failed, also in a run that was cut short."""
        with self._opened, self._writer:
            self.flush()

    def _write(
        self, name: str, lines: Sequence[Line], keys: Callable[[], list[bytes | None]]
    ) -> None:
        if lines and name in self.sinks:
            self.sinks[name].write(Keyed(Objects(lines), keys))


def _write_all(sink: Sink, batch: Judged) -> None:
    sink.write(Keyed(batch.verdict_table, partial(_keys, batch.events)))


def _keys(events: Events, chosen: Sequence[int] | Ints | None = None) -> list[bytes | None]:
    """An event's key in its topic, or else its --key, or else its entity."""
    events = events if chosen is None else events.take(np.array(chosen, np.int64))
    keys = events.records.message_keys(events.rows)
    named = events.entities if events.keys is None else events.keys
    if named is None:
        return keys
    return [name.encode() if key is None else key for key, name in zip(keys, named, strict=True)]
