"""Syslog: RFC 5424, RFC 3164, and the form without a priority that daemons write to files."""

from collections.abc import Collection

import polars as pl

from stream_cluster.formats.base import Head, TextFormat
from stream_cluster.formats.log_records import QUOTED, LogRecords, RegexParser, without
from stream_cluster.formats.stamps import ISO_TIME, LEVEL, SYSLOG_TIME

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
_HEADING = f"^(?:(?:[0-9]+ )?<[0-9]{{1,3}}>|{SYSLOG_TIME}|{ISO_TIME})"
_MISFIT = "not a syslog line"


class _Parser(RegexParser):
    def fields(
        self, lines: pl.Series, wanted: Collection[str]
    ) -> tuple[dict[str, pl.Series], pl.Series]:
        fields, fits = super().fields(lines, wanted)
        if not fits.all():
            newer, also = RegexParser(_RFC_5424, _MISFIT).fields(lines, wanted)
            for name, text in newer.items():
                text = text if name == "message" else without(text, "-")
                fields[name] = text.fill_null(fields[name]) if name in fields else text
            fits |= also
        priority = fields.pop("priority").cast(pl.Int64)
        if priority.null_count() < len(priority):
            fields["severity"] = _named(priority % 8, _SEVERITIES)
            fields["facility"] = _named(priority // 8, _FACILITIES)
        return fields, fits


def _named(codes: pl.Series, names: str) -> pl.Series:
    return codes.replace_strict(dict(enumerate(names.split())), default=None)


def _fits(head: Head) -> bool:
    """An application's log may have a level where syslog has the host."""
    tagged = f"^(?:[0-9]+ )?<[0-9]{{1,3}}>|^{_TIME} [A-Za-z0-9][A-Za-z0-9_.:-]* {_TAG}"
    return head.mostly(tagged) and not head.mostly(f"^{_TIME} (?i:{LEVEL}) ")


FORMAT = TextFormat(_fits, lambda reading: LogRecords(_Parser(_RFC_3164, _MISFIT, _HEADING)))
