"""The schema that the options and a sample of records lead to."""

import logging
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.common.places import place_order
from stream_cluster.common.spans import parse_span
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import folded
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.formats.records import Wanted
from stream_cluster.formats.samples import SERIES
from stream_cluster.options.conditions import Condition, parse_condition, parse_conditions
from stream_cluster.options.fields import Fields
from stream_cluster.schema.conditions import canonical, matches
from stream_cluster.schema.decoder import Decoder, missing_numbers, selected
from stream_cluster.schema.events import Decoded
from stream_cluster.schema.features import FeatureFinder, main_text
from stream_cluster.schema.kinds import FEW_VALUES, time_candidates, usual_row_width
from stream_cluster.schema.markers import FEWEST_VALUES, find_markers
from stream_cluster.schema.metrics import (
    has_series,
    may_come_later,
    series_labels,
    series_time,
    without_details,
)
from stream_cluster.schema.order import MOST_DISORDER, Disorder, disorder_of, in_a_row
from stream_cluster.schema.other_numbers import with_other_numbers, with_their_objects
from stream_cluster.schema.sample import Sample, check_width, name_list
from stream_cluster.schema.schema import Feature, Request, Schema
from stream_cluster.schema.times import (
    AmbiguousTimeError,
    assumption,
    find_time_format,
    format_name,
    time_text,
)

JSON_SCALAR = r"^(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?|true|false)$"

_ENOUGH_NUMERALS = 20
_LONGEST_PLAIN_ARRAY = 32  # A longer one is taken for an embedding.

log = logging.getLogger("stream_cluster")


