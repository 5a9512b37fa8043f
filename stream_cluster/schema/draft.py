"""The choices that one sample of records leads to."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, replace

from stream_cluster.common.arrays import Flags
from stream_cluster.errors import UsageError
from stream_cluster.formats.names import folded, positional_names
from stream_cluster.formats.recordings import DAMAGED_HEADER
from stream_cluster.formats.records import Records, Wanted
from stream_cluster.options.fields import Fields, split_condition
from stream_cluster.schema.choices import Survey, name_parts
from stream_cluster.schema.decoder import (
    JSON_SCALAR,
    Decoder,
    matches,
    missing_numbers,
    selected,
)
from stream_cluster.schema.events import Decoded
from stream_cluster.schema.features import (
    Shapes,
    choose_features,
    shape_of,
    usual_row_width,
)
from stream_cluster.schema.sample import Sample, check_width, listed
from stream_cluster.schema.times import find_time_format, joined

log = logging.getLogger("stream_cluster")


def time_fields(sample: Sample, fields: Fields) -> tuple[tuple[str, ...], str | None]:
    """The one or two fields that --time names, and their format."""
    if not fields.time:
        return (), None
    names = sample.resolve_all([name.strip() for name in fields.time.split(",")], "--time")
    if len(names) > 2:
        raise UsageError("--time takes one field, or two: a date and a time of day")
    text = joined([sample.texts(name) for name in names])
    return names, find_time_format(text, ",".join(names), fields.time_format)


@dataclass(frozen=True)
class Request:
    fields: Fields
    entity: str | None
    delete_when: str | None
    inherit: Survey | None
    recorded: Survey | None = None

    def replaying(self, records: Records) -> "Request":
        """With a recording's choices wherever the user made none."""
        if records.recording is None:
            return self
        try:
            stored = Survey.from_json(records.recording.survey)
        except TypeError:
            raise UsageError(DAMAGED_HEADER) from None
        given = self.fields
        same_time = not given.time or folded(given.time) == folded(",".join(stored.time))
        fields = replace(
            given,
            time=given.time or ",".join(stored.time) or None,
            time_format=given.time_format or (stored.time_format if same_time else None),
            key=given.key or stored.key,
            keep=given.keep or stored.keep,
            ignore=[name for name in given.ignore if name in stored.features],
        )
        unchanged = _agrees(given, stored) and not fields.ignore
        return Request(
            fields,
            self.entity or stored.entity,
            self.delete_when or ("=".join(stored.delete_when) if stored.delete_when else None),
            self.inherit or (stored if unchanged else None),
            stored,
        )


