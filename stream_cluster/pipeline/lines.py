"""Verdicts, anomalies and changes as the lines that outputs get."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.models.results import Change, Explanation, Verdicts
from stream_cluster.pipeline.columns import Layout, layout_of, own_readings, readings_in
from stream_cluster.pipeline.copied import as_json, copied_json, copied_plainly
from stream_cluster.schema import Events, Schema
from stream_cluster.schema.times import iso_time
from stream_cluster.sinks import Table

Line = dict[str, Any]

_VERDICT_NAMES = ("position", "cluster", "score", "anomaly", "deleted", "missing")
_OWN_NAMES = (*_VERDICT_NAMES, "threshold", "nearest_cluster", "features", "record")
_BUCKET_NAMES = ("time", "records", "values")


class EventVerdict(NamedTuple):
    """What `Engine.stream` yields for each event."""

    position: int | str
    cluster: int
    score: float | None  # None in warm-up
    anomaly: bool
    time: float | None  # epoch seconds; for a bucket, its start
    key: str | None
    fields: dict[str, Any]  # the time, key, entity and kept fields as the record had them
    missing: Sequence[str] = ()  # the features that a typical value stood in for
    records: int | None = None  # in a bucket
    values: dict[str, float | None] | None = None  # of a bucket, by term
    details: dict[str, Any] | None = None  # such as a log line's template and parameters


def verdict_table(
    schema: Schema,
    events: Events,
    verdicts: Verdicts,
    chosen: Ints | None = None,
    *,
    labelled: bool,
) -> Table:
    """Of all the events, or those at the indices in `chosen`."""
    rows = slice(None) if chosen is None else chosen
    events = events if chosen is None else events.take(chosen)
    columns = {
        "position": events.positions,
        "cluster": pl.Series(verdicts.labels[rows]),
        "score": pl.Series(verdicts.scores[rows], nan_to_null=True),
        "anomaly": pl.Series(verdicts.anomalies[rows]),
    }
    if not labelled:
        del columns["cluster"]
    if events.deletes is not None:
        columns["deleted"] = pl.Series(events.deletes)
    if verdicts.details:
        columns |= verdicts.details.take(rows).to_frame().to_dict()
    missing, names = missing_features(schema, events), _copied_names(schema, events, columns)
    if events.bucket_sizes is not None:
        assert events.times is not None
        starts, places = np.unique(events.times, return_inverse=True)
        spelled = [iso_time(start, schema.time_format) for start in starts.tolist()]
        columns["time"] = pl.Series(spelled, dtype=pl.String)[places]
        columns["records"] = pl.Series(events.bucket_sizes)
        values = with_others(as_json(_bucket_values(schema, events).to_struct("values")), events)
        copied = copied_json(schema, events).rename(names)
        return Table(pl.DataFrame(columns), pl.DataFrame([values, *copied]), missing)
    if (plain := copied_plainly(schema, events)) is not None:
        return Table(pl.DataFrame(columns | plain.rename(names).to_dict()), pl.DataFrame(), missing)
    return Table(pl.DataFrame(columns), copied_json(schema, events).rename(names), missing)


def missing_features(schema: Schema, events: Events) -> pl.Series | None:
    """For each event the features that it lacks, or null. None if no event lacks any."""
    if not (schema.allows_gaps or schema.is_derived):
        return None
    names: list[list[str] | None] = [None]
    indices = np.zeros(len(events), np.int64)
    for layout, rows, readings in _by_layout(schema, events):
        if len(lacking := np.flatnonzero(np.isnan(readings.sum(axis=1)))):
            gaps = np.isnan(readings[lacking][:, [span.start for span in layout.spans]])
            patterns, places = np.unique(gaps, axis=0, return_inverse=True)
            indices[rows[lacking]] = len(names) + places.ravel()
            names += [[layout.labels[at] for at in np.flatnonzero(one)] for one in patterns]
    return pl.Series("missing", names, pl.List(pl.String))[indices] if names[1:] else None


def _by_layout(schema: Schema, events: Events) -> Iterator[tuple[Layout, Ints, Matrix]]:
    """The events that were judged by the same columns, with their readings in those."""
    if events.layouts is None:
        yield layout_of(schema), np.arange(len(events)), events.readings
        return
    members: dict[Layout, list[int]] = {}
    for row, layout in enumerate(events.layouts.tolist()):
        members.setdefault(layout, []).append(row)
    for layout, rows in zip(members, map(np.array, members.values()), strict=True):
        yield layout, rows, readings_in(layout, schema, events, rows)


def anomaly_lines(
    schema: Schema, events: Events, verdicts: Verdicts, last: int | None, *, labelled: bool
) -> list[Line]:
    """Each flagged event's verdict with the reason and the record; or only the `last` so many."""
    latest = slice(None if last is None else -last, None)
    flagged = np.flatnonzero(verdicts.anomalies)[latest]
    if not len(flagged):
        return []
    lines = _as_dicts(verdict_table(schema, events, verdicts, flagged, labelled=labelled))
    records, reasons = whole_records(schema, events, flagged), verdicts.explanations[latest]
    for line, index, why, record in zip(lines, flagged.tolist(), reasons, records, strict=True):
        line["threshold"] = float(verdicts.thresholds[index])
        if labelled:
            line["nearest_cluster"] = int(why.cluster)
        line["features"] = blamed_features(schema, events, index, why)
        line["record"] = record
    return lines


