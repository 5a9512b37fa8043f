"""The series that Prometheus answers a query with, as samples."""

import re
from collections.abc import Sequence
from typing import Any

import orjson
import polars as pl

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.formats.json_records import JsonRecords
from stream_cluster.formats.lines import LineBuffer
from stream_cluster.formats.samples import Labels, line_start, series_text

_POINTS = re.compile(rb'\[(?:\[[-+.e\d]+,(?:"[-+.\w]+"|[-+.\w]+)\],?)++\]')  # [[time,"value"],...]


def sample_records(
    labels: Sequence[Labels], owners: Ints, times: Floats, values: pl.Series
) -> JsonRecords:
    """A record for each time. `owners` are indices into `labels`; `values` are numbers or texts."""
    starts = pl.Series([line_start(series_text(own)).decode() for own in labels], dtype=pl.String)
    number = values.cast(pl.Float64, strict=False).fill_nan(None)
    text = number.cast(pl.String).fill_null("null")
    text = text.zip_with(number.is_finite().fill_null(True), '"' + text + '"')
    lines = starts.gather(owners) + '"time":' + pl.Series(times).cast(pl.String)
    lines = (lines + ',"value":' + text + "}\n").str.join("")
    return JsonRecords(LineBuffer(lines.cast(pl.Binary).item()))


def saved_samples(series: Any) -> list[bytes] | None:
    """The lines of one series of a range query or an instant one. None if it is no such thing."""
    if not isinstance(series, dict) or not isinstance(series.get("metric"), dict):
        return None
    points = series.get("values", [series["value"]] if "value" in series else [])
    histograms = series.get("histograms", [series["histogram"]] if "histogram" in series else [])
    try:
        start, text = line_start(series_text(series["metric"])) + b'"time":', orjson.dumps(points)
        rests = [
            b'%b,"count":%b,"sum":%b}' % tuple(map(orjson.dumps, (time, one["count"], one["sum"])))
            for time, one in histograms
        ]
    except (KeyError, TypeError, ValueError):
        return None
    lines = [start + rest for rest in rests]
    if _POINTS.fullmatch(text):
        pairs = text[2:-2].replace(b",", b',"value":')
        lines.append(start + pairs.replace(b'],"value":[', b"}\n" + start) + b"}")
    return lines or None
