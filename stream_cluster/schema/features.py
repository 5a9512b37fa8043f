"""A run's features: those of a model that it inherits, those that were named, or a choice."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.common.places import place_order
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import MESSAGE_NAME, positional_names
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.schema.choosing import Choice, choose_features
from stream_cluster.schema.decoder import missing_numbers
from stream_cluster.schema.kinds import Values, shape_of, usual_row_width
from stream_cluster.schema.sample import Sample, name_list
from stream_cluster.schema.schema import Feature, Request
from stream_cluster.schema.terms import parse_terms

_SHORTEST_EMBEDDING = 8  # that is taken for one unasked
_WORD = re.compile(r"\b[^\W\d]+\b")


@dataclass(frozen=True)
class FeatureFinder:
    request: Request
    sample: Sample
    among: Flags  # the records that should have the features
    taken: Collection[str]  # the fields that other options use
    kept: Collection[str]
    markers: Sequence[float]  # numbers that were seen to stand for "no reading"

    def find(self) -> Choice:
        inherited = self.request.inherited
        # A model of text can read it from a field of any name.
        if inherited and not (inherited.has_documents and self._lacks(inherited.features)):
            return Choice(self._inherited(inherited.features), {})
        if self.request.fields.features:
            features = self._named()
            needs = self.request.needs
            if needs.encoding == "text" and not (
                needs.takes_embeddings and _is_embedding(features)
            ):
                return Choice(_as_text(features), {})
            is_place = self.request.places and len(features) == 2
            return Choice(_latitude_first(features) if is_place else features, {})
        features, left_out = self._chosen()
        if self.request.places:
            places = _latitude_first(features)
            others = {one.field: "not a coordinate" for one in features if one not in places}
            return Choice(places, left_out | others)
        return Choice(features, left_out)

    def _lacks(self, features: Sequence[Feature]) -> bool:
        return not self.request.recorded and not all(
            self.sample.find(one.field) for one in features
        )

    def _inherited(self, trained: Sequence[Feature]) -> list[Feature]:
        """The same features, spelled as this input has them."""
        sample, fields = self.sample, [feature.field for feature in trained if feature.field]
        is_renamed = are_positional(trained) and bool(self.request.fields.features)
        # In a recording, or where fields come and go, one may have been empty so far.
        inherited = self.request.inherited
        enough = any if inherited and inherited.unwatched is not None else all
        if not is_renamed and (self.request.recorded or enough(map(sample.find, fields))):
            return [replace(one, field=sample.find(one.field) or one.field) for one in trained]
        # Where one side has no names, the features can only be matched by their order.
        features = self._named() if is_renamed else self._chosen().features
        if not (are_positional(trained) or are_positional(features)):
            sample.resolve_all(fields, "the model's features")
        widths = [sum(one.length or 1 for one in side) for side in (trained, features)]
        if widths[0] != widths[1] or any(one.is_text for one in (*trained, *features)):
            raise UsageError(
                f"the model was trained on {widths[0]} features, "
                f"but the input has {name_list([feature.term for feature in features])}"
            )
        return features

    def _named(self) -> list[Feature]:
        fields, ignored = self.request.fields, self._ignored()
        named = parse_terms(fields.features, self.sample, bucketed=bool(fields.every))
        if features := [feature for feature in named if feature.field not in ignored]:
            return features
        raise UsageError("--ignore leaves none of --features")

    def _chosen(self) -> Choice:
        fields, taken = self.request.fields, {*self.taken, *self._ignored()}
        missing = np.append(missing_numbers(fields.missing), self.markers)
        evidence = self.sample, self.among, taken, self.kept, missing
        if self.request.needs.encoding == "text":
            return self._chosen_for_text_model(taken, missing)
        if not fields.every:
            return choose_features(*evidence, with_text=self.request.needs.encoding != "vectors")
        measurements = Choice([], {})
        with suppress(UsageError):  # Records without any measurement can still be counted.
            measurements = choose_features(*evidence, with_text=False, or_else=False)
        means = [replace(feature, aggregate="mean") for feature in measurements.features]
        return measurements._replace(features=[Feature("", aggregate="count"), *means])

    def _chosen_for_text_model(self, taken: Collection[str], missing: Floats) -> Choice:
        sample, among = self.sample, self.among
        takes_embeddings = self.request.needs.takes_embeddings
        if found := _choose_for_text_model(sample, among, taken, takes_embeddings=takes_embeddings):
            return found
        if takes_embeddings:  # They may have a column for each number.
            with suppress(UsageError):
                numbers = choose_features(sample, among, taken, self.kept, missing, with_text=False)
                is_wide = sum(one.length or 1 for one in numbers.features) >= _SHORTEST_EMBEDDING
                if _is_embedding(numbers.features) and (is_wide or usual_row_width(sample.values)):
                    return numbers
        raise UsageError(
            f"there is no text among {name_list(list(sample.values)) or 'no fields'}; "
            "name its field with --features, or check --separator and --format"
        )

    def _ignored(self) -> tuple[str, ...]:
        names, sample = self.request.fields.ignore, self.sample
        if self.request.needs.monitors and not sample.batches[0].header:  # It may come later.
            return tuple(sample.find(name) or name for name in sample.rejoined(names))
        return sample.resolve_optional(names, "--ignore")


def are_positional(features: Sequence[Feature]) -> bool:
    """Whether they are the columns of rows without names."""
    return tuple(feature.term for feature in features) == positional_names(len(features))


def _latitude_first(features: list[Feature]) -> list[Feature]:
    """The two coordinates, if the names tell which they are."""
    order = place_order([feature.name for feature in features])
    return [features[index] for index in order] if order else features


def _choose_for_text_model(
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
    worded = [name for name in letters if letters[name] and not name.startswith("@")]
    most = max((len(values[name]) for name in worded), default=0)
    usual = [name for name in worded if 2 * len(values[name]) >= most]
    named = [name for name in usual if MESSAGE_NAME.search(name)]
    if not named and {"method", "path"} <= letters.keys():
        return "path"
    return max(named or usual, key=letters.__getitem__, default=None)


def _is_embedding(features: Sequence[Feature]) -> bool:
    is_plain = all(one.is_number_field and not (one.rate or one.log) for one in features)
    return is_plain and sum(one.length or 1 for one in features) > 1


def _as_text(features: Sequence[Feature]) -> list[Feature]:
    """The fields that `--features` names, which are joined with spaces."""
    for feature in features:
        if feature.length or replace(feature, kind="number") != Feature(feature.field):
            raise UsageError(f"--features: this model needs text, which {feature.term} is not")
    return [Feature(feature.field, "words") for feature in features]


def _letters_by_field(values: Values) -> dict[str, int]:
    """In each field's distinct texts, so that a long one that never changes counts for little."""
    texts = {
        name: {one[:1000] for one in own if isinstance(one, str) and not is_numeral(one)}
        for name, own in values.items()
    }
    return {name: sum(map(len, _WORD.findall(" ".join(own)))) for name, own in texts.items() if own}
