"""Any other text: a `message` for each line, and its `time` if it has one."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from stream_cluster.formats.base import Head, TextFormat
from stream_cluster.formats.lines import COLOUR
from stream_cluster.formats.log_records import LogParser, LogRecords, without
from stream_cluster.formats.stamps import DATED_TIME, LEADING_TIME, LEVEL
from stream_cluster.options.reading import Reading

_LINES_OF_A_TITLE = 10
_CRASH = "Exception|^Traceback|^panic: "
_INSIDE = "time in mid-line"
_INNER_TIME = rf"^(?:[^\s0-9]|\S.*?[^0-9])??({DATED_TIME})"


@dataclass(frozen=True)
class _Parser(LogParser):
    misfit = "an empty message"
    heading = f"^(?:{COLOUR})*{LEADING_TIME[1:]}"
    opening = rf"^(?:{COLOUR})*(?:\[?{LEVEL}|[IWEF][0-9]{{4}} )"

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        if lines.str.contains("\x1b", literal=True).any():
            lines = lines.str.replace_all(COLOUR, "")
        stamp = lines.str.extract(rf"{LEADING_TIME}\]?", 0)
        rest = lines.str.strip_prefix(stamp.fill_null(""))
        message = rest.zip_with(stamp.is_null(), rest.str.strip_chars_start(" \t-|:,;"))
        fields = {"time": stamp.str.strip_chars("[]"), "message": without(message, "")}
        return fields, lines != ""


@dataclass(frozen=True)
class _InnerTimeParser(_Parser):
    """The time stays in the message, since words come before it."""

    heading = _INNER_TIME

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        fields, fits = super().fields(lines, wanted)
        return fields | {"time": fields["time"].fill_null(lines.str.extract(_INNER_TIME))}, fits


def _locate_time(head: Head) -> str:
    """A time in mid-line is taken only where most lines have one. Others may just mention one."""
    return _INSIDE if not head.mostly(_Parser.heading) and head.mostly(_INNER_TIME) else ""


def _records(reading: Reading) -> LogRecords:
    return LogRecords(_InnerTimeParser() if reading.records == _INSIDE else _Parser())


def is_surely_a_log(head: Head) -> bool:
    return len(head.lines) >= _LINES_OF_A_TITLE or head.mostly(f"{LEADING_TIME}|{LEVEL}|{_CRASH}")


FORMAT = TextFormat(lambda head: True, _records, locate=_locate_time)