class Inference:
    """A schema, with what there is to say of it and how the sample's records fare under it."""

    schema: Schema

    def __init__(self, request: Request, sample: Sample) -> None:
        self._request, self.sample = request, sample
        self.records = len(sample)  # of the source, up to the last one in the sample
        self.left_out: dict[str, str] = {}
        self.notices: list[str] = []
        self.warnings: list[str] = []
        self._time_doubt = ""
        self._markers: list[float] = []
        self._decode(self._infer())
        features = self.schema.features if request.inherited else self._with_values()
        self._markers = [one.marker for one in features if one.marker is not None]
        if self._markers and not (request.inherited or request.fields.features):
            self._decode(self._infer())  # Without them, a field may turn out to be often empty.
            features = self._with_values()
        if features != self.schema.features:
            self._decode(replace(self.schema, features=features))
        if "time" in self.schema.guessed and np.isfinite(first := self.times[:1]).any():
            self.schema = replace(self.schema, first_time=float(first[0]))
        if self.schema.every:
            disorder = request.recorded.disorder if request.recorded else _lateness(self.times)
            self.schema = replace(self.schema, disorder=disorder)

    @property
    def times(self) -> Floats:
        parts = (batch.events.times for batch in self.decoded)
        times = np.concatenate([np.empty(0), *(part for part in parts if part is not None)])
        filled = pl.Series(times, nan_to_null=True).forward_fill().backward_fill()
        return filled.to_numpy(writable=True)

    @property
    def events(self) -> int:
        return sum(len(batch.events) for batch in self.decoded)

    def check_mostly_good(self) -> None:
        rejects = [reject for batch in self.decoded for reject in batch.rejects]
        if len(rejects) > self.events:
            causes = [reject.cause for reject in rejects]
            example = rejects[causes.index(Counter(causes).most_common(1)[0][0])]
            raise UsageError(
                f"{len(rejects):,} of the first {len(rejects) + self.events:,} records cannot be "
                f"used, mostly as at position {example.position}: {example.reason}"
            )

    @property
    def disorder(self) -> Disorder | None:
        keys = [batch.events.keys for batch in self.decoded if batch.events.keys is not None]
        times = in_a_row(self.times, self.schema.time_format)
        return disorder_of(times, pl.concat(keys) if keys else None)

    def check_order(self, *, required: bool) -> None:
        """For an input that could not be sorted."""
        if required and (fault := self._order_fault()):
            raise UsageError(
                f"{fault}, but buckets, rates, windows and half-lives need the oldest events "
                "first; --sort can mend that in an input that ends"
            )

    def announce(self) -> None:
        schema = self.schema
        terms = [one.term + (f"[{one.length}]" if one.length else "") for one in schema.features]
        log.info("Features: %s", name_list(terms))
        if SERIES in schema.key:
            log.info("Key: %s, which is each series' name and all its labels.", SERIES)
        if self.left_out:
            log.info(
                "Left out: %s", name_list([f"{n} ({why})" for n, why in self.left_out.items()])
            )
        if marked := [feature for feature in schema.features if feature.marker is not None]:
            markers = name_list([*dict.fromkeys(f"{feature.marker:.15g}" for feature in marked)])
            fields = name_list([feature.field for feature in marked])
            log.info("%s is read as 'no reading' in %s.", markers, fields)
        if schema.time and not self._request.fields.time_format:
            log.info(
                "Time: %s, read as %s", name_list(schema.time), format_name(schema.time_format)
            )
        # A third name, since of two the one that tells would be enough.
        is_place = len(terms) == 2 and place_order([*terms, ""])
        if is_place and schema.encoding == "vectors" and not self._request.places:
            log.info("Distances are in degrees. --metric haversine measures them in km.")
        if schema.describe and not self._request.fields.describe:
            log.info("Clusters are described by %s.", name_list([schema.describe]))
        for notice in self.notices:
            log.info("%s", notice)

    def warn(self) -> None:
        for warning in self.warnings:
            log.warning("%s", warning)
        if self.schema.time_format and not self._request.fields.time_format:
            texts = time_text([self.sample.texts(name) for name in self.schema.time])
            if assumed := assumption(texts, self.schema.time_format):
                log.warning("%s", assumed)
        for name in self.sample.rejoined(self._request.fields.ignore):
            if len(self.sample) > 1 and not self.sample.find(name):
                log.warning("%s", f"--ignore: none of the first records has a field {name!r}.")
        if self._time_doubt and not self.schema.time:
            log.warning("%s", f"Events are judged without their times: {self._time_doubt}")
        if self._request.needs.monitors and (fault := self._order_fault()):
            field = shlex.quote(",".join(self.schema.time))
            log.warning("%s", f"{fault}. If this input ends, add --time {field} --sort.")

    def _order_fault(self) -> str | None:
        disorder = self.disorder
        is_fault = disorder in (Disorder.REVERSED, Disorder.SHUFFLED)
        return f"{name_list(self.schema.time)} {disorder}" if is_fault else None

    def _decode(self, schema: Schema) -> None:
        self._decoder = Decoder(schema)
        self.decoded: list[Decoded] = list(map(self._decoder.decode, self.sample.batches))
        self.schema = schema

    def _infer(self) -> Schema:
        request, sample, fields = self._request, self.sample, self._request.fields
        sample.check_readable()
        conditions = [one for text in fields.where for one in parse_conditions(text, "--where")]
        where = tuple(
            one._replace(field=self._late_label(one.field) or sample.resolve(one.field, "--where"))
            for one in conditions
        )
        key = sample.resolve_all(fields.key, "--key")
        if request.needs.monitors and has_series(sample):
            where = without_details(where)
            key = key or (request.inherited.key if request.inherited else (SERIES,))
        entity = sample.resolve(request.entity, "--entity") if request.entity else None
        describe = sample.resolve(fields.describe, "--describe") if fields.describe else None
        delete_when = self._delete_condition()
        time, time_format = time_fields(sample, fields)
        if request.needs.finds_time and not time:
            try:
                time, time_format = find_time(sample, fields)
            except AmbiguousTimeError as doubt:
                self._time_doubt = str(doubt)
        late = [name for name in sample.rejoined(fields.keep) if self._late_label(name)]
        known = [name for name in sample.rejoined(fields.keep) if name not in late]
        keep = (*sample.resolve_optional(known, "--keep"), *late)
        profile = sample.resolve_optional(fields.profile, "--profile")
        tested = [condition.field for condition in (*where, *filter(None, [delete_when]))]
        among = self._with_features(tested, where, delete_when)
        # A field that is compared with a bound still varies, and so is still worth measuring.
        fixed = [one.field for one in (*where, delete_when) if one and one.operator == "="]
        taken = {*time, *key, *fixed, *filter(None, [entity])}
        taken |= series_labels(sample)
        if describe and request.needs.encoding != "text":
            taken.add(describe)
        finder = FeatureFinder(request, sample, among, {*taken, *profile}, keep, self._markers)
        features, self.left_out = finder.find()
        check_width(sum(feature.length or 1 for feature in features))
        is_embedding = len(features) == 1 and (features[0].length or 0) > _LONGEST_PLAIN_ARRAY
        is_embedding |= request.needs.encoding == "text" and not features[0].is_text
        if is_embedding and not (describe or request.needs.monitors):
            unused = sample.values.keys() - {*taken, *fields.ignore, features[0].field}
            describe = main_text({name: sample.values[name] for name in sorted(unused)})
            self.left_out.pop(describe or "", None)
        width = None if sample.batches[0].header else usual_row_width(sample.values)
        guessed = _guessed(request, is_array=bool(width), are_samples=has_series(sample))
        # Filled in, half a point would lie on a line, which a density model takes for a cluster.
        is_flat = len(features) <= 2 and not any(feature.is_text for feature in features)
        fills = request.needs.takes_gaps or ("features" in guessed and not is_flat)
        schema = Schema(
            features=tuple(features),
            scale=request.inherited.scale if request.inherited else fields.scale,
            incomplete=fields.incomplete or ("fill" if fills else "reject"),
            encoding=request.needs.encoding,
            time=time,
            time_format=time_format,
            every=parse_span(fields.every, "--every").length if fields.every else None,
            key=key,
            keep=keep,
            describe=describe,
            profile=profile,
            where=where,
            missing=tuple(fields.missing),
            entity=entity,
            delete_when=delete_when,
            guessed=guessed,
            surplus=f"x{width}" if width else None,
        )
        if request.needs.monitors and schema.encoding == "codes" and "features" in guessed:
            taken |= with_their_objects([*keep, *fields.ignore])
            if not request.inherited:
                schema, self.left_out = with_other_numbers(
                    schema, self.left_out, sample, among, taken
                )
            elif request.inherited.unwatched is not None:
                schema = replace(
                    schema, unwatched=tuple(sorted({*request.inherited.unwatched, *taken}))
                )
        return self._with_types(schema)

    def _late_label(self, name: str) -> str | None:
        """The name, if only a series that is yet to come can have it."""
        if not may_come_later(self.sample, name):
            return None
        warning = f"None of the first series has a label {name!r}."
        if len(self.sample) > 1 and warning not in self.warnings:
            self.warnings.append(warning)
        return name

    def _delete_condition(self) -> Condition | None:
        """Only a few records may have its field, so the sample may lack it."""
        if not self._request.delete_when:
            return None
        condition = parse_condition(self._request.delete_when, "--delete-when")
        found = self.sample.find(condition.field)
        if found is None and self.sample.batches[0].header:
            found = self.sample.resolve(condition.field, "--delete-when")
        if found is None and len(self.sample) > 1:
            self.warnings.append(
                f"--delete-when: none of the first records has a field {condition.field!r}."
            )
        return condition._replace(field=found or condition.field)

    def _with_features(
        self, tested: list[str], where: Sequence[Condition], delete_when: Condition | None
    ) -> Flags:
        """The records that should have the features."""
        columns = self.sample.columns(Wanted({}, list(dict.fromkeys(tested))))
        among = selected(columns, where)
        if delete_when:
            among &= ~matches(columns.texts, [delete_when])
        if among.any():
            return among
        if where:
            name = where[0].field
            seen = columns.texts[name].drop_nulls().unique(maintain_order=True).to_list()
            self.warnings.append(
                f"--where matches none of the first {len(self.sample):,} records, "
                f"in which {name} is {name_list(seen, 10)}."
            )
        return selected(columns, ())

    def _with_types(self, schema: Schema) -> Schema:
        """Say which copied fields are written without quotes."""
        if recorded := self._request.recorded:
            return replace(schema, unquoted=recorded.unquoted, untyped=recorded.untyped)
        unquoted, untyped = [], []
        for name in schema.copied:
            values = [value for value in self.sample.values.get(name, []) if value is not None]
            texts = [value for value in values if isinstance(value, str)]
            if self.sample.batches[0].header or self.sample.batches[0].is_all_text:
                # A CSV file has only text, so the spelling decides: 17 is a number, 007 is not.
                if all(map(_is_scalar, texts)):
                    unquoted.append(name)
            elif values and not texts:
                unquoted.append(name)
            # Asking each record is slow, so a field whose numerals were all text is taken as text.
            elif len(texts) < len(values) or sum(map(_is_scalar, texts)) < _ENOUGH_NUMERALS:
                untyped.append(name)
        return replace(schema, unquoted=tuple(unquoted), untyped=tuple(untyped))

    def _with_values(self) -> tuple[Feature, ...]:
        """The features, with each category's commonest values and any marker for "no reading"."""
        events = [batch.events for batch in self.decoded]
        guesses_markers = not (self._request.places or len(missing_numbers(self.schema.missing)))
        guesses_markers &= not has_series(self.sample)
        features, numbers = list(self.schema.features), {}
        for at, (feature, span) in enumerate(zip(features, self._decoder.spans, strict=True)):
            if feature.kind == "category" and self.schema.encoding == "vectors":
                texts = (canonical(part.texts[feature.field].drop_nulls()) for part in events)
                counts = Counter(text for part in texts for text in part if text)
                commonest = sorted(text for text, _ in counts.most_common(FEW_VALUES))
                features[at] = replace(feature, values=tuple(commonest))
            elif feature.field and not (feature.is_text or feature.length) and guesses_markers:
                numbers[feature.name] = np.concatenate(
                    [part.readings[:, span.start] for part in events]
                )
        if not numbers or len(self.sample) < FEWEST_VALUES:
            return tuple(features)
        fewest = 3 if self._request.needs.monitors else 2
        markers = find_markers(numbers | self._other_numbers(), fewest)
        return tuple(
            one if one.is_text else replace(one, marker=markers.get(one.name)) for one in features
        )

    def _other_numbers(self) -> dict[str, Floats]:
        """The fields that are no features, but may show the writer's marker."""
        used = {feature.field for feature in self.schema.features}
        values = {name: own for name, own in self.sample.values.items() if name not in used}
        names = [name for name, own in values.items() if any(map(_is_negative, own))]
        if not names:
            return {}
        numbers = self.sample.columns(Wanted(dict.fromkeys(names), [])).numbers
        return dict(zip(names, numbers.T, strict=True))


