"""What the survey chose. It is stored with snapshots and recordings, and never changes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from stream_cluster.common.arrays import Floats
from stream_cluster.formats.names import folded


@dataclass(frozen=True, kw_only=True)
class Survey:
    """`Survey(features=names)` suits a model that was trained without an engine."""

    features: tuple[str, ...]  # fields, spelled as in the input
    lengths: tuple[int | None, ...] = ()  # for each field, its length if it is an array
    scale: str = "none"
    offsets: tuple[float, ...] = ()  # scaled = (value - offset) / spread; empty if unscaled
    spreads: tuple[float, ...] = ()
    time: tuple[str, ...] = ()  # no field, one, or a date and a time of day
    time_format: str | None = None
    key: str | None = None
    keep: tuple[str, ...] = ()
    where: tuple[tuple[str, str], ...] = ()
    missing: tuple[str, ...] = ()
    entity: str | None = None
    delete_when: tuple[str, str] | None = None
    unquoted: tuple[str, ...] = ()  # copied fields that hold numbers or other JSON, not text
    surplus: str | None = None  # in rows without names, the field that only a too long one has
    eps: float | None = None  # filled in by the engine for `--eps auto`

    @property
    def shapes(self) -> dict[str, int | None]:
        return dict(zip(self.features, self.lengths or [None] * len(self.features), strict=True))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each column of X; an array field gives `name[0]`, `name[1]`..."""
        return tuple(
            name
            for field, length in self.shapes.items()
            for name in ([field] if length is None else (f"{field}[{i}]" for i in range(length)))
        )

    def has_features(self, names: Sequence[str]) -> bool:
        """Whether `names` are these features and no others, in any order."""
        return set(name_parts(names)) == set(name_parts(self.features))

    def scaled(self, X: Floats) -> Floats:
        return (X - np.array(self.offsets)) / np.array(self.spreads) if self.spreads else X

    def unscaled(self, X: Floats) -> Floats:
        """Points (one, or one a row) in original units."""
        return X * np.array(self.spreads) + np.array(self.offsets) if self.spreads else X

    def to_json(self) -> dict[str, Any]:
        return {name: _nested(list, value) for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: _nested(tuple, value) for name, value in stored.items()})


def name_parts(names: Sequence[str]) -> list[str]:
    """Names in a form to compare. An option gives a name that holds commas in pieces."""
    return [folded(part) for part in ",".join(names).split(",")]


def _nested(kind: type, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return kind(_nested(kind, item) for item in value)
    return value
