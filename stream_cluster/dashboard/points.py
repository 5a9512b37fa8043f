"""What the scatter draws of one model: its recent or stored events, and its centres."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.common.places import place_order
from stream_cluster.dashboard.trace import Trace
from stream_cluster.engine.fitting import Fitter
from stream_cluster.engine.key_model import KeyModel
from stream_cluster.models.clusterer import Clusterer
from stream_cluster.models.protocols import StoresPoints
from stream_cluster.pipeline.columns import Layout

_POINTS_TO_SETTLE = 100  # a projection fitted on this many is kept, so that the picture is steady
_POINTS_FITTED = 500
_LONGEST_NAMED_ARRAY = 32  # To a clusterer, a longer one is an embedding.
_EXAMPLES = 3
_ANGLES = ("cosine", "correlation")


class Projection(NamedTuple):
    """The plane in which some points spread most: their first two principal components."""

    origin: Floats
    axes: Floats
    is_settled: bool

    @classmethod
    def fit(cls, X: Floats, centres: Floats, *, evenly: bool) -> Self:
        """Centres stand in for the clusters that have had no event of late.

        `evenly` gives each feature the same say, whatever its units.
        """
        sample = np.concatenate([X[:: 1 + len(X) // _POINTS_FITTED], centres])
        known = np.ma.masked_invalid(sample)
        origin, axes = known.mean(axis=0).filled(0), np.zeros((2, X.shape[1]))
        spreads = known.std(axis=0).filled(0) if evenly else np.ones(X.shape[1])
        spreads[spreads == 0] = 1
        found = np.linalg.svd(np.nan_to_num(sample - origin) / spreads, full_matrices=False).Vh[:2]
        # Each axis comes with either sign. Settle on one, or the picture could flip.
        largest = np.take_along_axis(found, np.abs(found).argmax(axis=1, keepdims=True), axis=1)
        axes[: len(found)] = found * np.sign(largest) / spreads
        return cls(origin, axes, len(X) >= _POINTS_TO_SETTLE)

    def __call__(self, X: Floats) -> Floats:
        return np.nan_to_num(X - self.origin) @ self.axes.T


class Drawn(NamedTuple):
    """The events that a scatter shows."""

    readings: Floats
    flags: Flags
    entities: list[str | None] | None
    total: int  # of which these are the latest


class Picture:
    """The scatter of one key. Its projection holds still from one view to the next."""

    def __init__(self, fitter: Fitter) -> None:
        self.fitter = fitter
        self._plotted = plotted_columns(fitter.layout)
        self._projection: Projection | None = None

    def view(
        self,
        own: KeyModel,
        sample: Drawn,
        centres: dict[int, list[float]],
        major: int,
        wanted: Collection[int] | None,
    ) -> dict[str, Any]:
        """Only the `major` first centres frame it. With `wanted`, other features are left out."""
        fitter, scaling, X = self.fitter, own.fit.scaling, sample.readings
        metric, labels = own.model.settings().get("metric"), np.zeros(len(X), int)
        shown = measured = [X, np.reshape([*centres.values()], (-1, X.shape[1]))]
        if isinstance(own.model, Clusterer):
            measured = [fitter.vectors(X, scaling), scaling.to_vectors(shown[1])]
            labels = own.model._predict_vectors(measured[0]) if len(X) else labels
        if metric in _ANGLES:
            shown = measured = [_directions(rows, metric) for rows in measured]
        has_codes = fitter.schema.encoding == "codes"
        if has_codes:  # A category is one code, which is no place on an axis.
            measured = [rows[:, self._plotted] for rows in measured]
        is_new = self._projection is None or not self._projection.is_settled
        if is_new and len(X) + major and measured[0].shape[1] > 2:
            usual = measured[0][~sample.flags]
            if len(usual) + major:
                self._projection = Projection.fit(usual, measured[1][:major], evenly=has_codes)
        places = None if metric in _ANGLES else _places(fitter.layout, metric, shown)
        always = {*self._plotted[:2], *(places or ()), *(self._plotted if wanted is None else ())}
        indices = [index for index in self._plotted if index in always or index in (wanted or ())]
        features, columns = shown[0][:, self._plotted], fitter.layout.columns
        latest = np.flatnonzero(~sample.flags)[::-1]
        return {
            "axes": [(columns[at].name, str(at), columns[at].kind) for at in self._plotted],
            "map": places and [str(index) for index in places],
            "are_directions": metric in _ANGLES,
            "columns": self._columns(shown[0], measured[0], indices),
            "centres": self._columns(shown[1], measured[1], self._plotted),
            "spreads": np.ma.masked_invalid(features).std(axis=0).filled(0),
            "examples": [
                features[latest[labels[latest] == id_][:_EXAMPLES]].tolist() for id_ in centres
            ],
            "major": major,
            "labels": labels,
            "flags": sample.flags,
            "entities": sample.entities,
            "total": sample.total,
        }

    def _columns(self, shown: Floats, measured: Floats, indices: list[int]) -> dict[str, Floats]:
        found = {str(index): shown[:, index] for index in indices}
        if self._projection:
            found["first"], found["second"] = self._projection(measured).T
        return {name: np.ascontiguousarray(column) for name, column in found.items()}


def plotted_columns(layout: Layout) -> list[int]:
    """Those that mean something singly: no hash of some text, and no part of an embedding."""
    longest = _LONGEST_NAMED_ARRAY if layout.schema.encoding == "vectors" else layout.width
    pairs = zip(layout.schema.features, layout.spans, strict=True)
    spans = (range(own.start, own.stop) for one, own in pairs if (one.length or 0) <= longest)
    return [index for span in spans for index in span if layout.columns[index].kind != "code"]


def sample_of(own: KeyModel, trace: Trace, held: int, most: int, entities: bool) -> Drawn:
    """The latest events. Of a window, no more than it holds; of entities, where each one is now."""
    X, flags = trace.recent()
    is_placed = ~np.isnan(X).all(axis=1)
    X, flags = X[is_placed], flags[is_placed]
    model: Any = own.model
    if not isinstance(model, StoresPoints):
        return Drawn(X, flags, None, max(own.events, len(X)))
    if len(X) and not entities:
        return Drawn(X[-held:], flags[-held:], None, held or len(X))
    points = model.points()
    stored, flags = (
        points.X[-most:].reshape(-1, X.shape[1]),
        np.isin(points.ids[-most:], trace.flagged),
    )
    entity_of = {point: entity for entity, point in own.point_of.items()}
    names = [entity_of.get(point) for point in points.ids[-most:].tolist()] if entities else None
    return Drawn(stored, flags, names, len(points.ids))


def _directions(rows: Floats, metric: object) -> Floats:
    """What the metric sees of each row, which is where its centres lie."""
    if metric == "correlation":
        rows = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    directions: Floats = rows / np.where(lengths > 0, lengths, 1)
    return directions


def _places(layout: Layout, metric: object, shown: list[Floats]) -> tuple[int, int] | None:
    """The columns of longitude and latitude, if there are such. `lat` may also be a latency."""
    if metric == "haversine":
        latitude, longitude = place_order(layout.names) or (0, 1)
        return longitude, latitude
    if not (order := place_order([*layout.names, "", ""])):
        return None
    beyond = (np.abs(np.concatenate(shown)[:, order]) > (90, 360)).any(axis=1)
    return None if 2 * beyond.sum() > beyond.size else order[::-1]
