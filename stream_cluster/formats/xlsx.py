"""Excel workbooks. A sheet is read as CSV is, so it may have titles above its header."""

import csv
import io
import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError
from stream_cluster.formats.base import BinaryFormat, FileBatches, Known
from stream_cluster.formats.csv_records import read_csv
from stream_cluster.formats.refusals import read_as
from stream_cluster.options.reading import Reading

_ROWS_IN_BATCH = 4096

log = logging.getLogger("stream_cluster")


def _read(path: Path, reading: Reading) -> FileBatches:
    with needed("excel", UsageError):
        import openpyxl
    with path.open("rb") as file, read_as("Excel"):
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheet = _chosen(book.worksheets, reading.records)
        height, done = sheet.max_row or _ROWS_IN_BATCH, 0
        for records in read_csv(_as_csv(sheet), replace(reading, separator=","), Known()):
            if records is not None:
                done += len(records)
                yield records, min(done / height, 1)


def _chosen(sheets: list[Any], title: str | None) -> Any:
    """The sheet of this title, or else the one with the most rows."""
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if title is None:
        largest = max(sheets, key=lambda sheet: (sheet.sheet_state == "visible", _height(sheet)))
        if len(sheets) > 1:
            log.info("Reading the sheet %r. --records takes any of %s.", largest.title, titles)
        return largest
    for sheet in sheets:
        if sheet.title == title:
            return sheet
    raise UsageError(f"--records: there is no sheet {title!r}. Sheets: {titles}")


def _height(sheet: Any) -> int:
    """Some writers do not declare it."""
    return sheet.max_row or sum(1 for _ in islice(sheet.iter_rows(), _ROWS_IN_BATCH))


def _as_csv(sheet: Any) -> Iterator[bytes]:
    sheet.reset_dimensions()  # some writers declare fewer rows than there are
    rows, width = sheet.iter_rows(values_only=True), 0
    while batch := [list(map(_plain, row)) for row in islice(rows, _ROWS_IN_BATCH)]:
        width = width or max(map(len, batch))
        text = io.StringIO()
        csv.writer(text).writerows([*row, *[None] * (width - len(row))] for row in batch)
        yield text.getvalue().encode(errors="surrogatepass")


def _plain(cell: object) -> object:
    return cell.total_seconds() if isinstance(cell, timedelta) else cell


FORMAT = BinaryFormat(rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/)", _read)
