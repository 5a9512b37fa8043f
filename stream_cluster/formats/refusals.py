"""Name what cannot be read, and say what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from stream_cluster.errors import RunError, UsageError

_EXPORT = "export its table as CSV, JSON Lines or Parquet"
_UNPACK = "unpack it, and name the folder"
_QUERY = "read from the server instead, with prometheus://HOST:PORT?query=..."
_CONVERT = "Telegraf can turn it into InfluxDB's line protocol"
_NUMBER = rb"-?[\d.]+(?:[eE][-+]?\d+)?"
UNREADABLE_BINARY = {
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook (xls); save it as xlsx or CSV",
    rb"PK\x03\x04.{26}mimetype": "an OpenDocument file; save it as xlsx or CSV",
    rb".{257}ustar[\0 ]": f"a tar archive; {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a": f"a 7z or RAR archive; {_UNPACK}",
    rb"\x04\x22\x4d\x18": "compressed with LZ4; pipe it in through lz4 -dc",
    rb"SQLite format 3\0": f"an SQLite database; {_EXPORT}",
    rb"\x89HDF|CDF[\x01\x02]": f"an HDF5 or NetCDF file; {_EXPORT}",
    rb"ORC[\0-\x1f][^ -~]|FEA1\0": f"an ORC or Feather 1 file; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle, which could run code; {_EXPORT}",
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\n\r\r\n.{4}M<": "a packet capture; run Zeek on it",
    rb"LPKSHHRH": "a systemd journal; pipe in journalctl -o json",
    rb"ElfFile\0": f"a Windows event log; {_EXPORT}",
    rb"ZBXD[\x01\x03]": "Zabbix's protocol; turn on its export of history, and read those files",
    rb"(\0.{3,4})?\n.{2,400}\n(\x0cservice\.name|\x12telemetry\.sdk\.name|\thost\.name)\x12": (
        "OTLP in protobuf; have the exporter write JSON (format: json, or encoding: otlp_json)"
    ),
    rb".{0,24}\n\x08__name__\x12": f"Prometheus's remote write; {_QUERY}",
    rb".{1,3}\n.[A-Za-z_:][\w:]+\x12.{1,300}\x18[\0-\x05]\"": (
        "Prometheus's exposition in protobuf; ask for it as text/plain"
    ),
    rb"\xba\xaa\xd7\0|\x85\xbd\x40\xdd": f"a file of Prometheus's own storage; {_QUERY}",
    rb"%PDF-\d": "a PDF document; copy its table into a CSV file",
    rb"\x89PNG|\xff\xd8\xff": "an image; clustering needs a table or a log",
}
UNREADABLE_TEXT = {
    rb"(?i)\s*<(\?xml|!doctype|html)|\s*<([a-z][\w:.-]*)[^<>]*>\s*<[a-z]": (
        "XML or HTML; convert it to JSON Lines or CSV, or give --format text to group its lines"
    ),
    rb"(?i)(?:[^\n]*+\n)*?@data\s*+\{": (
        "sparse ARFF, whose rows leave out their zeros; save it as CSV"
    ),
    rb"\s*[A-Za-z][\w-]*+(?:(?:\.[\w-]+){2,}|[\w.-]*;\S+) %s 1\d{9}\r?(?:\n|$)" % _NUMBER: (
        f"Graphite's plaintext protocol; {_CONVERT}, or give --format csv to read it as a table"
    ),
    rb"\s*[A-Za-z][\w.,=-]*:\+?%s\|(?:[cghds]|ms)(?:[|\r\n]|$)" % _NUMBER: f"StatsD; {_CONVERT}",
    rb"\s*put [\w./-]+ \d{10,13} %s \S+=" % _NUMBER: f"OpenTSDB's telnet protocol; {_CONVERT}",
    rb"\s*PUTVAL \S+/": "collectd's plain text protocol; have it write CSV or JSON",
}
UNREADABLE_JSON = {
    rb'\s*\{\s*"resource(?:Spans|Profiles)"': (
        "OTLP's traces or profiles; only its metrics and logs are read"
    ),
    rb'\s*\{\s*"resource_(?:metrics|logs)"': (
        "the console output of an OpenTelemetry SDK, which is not OTLP; "
        "send it through a collector's file exporter"
    ),
    rb'\s*\{\s*"status"\s*:\s*"error"\s*,\s*"errorType"': (
        "Prometheus's answer to a query that failed"
    ),
}


def refusal(kinds: dict[bytes, str], start: bytes) -> str | None:
    fitting = (signature for signature in kinds if re.match(signature, start, re.DOTALL))
    return next((f"this is {kinds[signature]}" for signature in fitting), None)


def refuse(kinds: dict[bytes, str], start: bytes) -> None:
    if reason := refusal(kinds, start):
        raise UsageError(reason)


@contextmanager
def read_as(kind: str) -> Iterator[None]:
    """Libraries report a damaged file by errors of every type."""
    try:
        yield
    except (UsageError, RunError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise UsageError(f"not a readable {kind} file ({cause})") from None
