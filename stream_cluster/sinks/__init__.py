"""Where lines go."""

from stream_cluster.sinks.file import FileSink
from stream_cluster.sinks.lines import Keyed, Lines, Objects, Table, Text, to_json
from stream_cluster.sinks.stream import Sink, SinkPosition
from stream_cluster.sinks.targets import check_targets, is_standard_output, make_sink

__all__ = [
    "FileSink",
    "Keyed",
    "Lines",
    "Objects",
    "Sink",
    "SinkPosition",
    "Table",
    "Text",
    "check_targets",
    "is_standard_output",
    "make_sink",
    "to_json",
]
