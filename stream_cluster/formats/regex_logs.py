"""Logs whose fields are the named groups of a regular expression: access, syslog, --pattern."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.base import Head, TextFormat, TooEarlyError
from stream_cluster.formats.log_records import QUOTED, LogParser, LogRecords, without
from stream_cluster.formats.stamps import ISO_TIME, LEVEL, SYSLOG_TIME
from stream_cluster.options.reading import Reading

# No character can be taken two ways, which lets polars match in one pass, three times as fast.
_ACCESS_LINE = (
    r"^(?P<first>[^ ]+) (?P<second>[^ ]+) [^\[]+\[(?P<time>[^\]]+)\] "
    rf'"(?P<request>{QUOTED})" (?P<status>[0-9]{{3}}) (?P<bytes>[0-9]+|-)'
    rf'(?: (?:"(?P<referrer>{QUOTED})"(?: "(?P<agent>{QUOTED})"(?: (?P<extra>.*))?)?'
    r'|(?P<tail>[^"].*))?)?$'
)

_SEVERITIES = "emerg alert crit err warning notice info debug"
_FACILITIES = (
    "kern user mail daemon auth syslog lpr news uucp cron authpriv ftp ntp audit alert clock "
    "local0 local1 local2 local3 local4 local5 local6 local7"
)

# Over TCP, a message may start with its length.
_PRIORITY = "(?:[0-9]+ )?<(?P<priority>[0-9]{1,3})>"
_RFC_5424 = (
    f"^{_PRIORITY}1 (?P<time>[^ ]+) (?P<host>[^ ]+) (?P<program>[^ ]+) (?P<pid>[^ ]+) "
    rf'(?P<msgid>[^ ]+) (?P<data>-|(?:\[(?:[^"\]]|"{QUOTED}")*\])+)'
    "(?: \ufeff?(?P<message>.*))?$"
)
_TIME = f"(?P<time>{SYSLOG_TIME}|{ISO_TIME})"
_TAG = r"(?P<program>[^ :\[]+)(?:\[(?P<pid>[^ \]]+)\])?:(?: |$)"
# A local sender leaves out the host, and a daemon's own notes have no tag.
_RFC_3164 = f"^(?:{_PRIORITY} ?)?{_TIME} (?:(?P<host>[^ ]*[^ :]) )?(?:{_TAG})?(?P<message>.*)"
_SYSLOG_HEADING = f"^(?:(?:[0-9]+ )?<[0-9]{{1,3}}>|{SYSLOG_TIME}|{ISO_TIME})"
_ANY_LINE = f"^(?:{_PRIORITY})?(?P<message>.+)"

_LINES_OF_A_BANNER = 20
_MOST_MISFITS = 0.2  # of a log's first lines. With more, it is better read as text.


@dataclass(frozen=True)
class RegexParser(LogParser):
    """The named groups are the fields. Polars' expressions take linear time on any line."""

    pattern: str
    misfit: str = "an empty message"
    heading: str | None = None
    lends_fields: bool = True
    chosen_names: tuple[str, ...] = ()

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        groups = lines.str.extract_groups(self.pattern).struct.unnest()
        fields = {group.name: group for group in groups if not group.name.isdecimal()}
        # A line fits if any group took part, and it may if none did.
        fits = groups.to_series().is_not_null()
        if not fits.all():
            fits = lines.str.contains(self.pattern)
        return self._tidied({name: without(text, "") for name, text in fields.items()}), fits

    def _tidied(self, fields: dict[str, pl.Series]) -> dict[str, pl.Series]:
        return fields


class _AccessParser(RegexParser):
    """A web server's log, in the common or the combined format."""

    def _tidied(self, fields: dict[str, pl.Series]) -> dict[str, pl.Series]:
        request = fields["request"]
        if (versioned := request.str.strip_suffix(" HTTP/1.1")).str.contains(" HTTP/").any():
            versioned = versioned.str.replace(r" HTTP/[0-9.]+$", "")
        method, path = versioned.str.splitn(" ", 2).struct.unnest()
        # A client that sends no HTTP at all is logged with whatever it sent.
        is_http = path.is_not_null()
        # Apache may put the virtual host and its port in front.
        is_hosted = (fields["second"] != "-").fill_null(False)
        if is_hosted.any():
            is_hosted &= fields["first"].str.contains("^[^:]+:[0-9]+$")
        return {
            "client": fields["second"].zip_with(is_hosted, fields["first"]),
            "time": fields["time"],
            "method": method.set(~is_http & method.is_not_null(), "-"),
            "path": path.zip_with(is_http, request),
            "status": fields["status"],
            "bytes": without(fields["bytes"], "-").fill_null("0"),
            "referrer": fields["referrer"],
            "agent": fields["agent"],
            "host": fields["first"].set(~is_hosted, None),
            "extra": fields["extra"].fill_null(fields["tail"]),
        }


_ACCESS_PARSER = _AccessParser(
    _ACCESS_LINE, "not a line of an access log in the common or combined format"
)
ACCESS = TextFormat(
    lambda head: head.mostly(_ACCESS_LINE, _MOST_MISFITS),
    lambda reading: LogRecords(_ACCESS_PARSER),
)


class _SyslogParser(RegexParser):
    """RFC 5424, RFC 3164, and the form without a priority that daemons write to files.

    A line of any other form is all message.
    """

    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        fields, fits = super().fields(lines, wanted)
        for pattern in (_RFC_5424, _ANY_LINE):
            if not fits.all():
                other, also = RegexParser(pattern).fields(lines.set(fits, None), wanted)
                for name, text in other.items():
                    text = text if name == "message" else without(text, "-")
                    fields[name] = text.fill_null(fields[name]) if name in fields else text
                fits |= also.fill_null(False)
        priority = fields.pop("priority").cast(pl.Int64)
        if priority.null_count() < len(priority):
            fields["severity"] = _named(priority % 8, _SEVERITIES)
            fields["facility"] = _named(priority // 8, _FACILITIES)
        return fields, fits


def _named(codes: pl.Series, names: str) -> pl.Series:
    return codes.replace_strict(dict(enumerate(names.split())), default=None)


def _fits_syslog(head: Head) -> bool:
    """An application's log may have a level where syslog has the host."""
    tagged = f"^{_TIME} [A-Za-z0-9][A-Za-z0-9_.:-]* {_TAG}"
    forms = re.sub(r"\?P<\w+>", "?:", f"^{_PRIORITY} ?{_TIME} |{_RFC_5424}|{tagged}")
    return head.mostly(forms) and not head.mostly(f"^{_TIME} (?i:{LEVEL}) ")


SYSLOG = TextFormat(
    _fits_syslog,
    lambda reading: LogRecords(_SyslogParser(_RFC_3164, heading=_SYSLOG_HEADING)),
)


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


def _fits_pattern(head: Head) -> bool:
    if head.reading.pattern is None:
        return False
    if head.lines and not head.text.str.contains(head.reading.pattern).any():
        if not head.is_full and len(head.lines) < _LINES_OF_A_BANNER:
            raise TooEarlyError
        raise UsageError(
            f"--pattern matches none of the first lines, such as {head.text[0][:300]!r}"
        )
    return True


def _pattern_records(reading: Reading) -> LogRecords:
    pattern = reading.pattern or ""
    names = tuple(group_names(pattern))
    lends_fields = {"time", "message"} <= set(names)
    misfit = "the line does not match --pattern"
    return LogRecords(RegexParser(pattern, misfit, pattern, lends_fields, names))


PATTERN = TextFormat(_fits_pattern, _pattern_records)
