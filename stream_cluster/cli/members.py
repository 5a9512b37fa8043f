"""`inspect --members`: the points that a model stores, as a table or as a map."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from stream_cluster.common.places import outline, place_order
from stream_cluster.engine import RunState
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.engine.stages.positions import KEPT, Positions
from stream_cluster.errors import UsageError
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.pipeline import Line
from stream_cluster.schema import Key
from stream_cluster.sinks import Table

_SUFFIXES = (".csv", ".jsonl", ".geojson")
_OWN_NAMES = ("position", "cluster", "key", "entity")
_DIGITS = 13  # fewer than scaling and its undoing keep


def write_members(state: RunState, path: Path) -> int:
    """Returns how many there are."""
    suffix = path.suffix.lower()
    if not isinstance(state.models.fitter.template, StoresPoints):
        raise UsageError("--members is for dbscan and hdbscan, which store their points")
    if suffix not in _SUFFIXES or not path.parent.is_dir():
        raise UsageError(f"--members needs a {' or '.join(_SUFFIXES)} file in a folder that exists")
    _refuse_other_file(path)
    members = _members(state)
    if suffix == ".geojson":
        features = list(_map_features(members, *_place_names(state)))
        content = orjson.dumps(
            {"type": "FeatureCollection", "name": "members", "features": features}
        )
    else:
        content = Table(members, pl.DataFrame()).encode(csv=suffix == ".csv", first=True)
    path.write_bytes(content)
    return len(members)


def _refuse_other_file(path: Path) -> None:
    """It may replace an earlier list of members, but never the input or anything else."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(200)
        is_ours = (
            start.startswith((b"position,cluster", b'{"position":')) or b'"name":"members"' in start
        )
        if start and not (is_ours and b"score" not in start):
            raise UsageError(
                f"{path} exists and is no earlier list of members: choose another name"
            )


def _members(state: RunState) -> pl.DataFrame:
    stage = Positions(state.models)
    stage.restore(state.stages.get(Positions.name))
    parts = [
        _points_of(state, key, own) for key, own in state.models.by_key.items() if own.model.next_id
    ]
    if not parts:
        return pl.DataFrame(schema={"position": pl.Int64, "cluster": pl.Int64})
    on = ["key", "id"] if state.models.keyed else ["id"]
    table, kept = stage.table(), []
    for name in state.schema.keep:
        if KEPT + name in table.columns and _apart(name) not in parts[0].columns:
            values = table.get_column(KEPT + name).alias(_apart(name))
            kept.append(_as_numbers(values) if name in state.schema.unquoted else values)
    positions = table.select(*on, "position").rename({"id": "@id"}).hstack(kept)
    members = pl.concat(parts).join(positions, [*on[:-1], "@id"], "left", maintain_order="left")
    return members.select("position", pl.exclude("position", "@id"))


def _points_of(state: RunState, key: Key, own: KeyModel) -> pl.DataFrame:
    model: Any = own.model  # It `StoresPoints`.
    points, layout = model.points(), state.models.fitter.layout
    columns = {"@id": pl.Series(points.ids), "cluster": pl.Series(points.labels)}
    for feature, label, span in zip(
        state.schema.features, layout.labels, layout.spans, strict=True
    ):
        if feature.kind == "category":
            values = [layout.shown(feature, row) for row in points.X[:, span]]
            columns[_apart(label)] = pl.Series(values, dtype=pl.String)
        elif feature.kind == "number":
            for column in range(span.start, span.stop):
                numbers = pl.Series(points.X[:, column])
                is_exact = own.fit.scaling.is_identity
                columns[_apart(layout.names[column])] = (
                    numbers if is_exact else numbers.round_sig_figs(_DIGITS)
                )
    if key is not None:
        columns["key"] = pl.Series([key] * len(points.ids), dtype=pl.String)
    if state.schema.entity:
        entity_of = {point: entity for entity, point in own.point_of.items()}
        columns["entity"] = pl.Series(
            list(map(entity_of.get, points.ids.tolist())), dtype=pl.String
        )
    return pl.DataFrame(columns)


def _as_numbers(texts: pl.Series) -> pl.Series:
    """If they all are."""
    tried = (texts.cast(kind, strict=False) for kind in (pl.Int64, pl.Float64))
    return next((one for one in tried if one.null_count() == texts.null_count()), texts)


def _apart(name: str) -> str:
    return f"input_{name}" if name in _OWN_NAMES else name


def _place_names(state: RunState) -> tuple[str, str]:
    """The columns that are a map's x and y: longitude and latitude, or else the only two."""
    names = [_apart(one.name) for one in state.models.fitter.layout.columns if one.kind == "number"]
    if state.models.model.settings()["metric"] == "haversine":
        return names[1], names[0]
    if order := place_order(names):
        return names[order[1]], names[order[0]]
    if len(names) != 2:
        raise UsageError(
            "a map needs a latitude and a longitude among the features: name a .csv file"
        )
    return names[0], names[1]


def _map_features(members: pl.DataFrame, x: str, y: str) -> Iterator[Line]:
    """Each cluster's outline, and on top of them the points."""
    if not len(members):
        return
    by = [name for name in ("key", "cluster") if name in members.columns]
    for names, own in members.filter(pl.col("cluster") >= 0).group_by(by, maintain_order=True):
        properties = dict(zip(by, names, strict=True)) | {"size": len(own)}
        yield _feature(outline(own.select(x, y).to_numpy()), properties)
    for member in members.iter_rows(named=True):
        yield _feature({"type": "Point", "coordinates": [member[x], member[y]]}, member)


def _feature(geometry: Line, properties: Line) -> Line:
    return {"type": "Feature", "geometry": geometry, "properties": properties}
