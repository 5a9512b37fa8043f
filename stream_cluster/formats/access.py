"""Web servers' access logs, in the common and the combined format."""

import polars as pl

from stream_cluster.formats.base import TextFormat
from stream_cluster.formats.log_records import QUOTED, LogRecords, RegexParser

_LINE = (
    r"^(?:(?P<host>[^ ]+:[0-9]+) )?(?P<client>[^ ]+) [^ ]+ [^\[]+"
    r"\[(?P<time>[^\]]+)\] "
    rf'"(?P<request>{QUOTED})" (?P<status>[0-9]{{3}}) (?P<bytes>[0-9]+|-)'
    rf'(?: "(?P<referrer>{QUOTED})"(?: "(?P<agent>{QUOTED})"(?: (?P<extra>.*))?)?'
    r'| (?P<tail>[^"].*))? *$'
)


class _Parser(RegexParser):
    def _tidied(self, fields: dict[str, pl.Series]) -> dict[str, pl.Series]:
        request = fields["request"]
        if (versioned := request.str.strip_suffix(" HTTP/1.1")).str.contains(" HTTP/").any():
            versioned = versioned.str.replace(r" HTTP/[0-9.]+$", "")
        method, path = versioned.str.splitn(" ", 2).struct.unnest()
        # A client that sends no HTTP at all is logged with whatever it sent.
        is_http = path.is_not_null()
        return {
            "client": fields["client"],
            "time": fields["time"],
            "method": method.set(~is_http & method.is_not_null(), "-"),
            "path": path.zip_with(is_http, request),
            "status": fields["status"],
            "bytes": fields["bytes"].replace("-", "0"),
            "referrer": fields["referrer"],
            "agent": fields["agent"],
            "host": fields["host"],
            "extra": fields["extra"].fill_null(fields["tail"]),
        }


_PARSER = _Parser(_LINE, "not a line of an access log in the common or combined format")
FORMAT = TextFormat(lambda head: head.mostly(_LINE), lambda reading: LogRecords(_PARSER))
