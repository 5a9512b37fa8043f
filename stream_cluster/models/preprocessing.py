"""What a model asks of the features and scaling that a run gave it."""

from collections.abc import Sequence
from typing import Any, Protocol

from stream_cluster.common.arrays import Matrix
from stream_cluster.models.descriptions import Column
from stream_cluster.snapshot import State


class Preprocessing(Protocol):
    """It travels with the model, so that every public call is in the user's fields and units.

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
    def columns(self) -> Sequence[Column]: ...

    def read(self, X: Any) -> Matrix:
        """The vectors of what a user passed: a frame, dicts or an array.

        A record that cannot be read is a row of NaN. ValueError if the whole is wrong.
        """

    def to_vectors(self, readings: Matrix) -> Matrix: ...

    def to_readings(self, vectors: Matrix) -> Matrix: ...

    def snapshot(self) -> State: ...
