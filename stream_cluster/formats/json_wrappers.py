"""Find the records inside JSON values, as services and pandas wrap them, and take them out."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from stream_cluster.common.arrays import Ints
from stream_cluster.errors import UsageError
from stream_cluster.formats.base import HEAD_BYTES, Head, TooEarlyError
from stream_cluster.formats.json_records import is_json, json_or_none, parse_json, structure
from stream_cluster.formats.json_values import json_bytes
from stream_cluster.formats.lines import LineBuffer, UnreadableError
from stream_cluster.formats.names import key_paths, leaves
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.otlp import OTLP_LISTS, otlp_records
from stream_cluster.formats.prometheus_results import saved_samples
from stream_cluster.formats.recordings import is_recording
from stream_cluster.formats.records import MAX_RECORD_BYTES
from stream_cluster.formats.refusals import UNREADABLE_JSON, refuse
from stream_cluster.formats.samples import is_telegraf, unreadable

WHOLE_VALUES = "."  # as --records: no value is looked into for records
ROOT = "$"  # the path of a table that is the whole document
# These end the path of a list of metrics. Alone, they say that each top value holds metrics.
OTLP, PROMETHEUS = "[otlp]", "[prometheus]"
_MAX_SHARED_BYTES = 4096  # of the wrapper's fields, which are copied into each record
_LIST_OF_OBJECTS = re.compile(rb"\[\s*[{\]]")
_LISTS_OF_METRICS = {  # how the first object of a bare list begins
    OTLP: rb'resource(?:Metrics|Logs)"',
    PROMETHEUS: rb'metric"\s*:\s*\{(?:[^"}]|"(?:[^"\\]|\\.)*+")*+\}\s*,\s*"(?:value|histogram)s?"'
    rb'\s*:\s*\[|values?"\s*:[\s\[]+[\d.]+\s*,\s*"[^{}]+"metric"\s*:\s*\{',
}
_LABEL = re.compile(
    r"(?i)(^|[._])(id|ts|t|seq|sequence|count|page|offset|version|batch|date|\w*time|timestamp|at)$"
    r"|(?-i:(Id|At)$)"
)

_USUAL_PLACES = ("Records", "logEvents")
_FEW = 10  # rows. A list of fewer may be part of a record
_MANY = 100  # rows
_LONGER_THAN_A_VECTOR = 5000
VOTING_LINES = 20


class TopValue(NamedTuple):
    """The first JSON value of an input, or as much of it as has come."""

    value: Any
    is_whole: bool
    is_alone: bool  # whether it is a document of its own, rather than the first of many


@lru_cache(maxsize=1)
def top_value(head: Head) -> TopValue | None:
    start = head.data[: MAX_RECORD_BYTES + 2].lstrip()
    if not re.match(rb"\x1e?\{|\[\s*[-\d]", start) or head.reading.records == WHOLE_VALUES:
        return None
    if len(head.lines) > 1 and (value := json_or_none(head.lines[0])) is not None:
        return TopValue(value, is_whole=True, is_alone=False)
    text, end = _first_document(start)
    if (value := json_or_none(text)) is None:
        return None
    if end is not None and start[end:].strip():
        return TopValue(value, is_whole=True, is_alone=False)
    is_alone = head.ended or len(head.data) > MAX_RECORD_BYTES
    if not is_alone and b"\n" not in start[end or len(start) :]:
        # It is still coming. One with this many rows is taken for a document, so that it streams.
        if end is not None or max(dict(_places(value)).values(), default=0) < _MANY:
            raise TooEarlyError
        is_alone = True
    return TopValue(value, end is not None, is_alone)


@lru_cache(maxsize=1)
def records_path(head: Head) -> str:
    """The dotted path, or nothing if the top values are the records or lists of them."""
    given, top = head.reading.records, top_value(head)
    metrics = _metrics_path(head, top)
    if metrics and given in (None, metrics, place_of(metrics)):
        return metrics
    if top is None or is_recording(head.data):
        return given or ""
    values = [top.value, *filter(None, map(json_or_none, head.lines[1:VOTING_LINES]))]
    values = values[:1] if top.is_alone else values
    places = dict(_places(top.value))
    if given:
        found = given == ROOT or any(value_at(value, given) is not None for value in values)
        if found or not top.is_whole or given in SHAPES:
            return given
        raise UsageError(f"--records: there is nothing at {given!r}. {_choices(places)}")
    refuse(UNREADABLE_JSON, head.data[:1000])
    if isinstance(top.value, list):
        # On one line of a stream, these numbers are a vector.
        is_file = head.is_named(".json") or len(head.lines) > 1
        is_series = len(top.value) >= (_FEW if is_file else _LONGER_THAN_A_VECTOR)
        return ROOT if top.is_alone and is_series else ""
    if usual := _usual_place(top.value):
        return usual
    if not top.is_alone:
        places = {path: rows for path, rows in places.items() if _only_wrap(values, path)}
    most = max(places.values(), default=0)
    places = {path: rows for path, rows in places.items() if rows >= _FEW or _FEW * rows > most}
    if len(places) > 1:
        raise UsageError(f"the records could lie in several places. {_choices(places)}")
    if top.is_alone and not places and len(head.data) > HEAD_BYTES:
        raise UsageError(
            "this is one large JSON object, with no list of records near its start. "
            "Say where they lie with --records PATH"
        )
    path = next(iter(places), "")
    return path if most >= _FEW or path == ROOT or _only_wrap(values, path) else ""


def _metrics_path(head: Head, top: TopValue | None) -> str | None:
    """Any of the first lines may show it, since a stream may begin in the middle of one."""
    for path, pattern in _LISTS_OF_METRICS.items():
        if re.match(rb'\s*\[\s*\{\s*"(?:%b)' % pattern, head.data):
            return path
    is_by_lines = any(len(line) <= MAX_RECORD_BYTES and is_json(line) for line in head.lines[:1])
    if top and (found := _metrics_in(top.value, is_document=top.is_alone and not is_by_lines)):
        return found
    for line in head.lines[:VOTING_LINES] if top is None or is_by_lines else ():
        is_record = line.startswith(b"{") and len(line) <= MAX_RECORD_BYTES
        if is_record and (found := _metrics_in(json_or_none(line), is_document=False)):
            return found
    return None


def _metrics_in(value: Any, *, is_document: bool) -> str | None:
    if not isinstance(value, dict):
        return None
    for name in OTLP_LISTS:
        if isinstance(value.get(name), list):
            return name + OTLP if is_document else OTLP
    for place in ("data.result", "result"):
        series = value_at(value, place)
        is_answer = value_at(value, f"{place}Type") in ("matrix", "vector")
        if isinstance(series, list) and (is_answer or any(map(saved_samples, series[:1]))):
            return place + PROMETHEUS
    if isinstance(batch := value.get("metrics"), list) and batch and is_telegraf(batch[0]):
        return "metrics"
    return PROMETHEUS if saved_samples(value) else None


def place_of(path: str) -> str:
    """The path without what it says of the records there. Nothing stands for the top values."""
    return "" if path == WHOLE_VALUES else path.removesuffix(OTLP).removesuffix(PROMETHEUS)


def _first_document(data: bytes) -> tuple[bytes, int | None]:
    """The first value and where it ends. If it does not, it is closed at its last comma."""
    offsets, signs, steps = structure(data)
    after = np.cumsum(steps)
    if len(ends := offsets[after <= 0]):
        return data[: ends[0] + 1], int(ends[0]) + 1
    if not len(commas := np.flatnonzero(signs == ord(","))):
        return b"{}", None
    last = commas[-1]
    lowest_later = np.minimum.accumulate(after[last::-1])[::-1]
    still_open = signs[: last + 1][(steps[: last + 1] > 0) & (after[: last + 1] == lowest_later)]
    closers = still_open[::-1].tobytes().translate(bytes.maketrans(b"[{", b"]}"))
    return data[: offsets[last]] + closers, None


def _choices(places: dict[str, int]) -> str:
    choices = [f"--records {path[:80]!r} ({rows:,} seen)" for path, rows in places.items()]
    return "Choose " + ", or ".join([*choices[:10], "--records . for each top value as it is"])


def _usual_place(value: Any) -> str | None:
    if not isinstance(value, dict):
        return None
    if value.get("type") in ("FeatureCollection", "Feature"):
        return "features"
    if "schema" in value and isinstance(value.get("data"), list):
        return "data"
    for path in (*_USUAL_PLACES, "features", "hits.hits"):
        rows = value_at(value, path)
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows[:1]):
            continue
        if path not in SHAPES or (SHAPES[path](rows[0]) if rows else "." in path):
            return path
    return None


def _places(value: Any, path: str = "") -> Iterator[tuple[str, int]]:
    """Each path that leads to rows, with their number."""
    if isinstance(value, list):
        nested = value and isinstance(value[0], dict | list)
        if nested or len(value) >= _LONGER_THAN_A_VECTOR:
            yield path or ROOT, len(value)
    elif isinstance(value, dict):
        inner = [
            place
            for key, part in value.items()
            if isinstance(part, dict | list)
            for place in _places(part, f"{path}.{key}" if path else key)
        ]
        rows = sum(1 for _ in rows_of(value) or ())
        is_split = rows > 1 and "columns" in value
        if is_split or (rows >= _FEW and rows >= max((count for _, count in inner), default=0)):
            yield path or ROOT, rows
        else:
            yield from inner


def _only_wrap(values: list[Any], path: str) -> bool:
    """Whether these values hold little else than a list of objects there."""
    votes = 0
    for value in values:
        rows = value_at(value, path)
        if isinstance(value, dict) and isinstance(rows, list):
            measured = any(_is_measurement(*leaf) or _is_prose(leaf[1]) for leaf in leaves(value))
            inside = [leaf for row in rows if isinstance(row, dict) for leaf in leaves(row)]
            fills = 2 * len(json_bytes(rows)) > len(json_bytes(value))
            votes += not measured and (
                any(_is_measurement(*leaf) for leaf in inside) or (fills and bool(inside))
            )
    return 2 * votes > len(values)


def _is_prose(value: object) -> bool:
    return isinstance(value, str) and value.count(" ") > 1 and not value[:1].isdecimal()


def _is_measurement(name: str, value: object) -> bool:
    """Whether a wrapper that has this field may be a record in its own right."""
    is_array = isinstance(value, list) and bool(value) and type(value[0]) in (int, float)
    is_number = is_numeral(value) if isinstance(value, str) else type(value) in (int, float)
    return is_array or (is_number and not _LABEL.search(name))


def value_at(value: Any, path: str) -> Any:
    for keys in key_paths(place_of(path) or path) if path not in ("", ROOT) else [()]:
        inner = value
        for key in keys:
            inner = inner.get(key) if isinstance(inner, dict) else None
        if inner is not None:
            return inner
    return None


def inner_records(
    lines: LineBuffer, path: str, *, keep_empty: bool = False
) -> tuple[LineBuffer, Ints]:
    """A line for each record, and how many each line gave. One that wraps none is itself."""
    counts = np.ones(len(lines), np.int64)
    if path == WHOLE_VALUES:
        return lines, counts
    rows = (
        np.arange(len(lines)) if path else np.flatnonzero(lines.codes[lines.edges[:-1]] == ord("["))
    )
    changes: dict[int, bytes | None] = {}
    for row, line in zip(rows.tolist(), lines.pick(rows), strict=True):
        records = _records_in(line, path) if path or _LIST_OF_OBJECTS.match(line) else None
        if records or (records is not None and not keep_empty):
            texts = (one if isinstance(one, bytes) else json_bytes(one) for one in records)
            changes[row] = text = b"\n".join(texts) or None
            counts[row] = text.count(b"\n") + 1 if text else 0
    return LineBuffer(lines.edited(changes).data) if changes else lines, counts


def _records_in(line: bytes, path: str) -> list[Any] | None:
    try:
        value = _parsed_metrics(line) if path.endswith((OTLP, PROMETHEUS)) else parse_json(line)
    except UnreadableError:
        return None
    if isinstance(value, list):
        return _reshaped(value, path) if _LIST_OF_OBJECTS.match(line.lstrip()) else None
    inner = value_at(value, path)
    if inner is None:
        return _reshaped([value], path) if path in SHAPES else None
    records = _reshaped(list(rows_of(inner) or [inner]) if inner != [] else [], path)
    if path in SHAPES:
        return records
    shared = {
        name: field
        for name, field in leaves(value)
        if not isinstance(field, list | dict)
        and not _is_measurement(name, field)
        and not name.startswith(f"{path}.")
        and name != "count"
    }
    return _sharing(shared, records)


def _parsed_metrics(line: bytes) -> Any:
    """Their readers cope with any depth, and to measure it costs as much as to parse them."""
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        return parse_json(line)


def _sharing(shared: dict[str, Any], records: list[Any]) -> list[Any]:
    if not shared or len(json_bytes(shared)) > _MAX_SHARED_BYTES:
        return records
    return [shared | record if isinstance(record, dict) else record for record in records]


def rows_of(value: Any) -> Iterator[Any] | None:
    """The rows of a list, or of a table in any of pandas' orientations."""
    if isinstance(value, list):
        return (row if isinstance(row, dict | list) else {"x0": row} for row in value)
    if not isinstance(value, dict) or not value:
        return None
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names = list(map(str, value["columns"]))
        fits = (isinstance(row, list) and len(row) == len(names) for row in value["data"])
        if all(fits):
            rows = (dict(zip(names, row, strict=True)) for row in value["data"])
            index = value.get("index")
            return _indexed(index, rows) if isinstance(index, list) else rows
    parts = list(value.values())
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        if len(parts) < 2 or any(isinstance(cell, dict) for part in parts for cell in part[:1]):
            return None
        return (dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True))
    if all(isinstance(part, dict) and part for part in parts):
        return _rows_of_objects(value)
    if all(key[:1].isdecimal() for key in value):
        return _indexed(list(value), ({"x0": part} for part in parts))
    return None


