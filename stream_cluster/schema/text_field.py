"""Choosing what a model of text reads: one field of text, or else of embeddings."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from stream_cluster.common.arrays import Flags
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import MESSAGE_NAME
from stream_cluster.schema.choosing import Choice, Values, shape_of
from stream_cluster.schema.sample import Sample
from stream_cluster.schema.schema import Feature

_SHORTEST_EMBEDDING = 8  # that is taken for one unasked
_WORD = re.compile(r"\b[^\W\d]+\b")


def choose_for_text_model(
    sample: Sample, among: Flags, taken: Collection[str], *, takes_embeddings: bool
) -> Choice | None:
    """An array of numbers if that will do, or else the main text. None if there is neither."""
    values = {name: own for name, own in sample.inspect(among).items() if name not in taken}
    lengths = {name: shape_of(own) or 0 for name, own in values.items() if takes_embeddings}
    arrays = [name for name, length in lengths.items() if length >= _SHORTEST_EMBEDDING]
    if arrays:
        longest = max(arrays, key=lengths.__getitem__)
        return Choice([Feature(longest, length=lengths[longest])], {})
    letters = _letters_by_field(values)
    if not (chosen := main_text(values)):
        return None
    others = (name for name, count in letters.items() if count and name != chosen)
    return Choice([Feature(chosen, "words")], dict.fromkeys(others, "not the main text"))


def main_text(values: Values) -> str | None:
    """A field that is named as a message; a request's path; or else the one with most to read."""
    letters = _letters_by_field(values)
    named = [name for name in letters if MESSAGE_NAME.search(name)]
    if not named and {"method", "path"} <= letters.keys():
        return "path"
    worded = [name for name in letters if letters[name] and not name.startswith("@")]
    return max(named or worded, key=letters.__getitem__, default=None)


def is_embedding(features: Sequence[Feature]) -> bool:
    is_plain = all(one.is_number_field and not (one.rate or one.log) for one in features)
    return is_plain and sum(one.length or 1 for one in features) > 1


def as_text(features: Sequence[Feature]) -> list[Feature]:
    """The fields that `--features` names, which are joined with spaces."""
    for feature in features:
        if feature.length or replace(feature, kind="number") != Feature(feature.field):
            raise UsageError(f"--features: this model needs text, which {feature.term} is not")
    return [Feature(feature.field, "words") for feature in features]


def _letters_by_field(values: Values) -> dict[str, int]:
    """In each field's distinct texts, so that a long one that never changes counts for little."""
    texts = {
        name: {one[:1000] for one in own if isinstance(one, str)} for name, own in values.items()
    }
    return {name: sum(map(len, _WORD.findall(" ".join(own)))) for name, own in texts.items() if own}
