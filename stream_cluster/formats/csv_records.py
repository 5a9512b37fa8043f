"""Records that are rows of delimited text."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.formats.base import Batches, Head, Known, TextFormat
from stream_cluster.formats.csv_layout import CsvLayout, find_layout, is_table, split_cells
from stream_cluster.formats.csv_margins import without_margins
from stream_cluster.formats.frames import as_matrix
from stream_cluster.formats.framing import (
    MAX_LINES_IN_ROW,
    blank_rows,
    join_quoted,
    split_lines,
)
from stream_cluster.formats.lines import (
    NEWLINE,
    SPACE,
    LineBuffer,
    LineRecords,
    UnreadableError,
    fill_gaps,
)
from stream_cluster.formats.names import match_names
from stream_cluster.formats.numerals import Mark, read_numbers
from stream_cluster.formats.records import Columns, Wanted, absent_texts
from stream_cluster.options.reading import Reading

QUOTE = ord('"')
_BOM_LEAD = 0xEF


class CsvRecords(LineRecords):
    def __init__(self, lines: LineBuffer, layout: CsvLayout) -> None:
        super().__init__(lines)
        self.layout = self.parser = layout
        self.header = layout.names

    def parsed(self, rows: Sequence[int]) -> list[dict[str, Any] | None]:
        return self._each(rows, lambda line: self._record(line.decode()))

    def _columns(self, wanted: Wanted) -> Columns:
        """Polars parses the regular lines in bulk; the others are first mended one by one."""
        lines, broken = self.lines.readable(self._filler())
        lines, more = lines.mended(
            self._misshapen(lines),
            lambda line: self._regular(line.decode(), wanted).encode(),
            self._filler(),
        )
        return self._read(lines, wanted, broken | more)

    def _misshapen(self, lines: LineBuffer) -> Ints:
        """Rows with another number of cells, or with a quote anywhere but around a cell."""
        codes, edges, separator = lines.codes, lines.edges, ord(self.layout.separator)
        separators = np.flatnonzero(codes == separator)
        # Polars would drop a byte-order mark from the first line of a batch only.
        odd = codes[edges[:-1]] == _BOM_LEAD
        if b"\r" in lines.data:
            odd[lines.rows_at(np.flatnonzero(codes == ord("\r")))] = True
        if b'"' in lines.data:
            quotes = np.flatnonzero(codes == QUOTE)
            before_row = np.searchsorted(quotes, edges)
            per_row = np.diff(before_row)
            owners = np.repeat(np.arange(len(self)), per_row)
            closing = (np.arange(len(quotes)) - before_row[owners]) & 1
            outside = codes[quotes + 2 * closing - 1]
            odd[owners[(outside != separator) & (outside != NEWLINE) & (outside != QUOTE)]] = True
            odd |= per_row % 2 == 1
            paired = quotes[~odd[owners]]
            separators = separators[np.searchsorted(paired, separators) & 1 == 0]
        cells = np.diff(np.searchsorted(separators, edges)) + 1
        return np.flatnonzero(odd | (cells != len(self.header)))

    def _filler(self) -> bytes:
        return b'""' + self.layout.separator.encode() * (len(self.header) - 1)

    def _cells(self, line: str) -> list[str]:
        try:
            cells = split_cells(line.replace("\r", " "), self.layout.separator)
        except csv.Error:
            raise UnreadableError("a quote is not closed, or text follows it") from None
        if any(cell.strip() for cell in cells[len(self.header) :]):
            raise self._wrong_width(cells)
        return cells[: len(self.header)]

    def _wrong_width(self, cells: list[str]) -> UnreadableError:
        count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
        return UnreadableError(f"{count} where {self.layout.required} were expected")

    def _record(self, line: str) -> dict[str, Any]:
        cells = enumerate(zip(self.header, self._cells(line), strict=False))
        return {
            name: cell.strip() or None
            for index, (name, cell) in cells
            if index < self.layout.required or cell
        }

    def _regular(self, line: str, wanted: Wanted) -> str:
        cells = self._cells(line)
        if len(cells) < self.layout.required and not self.layout.ragged:
            # A line that was cut off may end in half a number.
            needed = match_names([*wanted.numbers, *wanted.texts], self.header).values()
            if len(cells) - 1 <= max(needed, default=len(cells)):
                raise self._wrong_width(cells)
        cells += [""] * (len(self.header) - len(cells))
        return self.layout.separator.join('"' + cell.replace('"', '""') + '"' for cell in cells)

    def _read(self, lines: LineBuffer, wanted: Wanted, broken: dict[int, str]) -> Columns:
        index = match_names([*wanted.numbers, *wanted.texts], self.header)
        marks = {name: self.layout.marks[at] for name, at in index.items()}
        as_text = {index.get(name) for name in wanted.texts}
        scalars = [name for name, length in wanted.numbers.items() if name in index and not length]
        # Polars reads these as numbers at once, and the others come as text.
        direct = {
            name: index[name]
            for name in scalars
            if marks[name] is not Mark.COMMA and index[name] not in as_text
        }
        found = dict.fromkeys([*wanted.numbers, *wanted.texts], absent_texts(len(lines)))
        found |= self._read_cells(lines, index, floats=set(direct.values()))
        texts = {name: found[name].str.strip_chars().replace("", None) for name in wanted.texts}
        for name in scalars:
            if name not in direct:
                found[name] = pl.Series(read_numbers(found[name], None, marks[name])[:, 0])
        columns = Columns(as_matrix(found, wanted, len(lines)), texts, broken)

        def spelled(lines: LineBuffer, names: list[str]) -> dict[str, Floats]:
            cells = self._read_cells(lines, {name: index[name] for name in names}, floats=set())
            return {name: read_numbers(cells[name], None, marks[name]) for name in names}

        spans = {name: span for name, span in wanted.spans().items() if name in direct}
        fill_gaps(columns, spans, lines, spelled)
        return columns

    def _read_cells(
        self, lines: LineBuffer, index: dict[str, int], floats: set[int]
    ) -> dict[str, pl.Series]:
        if not index:
            return {}
        # The filler in front keeps polars from taking odd first bytes for a compression mark.
        frame = pl.read_csv(
            self._filler() + b"\n" + lines.data if lines.data[:1] in b"x(\x1f" else lines.data,
            has_header=False,
            separator=self.layout.separator,
            schema={
                str(at): pl.Float64 if at in floats else pl.String for at in range(len(self.header))
            },
            columns=sorted(set(index.values())),
            ignore_errors=True,
        ).tail(len(lines))
        return {name: frame.get_column(str(at)) for name, at in index.items()}


def read_csv(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    batches, head, found = split_lines(blocks), LineBuffer(b""), None
    for lines in batches:
        if len(lines) > MAX_LINES_IN_ROW and (blank := blank_rows(lines)).mean() > 0.99:
            lines = lines.without(blank)
        if len(lines):
            head += lines
            if found := find_layout(head, reading.separator, known.header, patient=True):
                break
        yield None
    found = found or find_layout(head, reading.separator, known.header, patient=False)
    if found is None:
        return
    layout, above = found
    batches = chain([head.slice(above, len(head))], batches)
    heading = head.pick(range(above))
    del head
    batches = (
        rows.without(blank_rows(rows, SPACE + b'"' + layout.separator.encode()))
        for rows in join_quoted(batches, layout.separator, len(layout.names))
    )
    if layout.has_values:  # Among words alone, any row may be a record.
        batches = without_margins(batches, heading, known.earlier.records)
    for rows in batches:
        yield CsvRecords(rows, layout) if len(rows) else None


def _read_tsv(blocks: Iterator[bytes], reading: Reading, known: Known) -> Batches:
    return read_csv(blocks, replace(reading, separator=reading.separator or "\t"), known)


def _fits(head: Head) -> bool:
    named = head.reading.format == "csv" or head.is_named(".csv", ".tsv")
    return named or is_table(head)


CSV = TextFormat(_fits, read=read_csv)
TSV = TextFormat(lambda head: False, read=_read_tsv)