def _rows_of_objects(table: dict[str, dict[str, Any]]) -> Iterator[Any] | None:
    """Rows are numbered or dated, or else there are more of them than of columns."""
    first = next(iter(table.values()))
    inner, outer = (all(key[:1].isdecimal() for key in keys) for keys in (first, table))
    by_column = inner if inner != outer else len(first) >= len(table)
    if not by_column:
        alike = all(row.keys() & first.keys() for row in table.values())
        return _indexed(list(table), iter(table.values())) if alike else None
    if not all(column.keys() <= first.keys() for column in table.values()):
        return None
    rows: dict[str, dict[str, Any]] = {key: {} for key in first}
    for name, column in table.items():
        for key, cell in column.items():
            rows[key][name] = cell
    return _indexed(list(rows), iter(rows.values()))


def _indexed(index: list[Any], rows: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    if all(str(label) == str(number) for number, label in enumerate(index)):
        return rows
    labels = iter(index)
    return ({"index": next(labels, None)} | row for row in rows)


def _reshaped(elements: list[Any], path: str) -> list[Any]:
    """The records that the elements of a well-known list stand for. Bytes are lines of them."""
    if (shape := SHAPES.get(path)) is None:
        return elements
    records = []
    for element in elements:
        own = shape(element) if isinstance(element, dict) else None
        if own is None and path.endswith((OTLP, PROMETHEUS)):
            own = [unreadable(element)]
        records += [element] if own is None else own
    return records


def _geojson(feature: dict[str, Any]) -> list[Any] | None:
    if feature.get("type") != "Feature":
        return None
    record = {"id": feature["id"]} if "id" in feature else {}
    record |= _object(feature.get("properties"))
    if points := list(_positions(feature.get("geometry"))):
        east, north = ([point[axis] for point in points] for axis in (0, 1))
        longitude = (min(east) + max(east)) / 2
        if max(east) - min(east) > 180:  # the short way round crosses the antimeridian
            east = [degrees % 360 for degrees in east]
            longitude = ((min(east) + max(east)) / 2 + 180) % 360 - 180
        record |= {"longitude": longitude, "latitude": (min(north) + max(north)) / 2}
    return [record]


def _positions(part: Any) -> Iterator[list[float]]:
    if isinstance(part, dict):
        yield from _positions(part.get("coordinates", part.get("geometries")))
    elif isinstance(part, list):
        if len(part) >= 2 and type(part[0]) in (int, float) and type(part[1]) in (int, float):
            yield part
        else:
            for inner in part:
                yield from _positions(inner)


def _elasticsearch(hit: dict[str, Any]) -> list[Any] | None:
    if "_source" not in hit:
        return None
    return [
        {name: hit[name] for name in ("_index", "_id") if name in hit} | _object(hit["_source"])
    ]


def _unnamed_samples(series: dict[str, Any]) -> list[Any] | None:
    """Those of a Prometheus query, as a state of 0.3.0 has read them."""
    samples = series.get("values", [series.get("value")])
    if "metric" not in series or not isinstance(samples, list):
        return None
    if not all(isinstance(sample, list) and len(sample) == 2 for sample in samples):
        return None
    records = [{"time": time, "value": value} for time, value in samples]
    return _sharing(_object(series["metric"]), records) or None


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


SHAPES: dict[str, Callable[[dict[str, Any]], list[Any] | None]] = {
    "features": _geojson,
    "hits.hits": _elasticsearch,
    "data.result": _unnamed_samples,
    **{place + PROMETHEUS: saved_samples for place in ("", "result", "data.result")},
    **{place + OTLP: otlp_records for place in ("", *OTLP_LISTS)},
}
