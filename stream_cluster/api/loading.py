"""Opening a saved model or a run's state, with the features and scaling that go with it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Ints
from stream_cluster.engine import read_state
from stream_cluster.engine.state import RunState
from stream_cluster.features.preprocessor import read_keys
from stream_cluster.models.base import Model
from stream_cluster.schema import Key


class ModelsByKey(Mapping[Key, Model]):
    """The models of a run with `--key`. A young key's is built when it is first looked up."""

    def __init__(self, state: RunState) -> None:
        self._state, self._by_key = state, state.models.by_key

    def __getitem__(self, key: Key) -> Model:
        return self._state.model_of(key)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_key)

    def predict(self, X: Any) -> Ints:
        """Each record's cluster in its own key's model; -1 if there is none."""
        X = X if hasattr(X, "columns") else list(X)
        labels = np.full(len(X), -1)
        for key, rows in read_keys(self._state.schema, X).items():
            if key in self:
                frame = getattr(X, "iloc", X)
                own = [X[row] for row in rows] if isinstance(X, list) else frame[rows]
                labels[rows] = self[key].predict(own)
        return labels


def load(path: str | os.PathLike[str]) -> Any:
    """The model in a file from `save`, or in a run's state folder. Loading never runs code.

    A run with keys gives a mapping of their models, which has a `predict` of its own.
    """
    Path(path).stat()  # for the usual error, if there is none
    state = read_state(Path(path))
    if not state.models.keyed:
        return state.model_of(None)
    return ModelsByKey(state)
