"""Choosing the features where the user named none."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.errors import UsageError
from stream_cluster.schema.kinds import (
    MEASUREMENT,
    OFTEN_EMPTY,
    Field,
    Text,
    Values,
    is_numeric,
    number_kinds,
    shape_of,
    usual_row_width,
)
from stream_cluster.schema.metrics import has_series
from stream_cluster.schema.sample import Sample, name_list
from stream_cluster.schema.schema import Feature

_FEW_RECORDS = 0.25
# Numbers that are taken only if there is neither a measurement nor free text.
_LAST_RESORTS = ("a label", "a code", "a row counter", "a series number")


class Choice(NamedTuple):
    features: list[Feature]
    left_out: dict[str, str]  # field -> why


def choose_features(
    sample: Sample,
    among: Flags,
    taken: Collection[str],
    kept: Collection[str],
    missing: Floats,
    *,
    with_text: bool,
    or_else: bool = True,
) -> Choice:
    """The measurements, and all the useful text too if `with_text`.

    `or_else` takes other fields where the measurements alone say little of the records.
    """
    values = {
        name: column
        for name, column in sample.inspect(among).items()
        if not _is_within(name, taken) and not name.startswith("@")  # Kafka's and a recording's
    }
    numeric = [name for name, column in values.items() if is_numeric(column)]
    shapes = {name: shape_of(values[name]) for name in numeric}
    useful = [MEASUREMENT, "words", "a category", "a code"] if with_text else [MEASUREMENT]
    width = usual_row_width(sample.values)
    if width and not any(records.header for records in sample.batches):
        # An array's columns are all meant as features.
        kinds = {name: MEASUREMENT for name in numeric if int(name[1:]) < width}
    else:
        kinds = number_kinds(sample, among, shapes, missing)
        kinds |= {name: Text(name, values).kind for name in values if name not in shapes}
    best = [name for name in values if kinds.get(name) in useful]
    # A kept field is a label or an id, unless there is nothing else to cluster on.
    if not all(_is_within(name, kept) for name in best):
        kinds |= {name: "named by --keep" for name in kinds if _is_within(name, kept)}

    chosen = [_feature(name, kinds[name], shapes) for name in best if kinds[name] in useful]
    if or_else and not (with_text and chosen):
        chosen = _with_text(chosen, kinds, values)
        chosen = chosen or [Feature(name, "words") for name in kinds if kinds[name] == "words"]
        chosen = chosen or [Feature(name) for name in numeric if kinds.get(name) == "a timestamp"]
    if has_series(sample) and "value" in values:  # It may be NaN in all the first records.
        chosen = chosen or [Feature("value")]
    names = {feature.field for feature in chosen}
    left_out = {name: kind for name, kind in kinds.items() if name not in names}
    if chosen:
        return Choice(chosen, left_out)
    found = name_list([f"{name} ({why})" for name, why in left_out.items()] or list(sample.values))
    raise UsageError(
        f"there is no numeric field or free text to cluster on among {found or 'none'}; "
        "name the fields with --features, or check --separator and --format"
    )


def _with_text(measured: list[Feature], kinds: dict[str, str], values: Values) -> list[Feature]:
    """Text joins the measurements in a log, and where records lack them. It may update `kinds`."""
    named = (name for name in kinds if kinds[name] in ("words", "a category", "text"))
    texts = [text for name in named if not (text := Text(name, values)).is_rare()]
    fullest = max((len(Field(one.field, values).given) for one in measured), default=0)
    share = fullest / max(map(len, values.values()), default=1)
    if texts and share < _FEW_RECORDS:
        kinds |= {one.field: "often empty" for one in measured}
        measured = []
    # Beside a message, a whole number is mostly a line of code or the id of a transaction.
    quantities = [one for one in measured if Field(one.field, values).is_quantity()]
    strays = {one.field: "beside a message" for one in measured if one not in quantities}
    usual = [text for text in texts if len(text.given) >= (1 - OFTEN_EMPTY) * fullest]
    messages = [Feature(text.name, "words") for text in usual if text.is_message()]
    if messages and len(measured) < 3 and sum(one.length or 1 for one in quantities) < 2:
        kinds |= strays
        codes = [Feature(name, "category") for name in kinds if kinds[name] == "a code"]
        return [*messages, *quantities, *codes] if quantities else messages
    if share > 1 - OFTEN_EMPTY:
        return measured
    prose = [text for text in texts if kinds[text.name] == "words" and not text.is_named("agent$")]
    numbers = [Feature(name) for name in kinds if kinds[name] in _LAST_RESORTS and not fullest]
    names = [Feature(one.name, "category") for one in texts if one.distinct > 1 and one.recurs()]
    return [*measured, *([Feature(text.name, "words") for text in prose] or numbers or names)]


def _feature(name: str, kind: str, shapes: Mapping[str, int | None]) -> Feature:
    if kind == MEASUREMENT:
        return Feature(name, length=shapes[name])
    return Feature(name, "words" if kind == "words" else "category")


def _is_within(name: str, names: Collection[str]) -> bool:
    parents = (name[:at] for at, letter in enumerate(name) if letter == ".")
    return name in names or any(parent in names for parent in parents)
