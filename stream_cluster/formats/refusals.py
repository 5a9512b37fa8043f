"""Name what cannot be read, and say what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from stream_cluster.errors import RunError, UsageError

_EXPORT = "export its table as CSV, JSON Lines or Parquet"
_UNPACK = "unpack it, and name the folder"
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
}


def refuse(kinds: dict[bytes, str], start: bytes) -> None:
    for signature, advice in kinds.items():
        if re.match(signature, start, re.DOTALL):
            raise UsageError(f"this is {advice}")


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