class Draft:
    """The choices that a sample leads to, and how its records fare under them."""

    def __init__(self, request: Request, sample: Sample) -> None:
        self.request, self.sample = request, sample
        self.left_out: dict[str, str] = {}
        self.warnings: list[str] = []
        self.survey = self._choose()
        decoder = Decoder(self.survey)
        self.decoded = [decoder.decode(records) for records in sample.batches]
        _check_mostly_good(self.decoded)

    def _choose(self) -> Survey:
        request, sample, fields = self.request, self.sample, self.request.fields
        sample.check_readable()
        conditions = [split_condition(condition, "--where") for condition in fields.where]
        where = tuple((sample.resolve(name, "--where"), value) for name, value in conditions)
        key = sample.resolve(fields.key, "--key") if fields.key else None
        entity = sample.resolve(request.entity, "--entity") if request.entity else None
        delete_when = None
        if request.delete_when:
            name, value = split_condition(request.delete_when, "--delete-when")
            delete_when = (self._rare_field(name, "--delete-when"), value)
        time, time_format = time_fields(sample, fields)
        keep = sample.resolve_optional(fields.keep, "--keep")
        tested = [name for name, _ in (*where, *filter(None, [delete_when]))]
        among = self._with_features(tested, where, delete_when)
        shapes = self._features(among, {*time, *tested, *filter(None, [key, entity])}, keep)
        check_width(Wanted(shapes, []).width)
        width = usual_row_width(sample.values)
        return replace(
            request.inherit or Survey(features=()),
            features=tuple(shapes),
            lengths=tuple(shapes.values()),
            time=time,
            time_format=time_format,
            key=key,
            keep=keep,
            where=where,
            missing=tuple(fields.missing),
            entity=entity,
            delete_when=delete_when,
            unquoted=tuple(filter(self._is_unquoted, filter(None, [*time, key, entity, *keep]))),
            surplus=f"x{width}" if width and not sample.batches[0].header else None,
        )

    def _rare_field(self, name: str, option: str) -> str:
        """A field that only a few records have, so that the sample may lack it."""
        found = self.sample.find(name)
        if found is None and self.sample.batches[0].header:
            return self.sample.resolve(name, option)
        if found is None and len(self.sample) > 1:
            self.warnings.append(f"{option}: none of the first records has a field {name!r}.")
        return found or name

    def _with_features(
        self,
        tested: list[str],
        where: tuple[tuple[str, str], ...],
        delete_when: tuple[str, str] | None,
    ) -> Flags:
        """The records that should have the features."""
        columns = self.sample.columns(Wanted({}, tested))
        among = selected(columns, where)
        if delete_when:
            among &= ~matches(columns.texts, [delete_when])
        if among.any():
            return among
        readable = selected(columns, ())
        if where:
            name = where[0][0]
            seen = columns.texts[name].drop_nulls().unique(maintain_order=True).to_list()
            self.warnings.append(
                f"--where matches none of the first {len(self.sample):,} records, "
                f"in which {name} is {listed(seen, 10)}."
            )
        return readable

    def _features(self, among: Flags, taken: set[str], keep: tuple[str, ...]) -> Shapes:
        sample, fields, inherit = self.sample, self.request.fields, self.request.inherit
        if inherit and not _is_positional(inherit.features):
            if fields.features and inherit.has_features(fields.features):
                fields = replace(fields, features=inherit.features)  # in the model's order
            if not _agrees(fields, inherit):
                raise UsageError(
                    f"the model was trained on {listed(inherit.features)} with --scale "
                    f"{inherit.scale}, and --features and --scale cannot change that"
                )
        if inherit and not fields.features and all(map(sample.find, inherit.features)):
            names = sample.resolve_all(inherit.features, "the model's features")
            return dict(zip(names, inherit.shapes.values(), strict=True))
        ignored = set(sample.resolve_optional(fields.ignore, "--ignore"))
        if fields.features:
            names = sample.resolve_all(fields.features, "--features")
            inner = {
                name: [f for f in sample.values if f.startswith(f"{name}.")]
                for name in names
                if name not in sample.values
            }
            names = tuple(field for name in names for field in inner.get(name, [name]))
            shapes = {name: shape_of(sample.values[name]) for name in names if name not in ignored}
            if not shapes:
                raise UsageError("--ignore leaves none of --features")
        else:
            missing = missing_numbers(fields.missing)
            shapes, self.left_out = choose_features(sample, among, taken | ignored, keep, missing)
        if inherit:
            # Where one side has no names, the features can only be matched by their order.
            by_order = _is_positional(inherit.features) or _is_positional(tuple(shapes))
            if not by_order:
                sample.resolve_all(inherit.features, "the model's features")
            if Wanted(shapes, []).width != len(inherit.feature_names):
                raise UsageError(
                    f"the model was trained on {len(inherit.feature_names)} features, "
                    f"but the input has {listed(list(shapes))}"
                )
        return shapes

    def _is_unquoted(self, name: str) -> bool:
        if self.request.recorded:
            return name in self.request.recorded.unquoted
        values = [value for value in self.sample.values.get(name, []) if value is not None]
        texts = [value for value in values if isinstance(value, str)]
        if self.sample.batches[0].header:
            # A CSV file has only text, so there the spelling decides: 17 is a number, 007 is not.
            texts = [text for text in texts if not re.match(JSON_SCALAR, text)]
        return not texts

    def announce(self, chosen: Survey) -> None:
        scaling = f" (scaled: {chosen.scale})" if chosen.spreads else ""
        shapes = [name + (f"[{size}]" if size else "") for name, size in chosen.shapes.items()]
        log.info("Features%s: %s", scaling, listed(shapes))
        if self.left_out:
            log.info("Left out: %s", listed([f"{n} ({why})" for n, why in self.left_out.items()]))
        if chosen.time and not self.request.fields.time_format:
            log.info("Time: %s, read as %s", listed(chosen.time), chosen.time_format)
        for warning in self.warnings:
            log.warning("%s", warning)


def _agrees(fields: Fields, survey: Survey) -> bool:
    """Whether the options ask for nothing other than what this survey chose."""
    same_features = name_parts(fields.features) == name_parts(survey.features)
    return (not fields.features or same_features) and fields.scale in ("none", survey.scale)


def _is_positional(names: tuple[str, ...]) -> bool:
    return names == positional_names(len(names))


def _check_mostly_good(decoded: list[Decoded]) -> None:
    rejects = [reject for batch in decoded for reject in batch.rejects]
    good = sum(len(batch.events) for batch in decoded)
    if len(rejects) > good:
        kinds = [reject.cause for reject in rejects]
        example = rejects[kinds.index(Counter(kinds).most_common(1)[0][0])]
        raise UsageError(
            f"{len(rejects):,} of the first {len(rejects) + good:,} records cannot be used, "
            f"mostly as at position {example.position}: {example.reason}"
        )
