"""Work out from a file's first lines how its table is laid out."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats.base import HEAD_BYTES, HEAD_LINES, Head
from stream_cluster.formats.framing import blank_rows
from stream_cluster.formats.lines import NOT_TEXT, LineBuffer
from stream_cluster.formats.names import distinct_names
from stream_cluster.formats.numerals import Mark, decimal_mark, is_numeral
from stream_cluster.formats.records import MAX_FIELDS, MAX_RECORD_BYTES
from stream_cluster.formats.stamps import LEVEL

_SEPARATORS = "\t;,| "  # in order of preference
_ONE_COLUMN = "\x1f"  # a separator that no text holds
_COMMENT = re.compile(r"\s*(#+|//|%+)\s*")
_DATE_LIKE = re.compile(r"\d{1,4}[-/.:]\w{1,3}[-/.:]\d|\d\d?:\d\d")
_NO_VALUE = {"", "na", "n/a", "nan", "null", "none", "-", "?", "#n/a", "inf", "-inf"}
_USUAL_NAME = re.compile(r"time(stamp)?|date(time)?|value|id|[xyz]|lat(itude)?|lon(gitude)?", re.I)
_RAGGED_SHARE = 0.25
_LEVEL = re.compile(LEVEL.replace("(?-u:", "(?:"))
_MOMENT = re.compile(r"\d:\d\d?:\d|(?<![\w.])1\d{9}(?:\d{3})?\b")
_SHORTEST_MESSAGES = 16  # on average. The names of things are shorter.
# A syslog priority, or a time with a comma, as Python and Java write it.
_LOG_START = re.compile(r"<\d{1,3}>|\[?[\d/-]+[ T]\d\d:\d\d:\d\d,\d{3}[ \]]")
_TELLING_COLUMNS = 30
_ROWS_OF_WORDS = 5  # that show a table with no numbers, where more may be on the way

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    names: tuple[str, ...]  # one for each cell of a full row
    required: int  # cells past this many are unnamed and empty, so a row may lack them
    marks: tuple[Mark, ...]
    ragged: bool  # whether the writer leaves out empty cells at the end of a row
    has_values: bool  # numbers or dates


class _Row(NamedTuple):
    cells: list[str]
    start: int  # line numbers
    stop: int
    comment: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def split_cells(line: str, separator: str) -> list[str]:
    """Raises csv.Error on broken quotes."""
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])


def is_table(head: Head) -> bool:
    """Whether some separator cuts these lines into columns, as it would not cut a log."""
    lines = [line[:MAX_RECORD_BYTES].decode(errors="surrogateescape") + "\n" for line in head.lines]
    if lines and sum(line.startswith("#") for line in lines) > len(lines) - _ROWS_OF_WORDS > 0:
        return head.is_full  # a long commentary stands above tables only
    table = _best_table(lines, None)
    return table.is_plausible and (head.is_full or table.has_begun)


def find_layout(
    lines: LineBuffer, separator: str | None, earlier: tuple[str, ...], *, patient: bool
) -> tuple[CsvLayout, int] | None:
    """The layout and the number of lines above the records.

    A file without a header takes the `earlier` file's names, if they fit. While no row of
    values has come, the answer is None for a `patient` caller.
    """
    top, rows = _top(lines)
    table = _best_table(top, separator)
    patient &= rows[len(top)] == len(lines) and len(lines.data) < MAX_RECORD_BYTES
    if not table.rows or (patient and not table.has_begun):
        return None
    if table.width > MAX_FIELDS:
        raise UsageError(f"rows of {table.width:,} cells are past the limit of {MAX_FIELDS:,}")
    return table.layout(earlier), int(rows[table.lines_above()])


def _top(lines: LineBuffer) -> tuple[list[str], Ints]:
    """The first lines and their row numbers. One blank line stands for a run of them."""
    blank = blank_rows(lines)
    rows = np.flatnonzero(~(blank & np.append(False, blank[:-1])))
    top: list[str] = []
    counted = size = 0
    while len(top) < len(rows) and counted < HEAD_LINES and (size < HEAD_BYTES or counted < 5):
        line = lines.pick([rows[len(top)]])[0]
        top.append(line[:MAX_RECORD_BYTES].decode(errors="surrogateescape") + "\n")
        if line.strip() and (not line.startswith(b"#") or len(top) > 100 * HEAD_LINES):
            counted, size = counted + 1, size + len(line)
    return top, np.append(rows, len(lines))


def _best_table(lines: list[str], separator: str | None) -> "_Table":
    declared = re.fullmatch(r'"?sep=(.)"?', lines[0].strip("\n ")) if lines else None
    if declared:
        separator, lines = separator or declared[1], ["\n", *lines[1:]]
    text = "".join(lines)
    separators = separator or [*(s for s in _SEPARATORS if s in text), _ONE_COLUMN]
    return max((_Table(lines, candidate) for candidate in separators), key=_Table.merit)


class _Table:
    """The first lines, as one separator would cut them."""

    def __init__(self, lines: list[str], separator: str) -> None:
        self.separator = separator
        self.rows = _cut(lines, separator)
        plain = [row for row in self.rows if not row.comment] or self.rows
        valued = [row for row in plain if any(map(_is_value, row.cells))] or plain
        widths = Counter(len(row.cells) for row in valued)
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        body = [row.cells for row in valued if len(row.cells) == self.width]
        self.numerals = sum(len(cell) for cells in body for cell in cells if is_numeral(cell))
        self.typed = [
            index
            for index, column in enumerate(zip(*body, strict=True))
            if 2 * sum(map(_is_value, column)) > sum(map(_is_word, column))
        ]
        self.header = self._find_header()
        logged = 2 * sum(_LOG_START.match(line) is not None for line in lines) > len(plain)
        self.is_plausible = not logged and self._is_plausible()
        self.has_begun = self.numerals > 0 or (self.is_plausible and len(body) > _ROWS_OF_WORDS)

    def _is_plausible(self) -> bool:
        above = self.lines_above() if self.rows else 0
        rows = [row.cells for row in self.rows if row.start >= above and not row.comment]
        body = [cells for cells in rows if len(cells) == self.width]
        columns = list(islice(zip(*body, strict=True), _TELLING_COLUMNS))
        numeric = sum(
            2 * sum(map(is_numeral, column)) > sum(cell.lower() not in _NO_VALUE for cell in column)
            for column in columns
        )
        even = len(body) / len(rows) if rows else 1
        names = self.header.cells if self.header else []
        if self.separator == _ONE_COLUMN:
            return numeric > 0
        is_torn = self.separator != " " and 2 * sum(map(_tears_a_tag, body)) > len(body)
        # A header has no time of its own, but for sar's in front. A log's line has one.
        is_timed = len(_MOMENT.findall(re.sub(r"^[\d:]{8} ", "", " ".join(names)))) == 1
        if self.width < 2 or is_torn or is_timed:
            return False
        # The words of a first line that is no header come again below.
        filled = [cells for cells in body if any(map(is_numeral, cells))] or body
        pairs = zip(names, zip(*filled, strict=True), strict=False)
        again = sum(bool(name) and name in column for name, column in pairs)
        if self.typed and len(names) >= self.width - (self.separator != " "):
            if self.separator == " ":
                has_a_number = 0 < sum(map(str.isdecimal, names)) < len(names) - 1
                return even > 0.8 and 3 * again <= len(names) and not has_a_number
            return numeric > 0 or even > 0.6
        if not self.typed:
            plain = all(len(name) <= 40 and name.count(" ") < 4 for name in names)
            is_header = self.separator != " " and len(names) == self.width and plain and not again
            return is_header and even > 0.8
        if not numeric or even < (0.5 if numeric == len(columns) else 0.8):
            return False
        levels = 2 * sum(any(map(_LEVEL.fullmatch, cells)) for cells in body) > len(body)
        if self.separator != " ":
            has_phrases = any(cell.count(" ") > 1 for cells in body for cell in cells)
            return not ((levels and has_phrases) or _are_log_entries(body))
        words = sum(2 * sum(map(str.isalpha, column)) > len(column) for column in columns)
        return not levels and (not words or (even > 0.9 and (numeric > words or words == 1)))

    def merit(self) -> tuple[int, ...]:
        cuts = self.width > 1 or self.separator == _ONE_COLUMN
        names = self.header.cells if self.header and not self.header.comment else []
        headed = bool(names) and len(names) >= self.width - 1 and len(names) > 1
        if self.separator == _ONE_COLUMN:
            # "x" above "1,5" is one column with decimal commas; "x,y" above it is not.
            headed = bool(names) and not re.search("[\t;,| ]", names[0])
        elif self.separator == " ":
            headed = (
                headed and len(names) == self.width and not re.search("[\t;,|]", "".join(names))
            )
        return (
            self.is_plausible,
            self.separator == _ONE_COLUMN and headed and not self.typed,  # sentences under a name
            cuts and self.numerals > 0,
            cuts,
            headed,
            self.width > 1,
            self.numerals,
        )

    def lines_above(self) -> int:
        if self.header:
            return self.header.stop
        valued = (row for row in self.rows if not row.comment and any(map(_is_value, row.cells)))
        return next(valued, self.rows[0]).start

    def layout(self, earlier: tuple[str, ...]) -> CsvLayout:
        above = self.lines_above()
        body = [row.cells for row in self.rows if row.start >= above and not row.comment]
        given = list(self.header.cells) if self.header else []
        if len(given) == self.width - 1 and body and _is_row_label(body):
            given.insert(0, "")
        if not given and len(earlier) == self.width:
            given = list(earlier)
        if any("\udc80" <= letter <= "\udcff" for letter in "".join(given)):
            raise UsageError(f"the header is {NOT_TEXT}")
        named = max((index + 1 for index, name in enumerate(given) if name), default=self.width)
        width = max(self.width, named)
        columns = [[cells[at] for cells in body if at < len(cells)] for at in range(width)]
        marks = [decimal_mark(column) for column in columns]
        shown = Counter(mark for mark in marks if mark).most_common(1)
        usual = {";": Mark.EITHER, ",": Mark.POINT}.get(self.separator, Mark.UNKNOWN)
        return CsvLayout(
            separator=self.separator,
            names=distinct_names(given, width),
            required=named,
            marks=tuple(mark or (shown[0][0] if shown else usual) for mark in marks),
            ragged=_is_ragged(body, named),
            has_values=bool(self.typed),
        )

    def _find_header(self) -> _Row | None:
        if not self.typed:
            return min(self.rows, key=lambda row: (row.comment, row.filled < 2), default=None)
        candidates: list[tuple[tuple[int, ...], _Row]] = []
        for row, following in zip(self.rows, [*self.rows[1:], None], strict=True):
            cells = [row.cells[at] for at in self.typed if at < len(row.cells)]
            if not candidates and following and _is_numeric_header(row, following):
                return row
            if not row.comment and 2 * sum(map(_is_value, cells)) > len(self.typed):
                break
            wide_enough = len(row.cells) == self.width or not row.comment
            if (
                wide_enough
                and 2 * sum(map(_is_word, cells)) >= len(self.typed)
                and (2 * row.filled >= self.width and row.filled >= min(2, len(self.typed)))
            ):
                apart = following is not None and following.start > row.stop
                candidates.append((self._header_merit(row, apart), row))
        # The first of equals, so that a row of units or a bad first record is seen as a reject.
        return max(candidates, key=lambda pair: pair[0], default=(None, None))[1]

    def _header_merit(self, row: _Row, apart: bool) -> tuple[int, ...]:
        prose = sum(
            cell.endswith(":") or cell.count(" ") > 2 or _is_value(cell) for cell in row.cells
        )
        covers = min(row.filled + (not row.cells[0]), self.width)
        spaces = sum(cell.count(" ") for cell in row.cells)
        usual = any(map(_USUAL_NAME.fullmatch, row.cells))
        return covers, not row.comment, -prose, usual, not apart, not spaces


def _cut(lines: list[str], separator: str) -> list[_Row]:
    rows, start = [], 0
    while start < len(lines):
        comment = _COMMENT.match(lines[start])
        if comment and lines[start][comment.end() :].startswith(separator):
            comment = None  # a column named "#"
        first = lines[start][comment.end() :] if comment else lines[start]
        rest = [first] if comment else (lines[at] for at in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells, taken = next(reader, []), max(reader.line_num, 1)
        except csv.Error:
            cells, taken = first.split(separator), 1
        cells = [cell.strip() for cell in cells]
        if any(cells):
            rows.append(_Row(cells, start, start + taken, comment is not None))
        start += taken
    return rows


def _is_value(cell: str) -> bool:
    return is_numeral(cell) or _DATE_LIKE.match(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in _NO_VALUE and not _is_value(cell)


def _tears_a_tag(cells: list[str]) -> bool:
    """As a comma does in `[os,thread]`."""
    return any(cell.count("[") > cell.count("]") for cell in cells[:-1])


def _are_log_entries(body: list[list[str]]) -> bool:
    """Whether each row is a moment, some tags or ids, and a message, with nothing measured."""
    tags, messages = [cell for cells in body for cell in cells[:-1]], [row[-1] for row in body]
    others = [cell for cell in tags if not _MOMENT.search(cell)]
    fractions = sum("." in cell for cell in others if is_numeral(cell))
    kinds = {re.sub(r"\d+", "", message) for message in messages}
    return (
        2 * (len(tags) - len(others)) > len(body) > 2 * fractions
        and sum(map(len, messages)) >= _SHORTEST_MESSAGES * len(body)
        and 2 * sum(" " in message for message in messages) > len(body)
        and len(kinds) >= min(len(body), 2)
    )


def _is_numeric_header(row: _Row, following: _Row) -> bool:
    return _numbers_its_columns(row, following) or _is_an_axis(row, following)


def _is_an_axis(row: _Row, following: _Row) -> bool:
    """Whether these are years or wavelengths: rising whole numbers, far from the values below."""
    pairs = [pair for pair in zip(row.cells, following.cells, strict=False) if _is_value(pair[0])]
    if len(pairs) < 2 or not all(re.fullmatch(r"[1-9]\d{2,3}", label) for label, _ in pairs):
        return False
    labels = [int(label) for label, _ in pairs]
    below = [re.fullmatch(r"-?(\d+)[.,]\d+", value) for _, value in pairs]
    smaller = all(match and len(match[1]) < len(str(labels[0])) - 1 for match in below)
    return smaller and labels == sorted(set(labels))


def _numbers_its_columns(row: _Row, following: _Row) -> bool:
    """Whether this is the header `0,1,2` or `,0,1,2` that pandas writes for unnamed columns."""
    labels = row.cells if row.cells[0] == "0" else row.cells[1:]
    counts = len(labels) > 1 and labels == [str(index) for index in range(len(labels))]
    decimals = all(not cell.lstrip("-").isdecimal() for cell in following.cells[-len(labels) :])
    return counts and not _is_value(row.cells[0].strip("0")) and (decimals or not row.cells[0])


def _is_ragged(body: list[list[str]], width: int) -> bool:
    """A writer that drops empty last cells does so often and always, unlike one that is cut off."""
    short = sum(len(cells) < width for cells in body)
    return short > max(2, _RAGGED_SHARE * len(body)) and all(cells[-1] for cells in body)


def _is_row_label(body: list[list[str]]) -> bool:
    """R leaves the row numbers in the first column out of the header."""
    counted = all(cells[0] == str(number) for number, cells in enumerate(body, 1))
    return counted and all(cells[-1] for cells in body)
