"""The values of a topic's messages as records, in any format whose lines stand alone."""

import re
from dataclasses import replace

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats.base import HEAD_LINES, Head
from stream_cluster.formats.catalogue import (
    LINE_FORMATS,
    check_format,
    empty_batch,
    settled,
    text_dialect,
)
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.json_wrappers import inner_records
from stream_cluster.formats.lines import LineBuffer
from stream_cluster.formats.records import Records
from stream_cluster.options.reading import Reading

_JSON = re.compile(rb'\s*(\{|\[\s*[\[{"])')


def settle_format(values: list[bytes], reading: Reading) -> Reading:
    """With `format` and `records` filled in from a topic's first values."""
    check_format(reading)
    if reading.format == "json":
        reading = replace(reading, format="jsonl")
    if reading.format and reading.format.rpartition(":")[2] not in LINE_FORMATS:
        choices = ", ".join(name for name in LINE_FORMATS if name != "pattern")
        raise UsageError(f"a topic's --format is one of {choices}, not {reading.format}")
    lines = [
        value.replace(b"\n", b" ") if _JSON.match(value) else value.partition(b"\n")[0]
        for value in values[:HEAD_LINES]
        if value.strip() and b"\0" not in value
    ]
    if not lines and not (reading.format or reading.pattern):
        reading = replace(reading, format="jsonl")
    # A lone message is still one of many, and not a document that stands alone.
    if len(lines) == 1:
        lines.append(lines[0])
    head = Head(b"\n".join([*lines, b""]), replace(reading, separator=None), ended=True)
    return settled(reading, text_dialect(head, LINE_FORMATS))


def read_messages(values: list[bytes], reading: Reading) -> tuple[Records, Ints]:
    """The records of these values, and how many each gave: at least one. `reading` is settled."""
    if reading.format in (None, "json", "jsonl"):
        lines = JsonRecords.of(values).lines
        lines, counts = inner_records(lines, reading.records or "", keep_empty=True)
        return JsonRecords(lines), counts
    lines = LineBuffer.of([value.rstrip(b"\r\n") for value in values])
    return empty_batch(reading).with_lines(lines), np.ones(len(values), np.int64)
