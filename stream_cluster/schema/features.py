"""Choose the features, and the statistics that scale them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import positional_names
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.records import Wanted
from stream_cluster.schema.sample import Sample, check_width, listed

Shapes = dict[str, int | None]

_OFTEN_EMPTY = 0.1
_QUARTILE_SPAN = (25, 75)
_COUNTER_NAME = re.compile(
    r"(^|[ ._])(id|uid|seq|rowid|row[ _]?(number|num|no|nr))$"
    r"|^(#|no\.|row|idx|index|sequence|column 1|unnamed: 0|__index_level_0__)$"
)
_TIME_NAME = re.compile(r"(^|[ ._@])(t|ts|at|time|timestamp|date|datetime|epoch)([ ._]|$)")


def shape_of(values: Sequence[Any]) -> int | None:
    """The usual length of these values if most are arrays, else None."""
    lengths = Counter(_length(value) for value in values if value is not None)
    return lengths.most_common(1)[0][0] if lengths else None


def usual_row_width(values: Mapping[str, list[Any]]) -> int | None:
    """For rows whose values have no names, how many most of them have."""
    if not values or tuple(values) != positional_names(len(values)):
        return None
    return sum(2 * len(column) >= len(values["x0"]) for column in values.values())


def choose_features(
    sample: Sample, among: Flags, taken: Collection[str], kept: Collection[str], missing: Floats
) -> tuple[Shapes, dict[str, str]]:
    """The fields to cluster on, and the numeric fields left out, each with the reason."""
    values = sample.inspect(among)
    candidates = {
        name: shape_of(column)
        for name, column in values.items()
        if not _is_taken(name, taken) and _is_numeric(column)
    }
    if not candidates:
        raise UsageError(
            f"there is no numeric field to cluster on among {listed(list(values)) or 'none'}; "
            "name the fields with --features, or check --separator and --format"
        )
    wanted = Wanted(candidates, [])
    check_width(wanted.width)
    numbers = sample.columns(wanted).numbers[among]
    present = np.isfinite(numbers) & ~np.isin(numbers, missing)
    filled = {name: present[:, span].all(axis=1) for name, span in wanted.spans().items()}
    width = usual_row_width(values)
    if width and not any(records.header for records in sample.batches):
        # An array's columns are all meant as features.
        candidates = {name: candidates[name] for name in candidates if int(name[1:]) < width}
        left_out = _only_copied(candidates, kept)
        return _without(candidates, left_out), left_out
    left_out = {
        name: reason
        for name, span in wanted.spans().items()
        if candidates[name] is None
        and (reason := _bookkeeping(name, numbers[filled[name], span.start]))
    }
    if len(left_out) == len(candidates):
        left_out = {}
    left_out |= _only_copied(_without(candidates, left_out), kept)
    counts = {name: int(filled[name].sum()) for name in _without(candidates, left_out)}
    # Measured against the fullest field, so that records of another kind count against none.
    fullest = max(counts.values())
    for name, count in counts.items():
        if fullest - count > min(max(_OFTEN_EMPTY * fullest, 2), fullest / 2):
            left_out[name] = "often empty"
    return _without(candidates, left_out), left_out


def scale_statistics(X: Floats, scale: str) -> tuple[Floats, Floats]:
    """Offsets and spreads. A feature that does not vary is left at its size."""
    # In units of the largest value, so that no square overflows.
    unit = np.ldexp(1.0, np.frexp(np.abs(X).max(axis=0))[1] - 1)
    offsets, spreads = (X / unit).mean(axis=0) * unit, (X / unit).std(axis=0) * unit
    if scale == "robust":
        offsets = np.median(X, axis=0)
        low, high = np.percentile(X, _QUARTILE_SPAN, axis=0)
        spreads = np.where(high > low, high - low, spreads)
    return offsets, np.where(X.max(axis=0) > X.min(axis=0), spreads, 1.0)


def _without(shapes: Shapes, left_out: Collection[str]) -> Shapes:
    return {name: shape for name, shape in shapes.items() if name not in left_out}


def _only_copied(names: Collection[str], kept: Collection[str]) -> dict[str, str]:
    """A kept field is a label or an id, unless there is nothing else to cluster on."""
    copied = {name: "named by --keep" for name in names if _is_taken(name, kept)}
    return copied if len(copied) < len(names) else {}


def _is_taken(name: str, taken: Collection[str]) -> bool:
    """Fields that start with @ are what a recording or Kafka adds to a record."""
    parents = (name[:at] for at, letter in enumerate(name) if letter == ".")
    return name in taken or name.startswith("@") or any(parent in taken for parent in parents)


def _items(value: Any) -> list[Any] | None:
    if isinstance(value, str) and value[:1] in ("[", "{") and value[-1:] in "]}":
        return value[1:-1].replace(",", " ").replace(";", " ").split()
    return value if isinstance(value, list) else None


def _length(value: Any) -> int | None:
    return len(_items(value) or ()) or None


def _is_number(value: Any) -> bool:
    return is_numeral(value) if isinstance(value, str) else type(value) in (int, float)


def _is_numeric(values: Sequence[Any]) -> bool:
    given = [value for value in values if value is not None]
    numeric = sum(all(map(_is_number, (_items(value) or [value])[:8])) for value in given)
    return numeric > 0 and 2 * numeric >= len(given)


def _bookkeeping(name: str, values: Floats) -> str | None:
    """Why a numeric field says where a record stands, rather than what it measured."""
    if not len(values):
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    with np.errstate(over="ignore"):
        steps = np.diff(values)
    rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    one_way = rising + falling >= 4 and min(rising, falling) <= 0.1 * (rising + falling)
    middle = np.median(values)
    since_1970 = any(6e8 < middle / unit < 4e9 for unit in (1, 1e3, 1e6, 1e9))
    named_time = _TIME_NAME.search(words) is not None
    if (since_1970 and (one_way or named_time)) or (named_time and one_way):
        return "a timestamp"
    if np.all(values == np.round(values)):
        if len(steps) >= 4 and max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.9:
            return "a row counter"
        if _COUNTER_NAME.search(words) and (one_way or len(np.unique(values)) == len(values)):
            return "an id"
    return None
