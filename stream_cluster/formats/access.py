"""Web servers' access logs, in the common and the combined format."""

import polars as pl

from stream_cluster.formats.base import TextFormat
from stream_cluster.formats.log_records import QUOTED, LogRecords, RegexParser, without

# No character can be taken two ways, which lets polars match in one pass, three times as fast.
_LINE = (
    r"^(?P<first>[^ ]+) (?P<second>[^ ]+) [^\[]+\[(?P<time>[^\]]+)\] "
    rf'"(?P<request>{QUOTED})" (?P<status>[0-9]{{3}}) (?P<bytes>[0-9]+|-)'
    rf'(?: (?:"(?P<referrer>{QUOTED})"(?: "(?P<agent>{QUOTED})"(?: (?P<extra>.*))?)?'
    r'|(?P<tail>[^"].*))?)?$'
)


class _Parser(RegexParser):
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


_PARSER = _Parser(_LINE, "not a line of an access log in the common or combined format")
FORMAT = TextFormat(lambda head: head.mostly(_LINE), lambda reading: LogRecords(_PARSER))
