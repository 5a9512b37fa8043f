"""A few words on what sets each cluster apart from the others."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.models.metrics import EARTH_RADIUS_KM, HAVERSINE
from stream_cluster.models.results import ClusterReport

_MOST_TRAITS = 3
_ROUNDING = 1e-14
_NOTABLE = 0.4  # standard deviations from the mean of all events
_MOST_MEMBERS = 0.6  # of a cluster must have a category's value, for that to describe it


class Column(NamedTuple):
    """One column of a model's rows."""

    name: str
    # A number; 1 for one value of a category; or part of a code that means nothing to people.
    kind: Literal["number", "value", "code"] = "number"


def plain_columns(names: Iterable[object]) -> list[Column]:
    return [Column(str(name)) for name in names]


def for_people(
    clusters: Sequence[ClusterReport],
    to_readings: Callable[[Matrix], Matrix],
    columns: Sequence[Column] | None,
    metric: int,
) -> list[ClusterReport]:
    """With their centres in the user's units and, if `columns` are given, with descriptions."""
    vectors = np.array([cluster.center for cluster in clusters])
    readings = to_readings(vectors)
    words: Sequence[str | None] = [None] * len(clusters)
    if columns:
        sizes, sses = np.array([(cluster.size, cluster.sse) for cluster in clusters]).T
        unit = math.radians(EARTH_RADIUS_KM) if metric == HAVERSINE else 1.0  # km in a degree
        words = describe_clusters(columns, vectors, readings, sizes, sses.sum() / unit**2)
    return [
        replace(cluster, center=centre, description=text)
        for cluster, centre, text in zip(clusters, readings.tolist(), words, strict=True)
    ]


def describe_clusters(
    columns: Sequence[Column], vectors: Matrix, readings: Matrix, sizes: Floats, sse: float
) -> list[str]:
    """Such as "high mass (5,076), low depth (15), island=Biscoe".

    The centres are given twice: as the model has them, and in the user's units.
    """
    shares = sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))
    offsets = vectors - shares @ vectors
    # A model knows its scatter only as a whole, so each column is given an equal part of it.
    spreads = np.sqrt(shares @ offsets**2 + sse / (sizes.sum() or 1) / len(columns))
    varies = spreads > _ROUNDING * np.abs(vectors).max(axis=0)
    deviations = offsets / np.where(varies, spreads, np.inf)
    kinds = np.array([column.kind for column in columns])
    is_telling = (kinds == "number") | ((kinds == "value") & (readings > _MOST_MEMBERS))
    strengths = np.where(is_telling, np.abs(deviations), -1)
    strongest = np.argsort(-strengths, axis=1, kind="stable")[:, :_MOST_TRAITS].tolist()

    descriptions = []
    for row, indices in enumerate(strongest):
        notable = [index for index in indices if strengths[row, index] >= _NOTABLE]
        # A cluster in the middle of the others is described by its plain values.
        chosen = notable or sorted(index for index in indices if strengths[row, index] >= 0)
        traits = (_trait(columns[i], readings[row, i], deviations[row, i]) for i in chosen)
        descriptions.append(", ".join(traits))
    return descriptions


def describe_places(columns: Sequence[Column], readings: Matrix) -> list[str]:
    """Where each row lies, by its first few features, for lack of clusters to compare it with."""
    named = [(index, column) for index, column in enumerate(columns) if column.kind != "code"]
    descriptions = []
    for row in readings:
        traits = (
            _trait(one, row[at], 0.0)
            for at, one in named
            if one.kind == "number" or row[at] > _MOST_MEMBERS
        )
        descriptions.append(", ".join(islice(traits, _MOST_TRAITS)))
    return descriptions


def _trait(column: Column, reading: float, deviation: float) -> str:
    if column.kind == "value":
        return column.name
    figure = f"{reading:,.0f}" if 1000 <= abs(reading) < 1e12 else f"{reading:.4g}"
    if abs(deviation) < _NOTABLE:
        return f"{column.name} about {figure}"
    return f"{'high' if deviation > 0 else 'low'} {column.name} ({figure})"
