"""Choosing what a model of text reads: one field of text, or else of embeddings."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from stream_cluster.common.arrays import Flags
from stream_cluster.errors import UsageError
from stream_cluster.schema.choosing import Choice
from stream_cluster.schema.sample import Sample, listed
from stream_cluster.schema.schema import Feature

_MESSAGE_NAME = re.compile(r"(?i)(^|[ ._@])(message|msg|text|log|body)$")
_WORD = re.compile(r"\b[^\W\d]+\b")


def choose_text(sample: Sample, among: Flags, taken: Collection[str]) -> Choice:
    """A field that is named as a message; a request's path; or else the one with most to read."""
    values = sample.inspect(among)
    letters = {
        name: _letters_in(column)
        for name, column in values.items()
        if name not in taken and any(isinstance(value, str) for value in column)
    }
    named = [name for name in letters if _MESSAGE_NAME.search(name)]
    if not named and {"method", "path"} <= letters.keys():
        named = ["path"]
    worded = [name for name in letters if letters[name] and not name.startswith("@")]
    if not (named or worded):
        raise UsageError(
            f"there is no text among {listed(list(sample.values)) or 'no fields'}; "
            "name its field with --features, or check --separator and --format"
        )
    chosen = max(named or worded, key=letters.__getitem__)
    others = dict.fromkeys((name for name in worded if name != chosen), "not the main text")
    return Choice([Feature(chosen, "words")], others)


def as_text(features: Sequence[Feature]) -> list[Feature]:
    """The fields that `--features` names, which are joined with spaces."""
    for feature in features:
        if feature.length or replace(feature, kind="number") != Feature(feature.field):
            raise UsageError(f"--features: this model needs text, which {feature.term} is not")
    return [Feature(feature.field, "words") for feature in features]


def _letters_in(values: Sequence[Any]) -> int:
    """Of the distinct values, so that a long one that never changes counts for little."""
    texts = {value[:1000] for value in values if isinstance(value, str)}
    return sum(len(word) for text in texts for word in _WORD.findall(text))