def _guessed(request: Request, *, is_array: bool, are_samples: bool) -> tuple[str, ...]:
    fields, earlier = request.fields, request.inherited or request.recorded
    guessed = {*request.guessed, *(earlier.guessed if earlier else ["features"])}
    if is_array or fields.features or (fields.incomplete and not request.recorded):
        guessed.discard("features")
    guessed.update(name for name in ("time", "key") if not getattr(fields, name))
    if are_samples:  # A series that lacks a label has an empty one.
        guessed.add("key")
    return tuple(sorted(guessed))


def find_time(sample: Sample, fields: Fields) -> tuple[tuple[str, ...], str | None]:
    """The time that --time names, or else the likeliest. Raises AmbiguousTimeError."""
    if fields.time:
        return time_fields(sample, fields)
    if has_series(sample):
        return time_fields(sample, Fields(time=series_time(sample)))
    (candidates, rising), doubt = time_candidates(sample), ""
    pair = sorted((name for name in candidates if folded(name) in ("date", "time")), key=folded)
    if len(pair) == 2:
        candidates.insert(0, ",".join(pair))
    for name in candidates:
        try:
            return time_fields(sample, Fields(time=name))
        except UsageError as error:
            doubt = doubt or f"{error}, with --time {shlex.quote(name)}."
    if rising and not doubt:
        doubt = f"if {name_list(rising[:1])} is the time, give --time {shlex.quote(rising[0])}."
    if doubt:
        raise AmbiguousTimeError(doubt)
    return (), None


def time_fields(sample: Sample, fields: Fields) -> tuple[tuple[str, ...], str | None]:
    """The one or two fields that --time names, and their format."""
    if not fields.time:
        return (), None
    names = sample.resolve_all(fields.time.split(","), "--time")
    if len(names) > 2:
        raise UsageError("--time takes one field, or two: a date and a time of day")
    text = time_text([sample.texts(name) for name in names])
    return names, find_time_format(text, ",".join(names), fields.time_format)


def name_parts(names: Sequence[str]) -> list[str]:
    """Names in a form to compare. An option gives a name that holds commas in pieces."""
    return [folded(part) for part in ",".join(names).split(",")]


def _is_scalar(text: str) -> bool:
    return re.match(JSON_SCALAR, text) is not None


def _is_negative(value: object) -> bool:
    if isinstance(value, str):
        return value.startswith("-") and is_numeral(value)
    return isinstance(value, int | float) and value < 0


def _lateness(times: Floats) -> float:
    lateness = np.maximum.accumulate(times) - times
    return float(lateness[lateness <= MOST_DISORDER].max(initial=0))
