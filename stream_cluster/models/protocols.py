"""What only some models can do, and what a model asks of a run.

A model has an ability by having its methods, and the engine asks with `isinstance`. One that has
clusters derives from `Clusterer`.
"""

from collections.abc import Sequence
from typing import Any, Protocol, Self, runtime_checkable

from stream_cluster.common.arrays import Flags, Matrix
from stream_cluster.models.descriptions import Column
from stream_cluster.models.results import Change, Points, Report
from stream_cluster.snapshot import State


@runtime_checkable
class StoresPoints(Protocol):
    """It keeps each event as a point, which can be moved or deleted by its id.

    Its `_learn` also takes `replaces`: for each row, the id of the point that moves there, or -1.
    """

    def points(self) -> Points: ...

    def stored(self, ids: Any) -> Flags: ...

    def delete(self, ids: Any) -> list[Change]: ...


@runtime_checkable
class Mergeable(Protocol):
    def merge(self, other: Any) -> Self:
        """Absorb a model of the same kind that saw other events."""


@runtime_checkable
class ChangesColumns(Protocol):
    """It judges each feature by itself, so one can join or leave while the others carry on."""

    def _rearrange(self, sources: Sequence[int | None], categorical: tuple[int, ...]) -> None:
        """Its column `i` becomes the old column `sources[i]`, or for None a new one."""


@runtime_checkable
class KnowsCounters(Protocol):
    """It judges a counter by its rate."""

    def _expect_counters(self) -> None:
        """Take the numbers that have had no reading yet for counters."""


@runtime_checkable
class Tunable(Protocol):
    """It has a setting that a run must choose from its first events, while `_needs_tuning`."""

    def _tuned(self, vectors: Matrix) -> Self:
        """A blank model like this one, with settings that suit these events."""

    def settings(self) -> dict[str, Any]: ...


class Preprocessing(Protocol):
    """A run's features and scaling. With them, a model's public calls are in the user's units.

    *Readings* are the features in those units, and *vectors* are what the model learns. Both
    have a column for each of the model's `feature_names`.
    """

    @property
    def changes_values(self) -> bool:
        """False if a record's fields, taken as they are, are its vector."""

    @property
    def is_scaled(self) -> bool:
        """Whether distances between vectors are in other units than the user's."""

    @property
    def logarithms(self) -> Sequence[str]:
        """The features of which the model sees a logarithm."""

    @property
    def columns(self) -> Sequence[Column]: ...

    def read(self, X: Any) -> Matrix:
        """The vectors of what a user passed: a frame, dicts or an array.

        A record that cannot be read is a row of NaN. ValueError if the whole is wrong.
        """

    def to_vectors(self, readings: Matrix) -> Matrix: ...

    def to_readings(self, vectors: Matrix) -> Matrix: ...

    def completed(self, report: Report) -> Report:
        """With the descriptions and profiles that the run's sample of records gives."""

    def snapshot(self) -> State: ...
