"""What sets a recording apart from other JSON Lines: a survey on top, and stored positions."""

import orjson
import polars as pl

from stream_cluster.errors import UsageError
from stream_cluster.formats.records import Recording, Records, Wanted

POSITION_FIELD = "@position"
SCHEMA_FIELD = "@schema"  # where a live run's schema changed
DAMAGED_HEADER = "the first line of this recording is damaged"

_MARK = "stream-cluster-recording"
_VERSION = 3


def header_line(recording: Recording) -> str:
    return orjson.dumps({_MARK: _VERSION, **recording._asdict()}).decode()


def is_recording(head: bytes) -> bool:
    return head.startswith(b'{"%s"' % _MARK.encode())


def stored_header(line: bytes) -> Recording:
    try:
        header = orjson.loads(line)
        if header[_MARK] > _VERSION:
            raise UsageError("this recording was made by a newer release of stream-cluster")
        return Recording(dict(header["survey"]), dict(header.get("model", {})))
    except (orjson.JSONDecodeError, KeyError, TypeError, ValueError):
        raise UsageError(DAMAGED_HEADER) from None


def stored_positions(records: Records) -> pl.Series:
    """Numbers, or text if the events came from a topic."""
    texts = records.columns(Wanted({}, [POSITION_FIELD])).texts[POSITION_FIELD]
    texts = texts.fill_null("-1").alias("position")
    numbers = texts.cast(pl.Int64, strict=False)
    return texts if numbers.has_nulls() else numbers
