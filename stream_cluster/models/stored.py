"""Checks on a stored state. Kernels trust their indices, and a checksum cannot vouch for those."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stream_cluster.errors import UsageError
from stream_cluster.snapshot.container import MALFORMED, DamagedSnapshotError, State

_LARGEST_COUNT = 2**62


class UnknownKindError(UsageError):
    """A sound snapshot, of a model whose class is not at hand."""


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except UnknownKindError:
        raise
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DamagedSnapshotError(f"the snapshot is damaged: {cause}") from error


def require(values: Any, what: str, *, least: int = 0, below: int = _LARGEST_COUNT) -> None:
    """That a count, an index or an array of them is whole and in range."""
    if type(values) is int:
        is_sound = least <= values < below
    else:
        array = np.asarray(values)
        is_sound = array.dtype.kind == "i" and bool(((least <= array) & (array < below)).all())
    if not is_sound:
        raise ValueError(f"{what} is out of range")


def count_rows(table: State, **widths: int) -> int:
    """The length of a table's columns, which must be equally long and finite.

    The columns named in `widths` are matrices, and the others have one value in each row.
    """
    rows = len(next(iter(table.values())))
    for name, column in table.items():
        if column.shape != ((rows, widths[name]) if name in widths else (rows,)):
            raise ValueError(f"the column {name} has the shape {column.shape}")
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            raise ValueError(f"the column {name} is not finite")
    return rows