def blamed_features(schema: Schema, events: Events, index: int, why: Explanation) -> list[Line]:
    """The features of a flagged event that lie furthest from what was expected."""
    if schema.encoding == "text" and not schema.has_documents:  # An embedding is judged whole.
        name = schema.describe or "the embedding"
        text = None if events.captions is None else events.captions[index]
        return [{"name": name, "value": text, "expected": None, "share": 1.0}]
    has_text = any(feature.kind != "number" for feature in schema.features)
    texts = events.texts.row(index, named=True) if has_text else None
    layout, readings = own_readings(schema, events, np.array([index]))
    return blame(layout, readings[0], texts, why)


def blame(layout: Layout, readings: Floats, texts: Line | None, why: Explanation) -> list[Line]:
    assert why.gaps is not None
    features = layout.explain(readings, why.expected, why.gaps, texts)
    if why.finding:
        worst, *others = features
        worst["cause"] = why.finding.cause
        if isinstance(worst["value"], float):  # It may be a mean or a rate, as `expected` is.
            worst["value"] = why.finding.observed
        if why.finding.pattern:
            worst["pattern"] = why.finding.pattern.template
            if why.finding.cause == "stopped":  # The event only shows that another is missing.
                worst["value"] = None
        features = [worst, *(other for other in others if other["share"])]
    return features


def whole_records(schema: Schema, events: Events, chosen: Ints) -> list[Line | None]:
    """The records of the events at these indices. A bucket's is its time, fields and values."""
    if events.bucket_sizes is None:
        return events.records.parsed(events.rows[chosen].tolist())
    buckets = events.take(chosen)
    assert buckets.times is not None
    copied, values = _parsed(copied_json(schema, buckets)), _bucket_dicts(schema, buckets)
    parts = zip(buckets.times.tolist(), copied, values, strict=False)
    return [
        {"time": iso_time(time, schema.time_format)} | fields | own for time, fields, own in parts
    ]


def change_lines(
    schema: Schema, events: Events, changes: Sequence[Change], causes: Sequence[int]
) -> list[Line]:
    if not changes:
        return []
    lines: list[Line] = [{"position": at} for at in events.positions[list(causes)]]
    for line, cause, change in zip(lines, causes, changes, strict=True):
        if events.times is not None:
            line["time"] = iso_time(events.times[cause], schema.time_format)
        if events.keys is not None:
            line["key"] = events.keys[cause]
        line |= change._asdict() | {"others": list(change.others)}
        if change.description is not None:
            line["description"] = change.description
    return lines


def event_verdicts(schema: Schema, events: Events, verdicts: Verdicts) -> Iterator[EventVerdict]:
    missing, sizes = missing_features(schema, events), events.bucket_sizes
    return map(
        EventVerdict,
        events.positions.to_list(),
        verdicts.labels.tolist(),
        pl.Series(verdicts.scores, nan_to_null=True).to_list(),
        verdicts.anomalies.tolist(),
        repeat(None) if events.times is None else events.times.tolist(),
        repeat(None) if events.keys is None else events.keys.to_list(),
        _parsed(copied_json(schema, events)),
        repeat(()) if missing is None else (names or () for names in missing.to_list()),
        repeat(None) if sizes is None else sizes.tolist(),
        repeat(None) if sizes is None else _bucket_dicts(schema, events),
        verdicts.details.to_frame().to_dicts() if verdicts.details else repeat(None),
    )


def with_others(objects: pl.Series, events: Events) -> pl.Series:
    """A JSON object for each event, none of them empty, with its other numbers added."""
    if events.others is None:
        return objects
    rows, fields, values = events.others.cells()
    starts = pl.Series([f",{orjson.dumps(name).decode()}:" for name in events.others.names])
    pairs = pl.DataFrame({"row": rows, "pair": starts[fields] + pl.Series(values).cast(pl.String)})
    longer, ends = pairs.group_by("row", maintain_order=True).agg(pl.col("pair").str.join(""))
    return objects.scatter(longer, objects[longer].str.head(-1) + ends + "}")


def _bucket_dicts(schema: Schema, events: Events) -> list[Line]:
    dicts = _bucket_values(schema, events).to_dicts()
    if others := events.others:
        for row, field, value in zip(*(part.tolist() for part in others.cells()), strict=True):
            dicts[row][others.names[field]] = value
    return dicts


def _bucket_values(schema: Schema, events: Events) -> pl.DataFrame:
    """Counts are whole numbers, and a bucket without values has null for their mean."""
    assert events.bucket_values is not None
    layout = layout_of(schema)
    return pl.DataFrame(
        pl.Series(layout.names[column], events.bucket_values[:, column], nan_to_null=True).cast(
            pl.Int64 if feature.aggregate in ("count", "distinct") else pl.Float64
        )
        for feature, span in zip(schema.features, layout.spans, strict=True)
        for column in range(span.start, span.stop)
    )


def _copied_names(schema: Schema, events: Events, written: Iterable[str]) -> dict[str, str]:
    """A copied field called `score` must not hide the verdict's own."""
    own = {*_OWN_NAMES, *written, *(() if events.bucket_sizes is None else _BUCKET_NAMES)}
    renamed = {}
    for name in (name for name in schema.copied if name in own and name in events.texts.columns):
        renamed[name] = f"input_{name}"
        while renamed[name] in schema.copied:
            renamed[name] = f"input_{renamed[name]}"
    return renamed


def _as_dicts(table: Table) -> list[Line]:
    lines = table.columns.to_dicts()
    for line, fields in zip(lines, _parsed(table.json_texts), strict=False):
        line |= fields
    for line, names in zip(
        lines, [] if table.sparse is None else table.sparse.to_list(), strict=False
    ):
        if names:
            line["missing"] = names
    return lines


def _parsed(json_texts: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """A dict for each row; endlessly, if there is no column."""
    names = json_texts.columns
    for row in json_texts.iter_rows() if names else repeat(()):
        yield dict(zip(names, map(orjson.loads, row), strict=True))
