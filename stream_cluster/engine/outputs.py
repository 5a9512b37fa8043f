"""A run's sinks, by the name of the option that asked for each."""

from collections.abc import Sequence
from pathlib import Path

from stream_cluster.decode import Reject, recording_header
from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.judged import Judged, Line
from stream_cluster.options import Options
from stream_cluster.sinks import Objects, Sink, SinkPosition, Text, check_targets, make_sink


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
        check_targets(self.targets, reserved)
        self.sinks: dict[str, Sink] = {
            name: make_sink(target, overwrite=overwrite.get(name, True))
            for name, target in self.targets.items()
        }
        self._opened: list[Sink] = []

    def resume(self, saved: dict[str, SinkPosition]) -> None:
        for name, sink in self.sinks.items():
            sink.resume(saved.get(name) or None)

    def open(self, *, replaying: bool) -> None:
        for sink in self.sinks.values():
            sink.open(replaying=replaying)
            self._opened.append(sink)

    def positions(self) -> dict[str, SinkPosition]:
        return {name: sink.position() for name, sink in self.sinks.items()}

    def write_verdicts(self, batch: Judged) -> None:
        if sink := self.sinks.get("output"):
            sink.write(batch.verdict_table)
        if "anomalies" in self.sinks:
            self.write("anomalies", batch.anomaly_lines)
        if sink := self.sinks.get("record"):
            sink.write(Text(recording_header(batch.survey), batch.decoder.recording(batch.events)))

    def write_changes(self, batch: Judged) -> None:
        if "changes" in self.sinks:
            self.write("changes", batch.change_lines)

    def write_rejects(self, rejects: Sequence[Reject]) -> None:
        lines = [{"position": at, "reason": why, "text": text} for _, at, why, text in rejects]
        self.write("rejects", lines)

    def write(self, name: str, lines: Sequence[Line]) -> None:
        if lines and name in self.sinks:
            self.sinks[name].write(Objects(lines))

    def close(self) -> None:
        for sink in self._opened:
            sink.close()
