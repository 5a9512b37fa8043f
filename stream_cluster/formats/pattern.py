"""--pattern: lines of any log, whose fields are the named groups of a regular expression."""

from functools import cache

import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.base import Head, TextFormat, TooEarlyError
from stream_cluster.formats.log_records import LogRecords, RegexParser
from stream_cluster.options.reading import Reading

_LINES_OF_A_BANNER = 20


@cache
def group_names(pattern: str) -> list[str]:
    try:
        groups = pl.Series([""]).str.extract_groups(pattern).struct.fields
    except pl.exceptions.PolarsError as error:
        causes = [line for line in str(error).splitlines() if line.startswith("error: ")]
        cause = causes[0].removeprefix("error: ") if causes else str(error).partition("\n")[0]
        raise UsageError(f"--pattern is not a valid regular expression: {cause}") from None
    if names := [name for name in groups if name and not name.isdecimal()]:
        return names
    raise UsageError(r"--pattern needs a named group for each field, such as (?P<ms>\d+)")


def _fits(head: Head) -> bool:
    if head.reading.pattern is None:
        return False
    if head.lines and not head.text.str.contains(head.reading.pattern).any():
        if not head.is_full and len(head.lines) < _LINES_OF_A_BANNER:
            raise TooEarlyError
        raise UsageError(
            f"--pattern matches none of the first lines, such as {head.text[0][:300]!r}"
        )
    return True


def _records(reading: Reading) -> LogRecords:
    pattern = reading.pattern or ""
    lends_fields = {"time", "message"} <= set(group_names(pattern))
    misfit = "the line does not match --pattern"
    return LogRecords(RegexParser(pattern, misfit, heading=pattern, lends_fields=lends_fields))


FORMAT = TextFormat(_fits, _records)
