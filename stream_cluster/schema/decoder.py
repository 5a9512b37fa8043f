"""Turn each record into an event, a reject with a reason, or nothing if it is filtered."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Flags, Floats, Matrix
from stream_cluster.formats.names import leaves
from stream_cluster.formats.numerals import DOUBTFUL_COMMA, Mark, read_numbers
from stream_cluster.formats.records import Columns, Records, Wanted
from stream_cluster.options.conditions import Condition
from stream_cluster.options.running import TOMBSTONE_FIELD
from stream_cluster.schema.conditions import matches
from stream_cluster.schema.events import Decoded, Events, OtherNumbers, rejects_of
from stream_cluster.schema.schema import Feature, Schema
from stream_cluster.schema.times import read_times, time_text

NO_READING = frozenset(("", "-", "?", ".", "na", "n/a", "#n/a", "nan", "null", "none", "nil"))


class Decoder:
    """It keeps no state, so a record's fate never depends on its batch.

    A text feature gets one column of readings, which only tells whether the text is there.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        features = schema.features
        conditions = [*schema.where, *filter(None, [schema.delete_when])]
        texts = [
            *schema.copied,
            *(condition.field for condition in conditions),
            *(feature.field for feature in features if not feature.is_number_field),
            schema.describe,
            *schema.profile,
        ]
        self._texts = tuple(dict.fromkeys(filter(None, texts)))
        numbers = {feature.field: feature.length for feature in features if feature.is_number_field}
        self._wanted = Wanted(numbers, [*self._texts, *filter(None, [schema.surplus])])
        edges = [0, *accumulate(feature.length or 1 for feature in features)]
        self.spans = list(starmap(slice, pairwise(edges)))
        self._missing = missing_numbers(schema.missing)
        self._widths = widths = np.diff(edges)
        # By column of the readings. NaN is no marker.
        self._own_markers = np.array([one.marker for one in features], float).repeat(widths)
        self._is_read = np.repeat([bool(one.field) and not one.is_text for one in features], widths)
        self._is_number = np.array([not feature.is_text for feature in features], np.bool_)
        self._are_ours = "features" in schema.guessed
        self._known = frozenset(
            [*numbers, *(one.field for one in features), *(schema.unwatched or ())]
        )
        self._most_gaps = 0
        if self._are_ours or (schema.every and schema.incomplete == "fill"):
            self._most_gaps = len(features)
        elif schema.incomplete == "fill":  # Beside codes, each value is judged alone.
            self._most_gaps = (
                len(features) - 1 if schema.encoding == "codes" else len(features) // 2
            )

    def decode(self, records: Records) -> Decoded:
        schema = self.schema
        columns = records.columns(self._wanted)
        texts, reasons = columns.texts, dict(columns.broken)
        chosen = selected(columns, schema.where)
        deletes = None
        if schema.delete_when:
            deletes = matches(texts, [schema.delete_when])
            if schema.delete_when.field == TOMBSTONE_FIELD:  # It has no fields to meet --where.
                chosen |= deletes

        def refuse(bad: Flags, reason: str) -> None:
            for row in np.flatnonzero(bad & chosen).tolist():
                reasons.setdefault(row, reason)

        if schema.surplus:
            refuse(texts[schema.surplus].is_not_null().to_numpy(), "more values than other rows")
        readings = self._readings(columns)
        if deletes is not None:
            readings[deletes] = np.nan_to_num(readings[deletes], posinf=0, neginf=0)
        judged = chosen if deletes is None else chosen & ~deletes
        others = None if schema.unwatched is None else self._other_numbers(records)
        reasons = self._refuse_gaps(records, readings, judged, others) | reasons
        times = None
        if schema.time and schema.time_format:
            written = time_text([texts[name] for name in schema.time])
            times = read_times(written, schema.time_format)
            is_bad = np.isnan(times) & chosen
            # A record that keeps NaN takes the time before it.
            if any(feature.kind == "words" for feature in schema.features):
                is_bad &= written.is_not_null().to_numpy()
            if "time" not in schema.guessed:
                reasons = self._refuse_times(written, is_bad) | reasons
        keys = [texts[name] for name in schema.key]
        if "key" in schema.guessed:
            keys = [part.fill_null("") for part in keys]
        named = () if "key" in schema.guessed else schema.key
        for name in (*named, *filter(None, [schema.entity])):
            if texts[name].has_nulls():
                refuse(texts[name].is_null().to_numpy(), f"{name} is missing")

        events = Events(
            records=records,
            rows=np.arange(len(records)),
            positions=records.positions,
            readings=readings,
            others=others,
            texts=pl.DataFrame({name: texts[name] for name in self._texts}),
            keys=_joined_key(keys) if keys else None,
            entities=texts[schema.entity] if schema.entity else None,
            deletes=deletes,
            times=times,
        )
        chosen[list(reasons)] = False
        if not chosen.all():
            events = events.take(np.flatnonzero(chosen))
        filtered = len(records) - len(events) - len(reasons)
        return Decoded(events, rejects_of(records, reasons), filtered)

    def _readings(self, columns: Columns) -> Matrix:
        features, fields = self.schema.features, self._wanted.spans()
        if len(fields) == len(features):
            return columns.numbers
        readings = np.ones((len(columns.numbers), self.spans[-1].stop))
        for feature, span in zip(features, self.spans, strict=True):
            if feature.is_number_field:
                readings[:, span] = columns.numbers[:, fields[feature.field]]
            elif feature.element is not None:
                readings[:, span] = _element(columns.texts[feature.field], feature.element)
            elif feature.is_text:
                text = columns.texts[feature.field]
                is_absent = text.is_in(["", *self.schema.missing]).fill_null(True)
                readings[is_absent.to_numpy(), span] = np.nan
        return readings

    def _other_numbers(self, records: Records) -> OtherNumbers | None:
        numbers = records.other_numbers(self._known)
        if numbers.is_empty():
            return None
        rows, names, values = numbers.filter(
            ~pl.col("value").is_in([*self._missing, *self._own_markers[self._own_markers < -1]]),
        )
        distinct = names.unique(maintain_order=True)
        fields = names.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64)
        cells = rows.to_numpy(), fields.to_numpy(), values.to_numpy()
        return OtherNumbers.of(distinct.to_list(), len(records), cells)

    def _refuse_gaps(
        self, records: Records, readings: Matrix, among: Flags, others: OtherNumbers | None
    ) -> dict[int, str]:
        """The rows with an unreadable value or too many gaps. In the others a gap becomes NaN."""
        features = self.schema.features
        is_finite, is_marker = np.isfinite(readings), self._markers(readings)
        if is_finite.all() and is_marker is None:
            return {}
        usable = is_finite if is_marker is None else is_finite & ~is_marker
        rows = np.flatnonzero(~usable.all(axis=1) & among)
        starts = [span.start for span in self.spans]
        gaps = np.logical_or.reduceat(~usable[rows], starts, axis=1)
        is_bare = gaps.sum(axis=1) > self._most_gaps
        # Text is there or not, but only the record can tell a gap from an unreadable number.
        doubtful = is_bare | (gaps & self._is_number).any(axis=1)
        fills = self.schema.incomplete == "fill"
        if self._are_ours and fills:  # Garbage is a gap too, unless it leaves nothing to judge.
            doubtful &= gaps.all(axis=1)
        if others:
            doubtful &= (others.starts == others.stops)[rows]
        reasons, asked = {}, rows[doubtful].tolist()
        for row, record, lacking, is_too_bare in zip(
            asked, records.parsed(asked), gaps[doubtful], is_bare[doubtful], strict=True
        ):
            faults = [
                self._fault(features[index], record or {}, readings[row, self.spans[index]])
                for index in np.flatnonzero(lacking).tolist()
            ]
            unreadable = [reason for reason, is_gap in faults if not is_gap]
            if unreadable or is_too_bare:
                reasons[row] = unreadable[0] if unreadable else faults[0][0]
        if not fills:  # What cannot be filled in leaves no point at all.
            gaps[:] = True
        readings[rows] = np.where(gaps.repeat(self._widths, axis=1), np.nan, readings[rows])
        return reasons

    def _markers(self, readings: Matrix) -> Flags | None:
        """Where a number stands for "no reading"; None if nowhere."""
        if not len(self._missing) and np.isnan(self._own_markers).all():
            return None
        found: Flags = readings == self._own_markers
        found |= np.isin(readings, self._missing) & self._is_read
        return found if found.any() else None

    def _fault(self, feature: Feature, record: dict[str, Any], numbers: Floats) -> tuple[str, bool]:
        """Why a feature has no value, and whether that is a mere gap."""
        name = feature.field
        if np.isfinite(numbers).all():
            return f"{name} is missing ({numbers.min():g})", True
        value = record[name] if name in record else dict(leaves(record)).get(name)
        is_gap = isinstance(value, str) and (
            value.strip().lower() in NO_READING or value in self.schema.missing
        )
        if value is None or is_gap or feature.is_text:
            return f"{name} is missing", True
        if feature.element is not None:
            is_short = isinstance(value, list) and value[feature.element :][:1] in ([], [None])
            return (
                f"{name}[{feature.element}] is {'missing' if is_short else 'not a number'}",
                is_short,
            )
        if feature.length is not None:
            problem = f"is not an array of {feature.length} numbers"
        elif isinstance(value, str) and re.match(DOUBTFUL_COMMA, value):
            problem = "may have a decimal comma or a thousands separator"
        else:
            problem = f"is not a {'finite ' if np.isinf(numbers[0]) else ''}number"
        return f"{name} {problem}: {_shown(value)}", False

    def _refuse_times(self, written: pl.Series, bad: Flags) -> dict[int, str]:
        rows, name = np.flatnonzero(bad), ",".join(self.schema.time)
        return {
            row: f"{name} is missing" if text is None else f"{name} is not a time: {_shown(text)}"
            for row, text in zip(rows.tolist(), written.gather(rows), strict=True)
        }


def missing_numbers(missing: Iterable[str]) -> Floats:
    values = read_numbers(pl.Series(list(missing), dtype=pl.String), None, Mark.EITHER)[:, 0]
    return values[~np.isnan(values)]


def selected(columns: Columns, where: Sequence[Condition]) -> Flags:
    """The records that can be read, and that --where lets through."""
    chosen = matches(columns.texts, where) if where else np.ones(len(columns.numbers), bool)
    chosen[list(columns.broken)] = False
    return chosen


def _element(arrays: pl.Series, index: int) -> Matrix:
    """One element of arrays written as text, whatever their lengths."""
    items = arrays.str.extract_all(r'[^\s,;"\[\]{}()]+')
    return read_numbers(items.list.get(index, null_on_oob=True))


def _joined_key(parts: list[pl.Series]) -> pl.Series:
    """The values with commas between. A comma inside one is escaped, so no two keys are alike."""
    if len(parts) == 1:
        return parts[0]
    escaped = [pl.lit(part).str.replace_all(r"[,\\]", r"\$0") for part in parts]
    return pl.select(pl.concat_str(escaped, separator=",")).to_series()


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
