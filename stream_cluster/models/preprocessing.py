"""What a model asks of the features and scaling that a run gave it."""

from typing import Any, Protocol

from stream_cluster.common.arrays import Matrix
from stream_cluster.snapshot import State


class Preprocessing(Protocol):
    """It travels with the model, so that every public call is in the user's fields and units.

    *Readings* are the features in those units, and *vectors* are what the model learns. Both
    have a column for each of the model's `feature_names`.
    """

    @property
    def changes_values(self) -> bool:
        """False if a record's fields, taken as they are, are its vector."""

    def read(self, X: Any) -> Matrix:
        """The vectors of what a user passed: a frame, dicts or an array. ValueError if bad."""

    def to_vectors(self, readings: Matrix) -> Matrix: ...

    def to_readings(self, vectors: Matrix) -> Matrix: ...

    def snapshot(self) -> State: ...
