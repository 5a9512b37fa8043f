"""Any other text: a `message` for each line, and its leading `time` if it has one."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from stream_cluster.formats.base import Head, TextFormat
from stream_cluster.formats.lines import COLOUR
from stream_cluster.formats.log_records import LogParser, LogRecords, without
from stream_cluster.formats.stamps import LEADING_TIME, LEVEL

_LINES_OF_A_TITLE = 10
_CRASH = "Exception|^Traceback|^panic: "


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
        message = rest.zip_with(stamp.is_null(), rest.str.strip_chars_start(" \t-|:,"))
        fields = {"time": stamp.str.strip_chars("[]"), "message": without(message, "")}
        return fields, lines != ""


def is_surely_a_log(head: Head) -> bool:
    return len(head.lines) >= _LINES_OF_A_TITLE or head.mostly(f"{LEADING_TIME}|{LEVEL}|{_CRASH}")


FORMAT = TextFormat(lambda head: True, lambda reading: LogRecords(_Parser()))
