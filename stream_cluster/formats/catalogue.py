"""The table of formats, and how the content of a file, a pipe or a topic picks one."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats import (
    avro,
    columnar,
    csv_records,
    directives,
    exposition,
    influx,
    json_documents,
    logfmt,
    regex_logs,
    text,
    xlsx,
)
from stream_cluster.formats.base import (
    HEAD_LINES,
    Batches,
    BinaryFormat,
    Head,
    Known,
    TextFormat,
    TooEarlyError,
)
from stream_cluster.formats.containers import WRAPPERS, WrappedRecords, find_wrapper
from stream_cluster.formats.framing import filled_lines
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.json_wrappers import OTLP, PROMETHEUS, inner_records, records_path
from stream_cluster.formats.lines import NOT_TEXT, TOO_LONG, LineBuffer, LineRecords
from stream_cluster.formats.records import MAX_RECORD_BYTES, Dialect, Records
from stream_cluster.formats.refusals import UNREADABLE_TEXT, refuse
from stream_cluster.formats.sample_lines import SampleLines
from stream_cluster.options.reading import Reading

# The first that fits an input is taken.
FORMATS: dict[str, BinaryFormat | TextFormat] = {
    "parquet": columnar.PARQUET,
    "arrow": columnar.ARROW,
    "avro": avro.FORMAT,
    "npy": columnar.NPY,
    "xlsx": xlsx.FORMAT,
    "pattern": regex_logs.PATTERN,
    "pandas": json_documents.TABLE,
    "json": json_documents.DOCUMENTS,
    "jsonl": json_documents.LINES,
    "prometheus": exposition.FORMAT,
    "influx": influx.FORMAT,
    "zeek": directives.ZEEK,
    "w3c": directives.W3C,
    "access": regex_logs.ACCESS,
    "syslog": regex_logs.SYSLOG,
    "logfmt": logfmt.FORMAT,
    "csv": csv_records.CSV,
    "tsv": csv_records.TSV,
    "text": text.FORMAT,
}
TEXT_FORMATS = {name: entry for name, entry in FORMATS.items() if isinstance(entry, TextFormat)}
LINE_FORMATS = [name for name, entry in TEXT_FORMATS.items() if entry.records]
JSON_FORMATS = ["pandas", "json", "jsonl"]
JSON_NAMES = ["json", "otlp"]  # that --format has for any of those
SAMPLE_FORMATS = ["prometheus", "influx"]  # in which each line of a message is a record

_JSON = re.compile(rb'\s*(\{|\[\s*[\[{"])')


def check_format(reading: Reading) -> None:
    """Refuse wrong options before any input is waited for."""
    wrapper, _, name = (reading.format or "text").rpartition(":")
    names = list(dict.fromkeys([*FORMATS, *JSON_NAMES]))
    if name not in names or (wrapper and (wrapper not in WRAPPERS or name not in LINE_FORMATS)):
        raise UsageError(f"--format must be one of {', '.join(names)}, not {reading.format!r}")
    if reading.format and (name == "pattern") != (reading.pattern is not None):
        raise UsageError("--pattern is a format of its own: give it, and leave out --format")
    if reading.pattern is not None:
        regex_logs.group_names(reading.pattern)


def binary_format(start: bytes, reading: Reading) -> str | None:
    """The binary format that was named, or else that which these first bytes show."""
    for name, entry in FORMATS.items():
        if isinstance(entry, BinaryFormat) and (
            reading.format == name
            or (reading.format is None and re.match(entry.signature, start, re.DOTALL))
        ):
            return name
    return None


def text_dialect(head: Head, among: list[str] | None = None) -> Dialect:
    """The last of the formats to choose `among` stands if none fits. Raises TooEarlyError."""
    given = "pattern" if head.reading.pattern and not head.reading.format else head.reading.format
    wrapper, _, given = (given or "").rpartition(":")
    _check_start(head)
    if not given and head.reading.separator:
        given = "csv"
    if given == "prometheus" and records_path(head).endswith(PROMETHEUS):
        given = "json"
    if not wrapper and given in ["", *LINE_FORMATS] and given != "jsonl":
        wrapper = find_wrapper(head, _has_fields) if head.reading.records != "." else ""
    if wrapper:
        head, among = WRAPPERS[wrapper].inner_head(head), LINE_FORMATS
    elif not given and head.is_named(".json", ".jsonl", ".ndjson", ".geojson"):
        given = "json"
    names = [given] if given else among or list(TEXT_FORMATS)
    if given in JSON_NAMES:
        names = [name for name in JSON_FORMATS if name in (among or JSON_FORMATS)]
    # A format that was named is still asked, so that it can refuse the input.
    name = next((name for name in names if TEXT_FORMATS[name].fits(head)), names[-1])
    if not head.ended and not head.lines and name not in ("pandas", "json"):
        raise TooEarlyError
    if not given and name in ("csv", "text"):
        refuse(UNREADABLE_TEXT, head.data[: 2**20])
    if name == "text" and not given and not (head.is_full or text.is_surely_a_log(head)):
        raise TooEarlyError  # these lines may be a title above a table
    path = TEXT_FORMATS[name].locate(head)
    if given == "otlp" and not path.endswith(OTLP):
        if head.lines:
            raise UsageError("this is not OTLP's JSON: it has no resourceMetrics or resourceLogs")
        path = OTLP
    return Dialect(f"{wrapper}:{name}" if wrapper else name, path)


def settled(reading: Reading, dialect: Dialect) -> Reading:
    return replace(reading, format=dialect.format, records=dialect.records)


def read_text(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    """The records in blocks of UTF-8, for a settled format."""
    wrapper, _, name = (reading.format or "").rpartition(":")
    if not wrapper and (read := TEXT_FORMATS[name].read):
        return read(blocks, reading, known)
    lines = filled_lines(blocks)
    if wrapper:
        lines = WRAPPERS[wrapper].whole_lines(lines)
    return known.earlier.cut(empty_batch(reading), lines)


def empty_batch(reading: Reading) -> LineRecords:
    """For a settled format whose lines stand alone."""
    wrapper, _, name = (reading.format or "").rpartition(":")
    make = TEXT_FORMATS[name].records
    assert make is not None
    if not wrapper:
        return make(reading)
    # Plain text may give times in several spellings, or none, and its wrapper always has the same.
    return WrappedRecords(WRAPPERS[wrapper], make(reading), outer_first=name == "text")


def settle_format(values: list[bytes], reading: Reading) -> Reading:
    """With `format` and `records` filled in from a topic's first values."""
    check_format(reading)
    if reading.format == "json":
        reading = replace(reading, format="jsonl")
    names = [*LINE_FORMATS, "otlp"]
    if reading.format and reading.format.rpartition(":")[2] not in names:
        choices = ", ".join(name for name in names if name != "pattern")
        raise UsageError(f"a topic's --format is one of {choices}, not {reading.format}")
    lines = [
        value.replace(b"\n", b" ") if _JSON.match(value) else _first_lines(value)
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
    lines, empty = LineBuffer.of([value.rstrip(b"\r\n") for value in values]), empty_batch(reading)
    if isinstance(empty, SampleLines):
        return empty.of_messages(lines)
    return empty.with_lines(lines), np.ones(len(values), np.int64)


def _first_lines(value: bytes) -> bytes:
    """Up to the first that is no comment."""
    found = re.match(rb"(?:#[^\n]*\n\s*)*[^\n]*", value.lstrip(b"\r\n"))
    return found[0] if found else value


def _has_fields(head: Head) -> bool:
    return any(TEXT_FORMATS[name].fits(head) for name in LINE_FORMATS if name != "text")


def _check_start(head: Head) -> None:
    start = head.data[:400].lstrip()
    if start.startswith((b"{", b"[")) and b"\0" not in start[:2]:
        return
    controls = len(re.findall(rb"[\0-\x08\x0e-\x19]", start))
    if controls >= 8 or 4 * controls > len(start):
        raise UsageError(f"this is no format that can be read, or it is {NOT_TEXT}")
    if len(head.data) > MAX_RECORD_BYTES and b"\n" not in head.data[: MAX_RECORD_BYTES + 2]:
        raise UsageError(f"the first line is {TOO_LONG}")
