"""What users pass to a model, checked and turned into float64 arrays."""

from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from stream_cluster.common.arrays import Floats, Ints, Matrix
from stream_cluster.common.places import place_order

Names = tuple[Hashable, ...]
ArrayT = TypeVar("ArrayT", bound=np.ndarray)

MOST_FEATURES = 65_536
NO_COLUMN: Floats = np.frombuffer(b"")  # read-only, like the columns that it stands in for
NO_IDS: Ints = np.frombuffer(b"", np.int64)

_HEAVIEST = 1e30
_SHORT = 32  # features


def as_rows(
    X: Any,
    names: Names | None,
    dimensions: int | None,
    *,
    are_places: bool = False,
    keep_float32: bool = False,
) -> tuple[Matrix, Names | None]:
    """`X` as a read-only matrix whose columns follow `names`, and the names that then apply.

    Without `names` yet, places are put in the order latitude, longitude. `keep_float32` spares
    long float32 rows their conversion. Short ones are not worth compiling the kernels again for.
    """
    if hasattr(X, "columns"):
        names = _match_names(X.columns, names or _first_names(X.columns, are_places), "the frame")
        X = (X if tuple(X.columns) == names else X[list(names)]).to_numpy()
    elif not hasattr(X, "__array__"):
        X = list(X)
        if X and isinstance(X[0], Mapping):
            names = names or _first_names(X[0], are_places)
            X = [_named_values(x, names, f"row {row}") for row, x in enumerate(X)]
    is_single = keep_float32 and isinstance(X, np.ndarray) and X.dtype == np.float32
    is_kept = is_single and X.ndim == 2 and X.shape[1] > _SHORT
    try:
        rows: Matrix = np.ascontiguousarray(X, np.float32 if is_kept else np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(_first_unreadable_row(X, names, dimensions) or str(error)) from None
    if rows.ndim == 1 and not len(rows):
        rows = rows.reshape(0, dimensions or 1)
    if rows.ndim != 2:
        raise ValueError(f"X must be 2-D, one row for each event, but its shape is {rows.shape}")
    if dimensions not in (None, rows.shape[1]):
        raise ValueError(_wrong_width(0, rows.shape[1], dimensions))
    if not 0 < rows.shape[1] <= MOST_FEATURES:
        raise ValueError(f"row 0 has {rows.shape[1]} features; 1 to {MOST_FEATURES} are allowed")
    return read_only(rows), names


def batch_of_one(x: Any) -> list[Any]:
    is_labelled_series = hasattr(x, "to_dict") and not isinstance(x, Mapping)
    return [x.to_dict() if is_labelled_series else x]


def as_seconds(times: Any, rows: int) -> Floats:
    """Seconds since 1970. A datetime without a zone is taken as UTC."""
    values = np.asarray(times)
    if values.dtype.kind == "M":
        values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif values.dtype.kind == "O":
        values = np.array([seconds(time) for time in values.ravel()])
    return as_column(values, rows, "time")


def seconds(time: Any) -> float:
    if isinstance(time, np.datetime64):
        return float(as_seconds([time], 1)[0])
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    return np.nan if time is None else float(time)


def as_column(values: Any, rows: int, what: str) -> Floats:
    """One finite number for each row."""
    column = np.ascontiguousarray(values, np.float64)
    if column.shape != (rows,):
        raise ValueError(f"expected one {what} for each of {rows} rows, got shape {column.shape}")
    if not np.isfinite(column).all():
        raise ValueError(f"row {np.isfinite(column).argmin()}: its {what} is missing or infinite")
    return read_only(column)


def as_weights(values: Any, rows: int) -> Floats:
    weights = as_column(values, rows, "weight")
    wrong = (weights < 0) | (weights > _HEAVIEST)
    if wrong.any():
        raise ValueError(f"row {wrong.argmax()}: its weight is negative or above {_HEAVIEST:g}")
    return weights


def as_ids(values: Any) -> Ints:
    ids = np.ravel(values if hasattr(values, "__array__") or np.isscalar(values) else list(values))
    if ids.size and ids.dtype.kind not in "iu":
        raise KeyError(f"ids are whole numbers, not {ids.dtype}")
    return read_only(ids.astype(np.int64))


def read_only(array: ArrayT) -> ArrayT:
    """Kernels would compile twice if some inputs were writable and others not."""
    view = array.view()
    view.flags.writeable = False
    return view


def _first_names(given: Any, are_places: bool) -> Names:
    names = tuple(given)
    order = place_order(names) if are_places and len(names) == 2 else None
    return tuple(names[index] for index in order) if order else names


def _match_names(given: Any, names: Names, owner: str) -> Names:
    present = set(given)
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"{owner} lacks the feature {missing[0]!r}; it has {list(given)}")
    return names


def _named_values(x: Any, names: Names, owner: str) -> list[Any]:
    return [x[name] for name in _match_names(x, names, owner)]


def _first_unreadable_row(X: Any, names: Names | None, dimensions: int | None) -> str | None:
    for row, x in enumerate(X):
        try:
            width = np.asarray(x, np.float64).size
        except (TypeError, ValueError, OverflowError) as error:
            return f"row {row}: {_unreadable_value(x, names)} is not a number ({error})"
        dimensions = dimensions or width
        if width != dimensions:
            return _wrong_width(row, width, dimensions)
    return None


def _unreadable_value(x: Any, names: Names | None) -> str:
    for name, value in zip(names or (), x if np.iterable(x) else (), strict=False):
        try:
            float(value)
        except (TypeError, ValueError, OverflowError):
            return repr(name)
    return "a value"


def _wrong_width(row: int, width: int, dimensions: int | None) -> str:
    return f"row {row} has the wrong width: {width} features, not {dimensions}"


def check_min_samples(min_samples: Any, most: int = 2**31 - 1) -> None:
    if not isinstance(min_samples, Integral) or int(min_samples) < 1:
        raise ValueError(f"min_samples must be a positive whole number, not {min_samples!r}")
    if int(min_samples) > most:
        raise ValueError(f"min_samples must be at most {most:,}, not {min_samples:,}")
