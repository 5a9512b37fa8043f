"""The records inside a JSON value, as services and pandas wrap them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.formats.json_records import parse_json
from stream_cluster.formats.json_values import json_bytes
from stream_cluster.formats.lines import LineBuffer, UnreadableError
from stream_cluster.formats.names import key_paths, leaves
from stream_cluster.formats.numerals import is_numeral

WHOLE_VALUES = "."  # as --records: no value is looked into for records
ROOT = "$"  # the path of a table that is the whole document
_MAX_SHARED_BYTES = 4096  # of the wrapper's fields, which are copied into each record
_LIST_OF_OBJECTS = re.compile(rb"\[\s*[{\]]")
_LABEL = re.compile(
    r"(?i)(^|[._])(id|ts|t|seq|sequence|count|page|offset|version|batch|date|\w*time|timestamp|at)$"
    r"|(?-i:(Id|At)$)"
)


def is_measurement(name: str, value: object) -> bool:
    """Whether a wrapper that has this field may be a record in its own right."""
    is_array = isinstance(value, list) and bool(value) and type(value[0]) in (int, float)
    is_number = is_numeral(value) if isinstance(value, str) else type(value) in (int, float)
    return is_array or (is_number and not _LABEL.search(name))


def value_at(value: Any, path: str) -> Any:
    for keys in key_paths(path) if path not in ("", ROOT) else [()]:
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
            changes[row], counts[row] = b"\n".join(map(json_bytes, records)) or None, len(records)
    return LineBuffer(lines.edited(changes).data) if changes else lines, counts


def _records_in(line: bytes, path: str) -> list[Any] | None:
    try:
        value = parse_json(line)
    except UnreadableError:
        return None
    if isinstance(value, list):
        return reshaped(value, path) if _LIST_OF_OBJECTS.match(line.lstrip()) else None
    inner = value_at(value, path)
    if inner is None:
        return reshaped([value], path) if path in SHAPES else None
    records = reshaped(list(rows_of(inner) or [inner]) if inner != [] else [], path)
    if path in SHAPES:
        return records
    shared = {
        name: field
        for name, field in leaves(value)
        if not isinstance(field, list | dict)
        and not is_measurement(name, field)
        and not name.startswith(f"{path}.")
        and name != "count"
    }
    return _sharing(shared, records)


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


def reshaped(elements: list[Any], path: str) -> list[Any]:
    """The records that the elements of a well-known list stand for."""
    if (shape := SHAPES.get(path)) is None:
        return elements
    return [
        record
        for element in elements
        for record in (shape(element) if isinstance(element, dict) else None) or [element]
    ]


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


def _prometheus(series: dict[str, Any]) -> list[Any] | None:
    samples = series.get("values", [series.get("value")])
    if "metric" not in series or not isinstance(samples, list):
        return None
    if not all(isinstance(sample, list) and len(sample) == 2 for sample in samples):
        return None
    records = [{"time": time, "value": value} for time, value in samples]
    return _sharing(_object(series["metric"]), records)


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


SHAPES: dict[str, Callable[[dict[str, Any]], list[Any] | None]] = {
    "features": _geojson,
    "hits.hits": _elasticsearch,
    "data.result": _prometheus,
}
