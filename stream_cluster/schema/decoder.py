"""Turn each record into an event, a reject with a reason, or nothing if it is filtered."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
import polars as pl

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.formats.names import leaves
from stream_cluster.formats.numerals import DOUBTFUL_COMMA, Mark, is_numeral, read_numbers
from stream_cluster.formats.recordings import POSITION_FIELD, header_line
from stream_cluster.formats.records import Columns, Recording, Records, Wanted
from stream_cluster.schema.choices import Survey
from stream_cluster.schema.events import Decoded, Events, rejects_of
from stream_cluster.schema.times import joined, read_times

JSON_SCALAR = r"^(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?|true|false)$"


class Decoder:
    """It keeps no state, so a record's fate never depends on its batch."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self._required = [name for name in (survey.key, survey.entity) if name]
        self.copied_names = tuple(dict.fromkeys([*survey.time, *self._required, *survey.keep]))
        tested = [name for name, _ in (*survey.where, *filter(None, [survey.delete_when]))]
        self._texts = tuple(dict.fromkeys([*self.copied_names, *tested]))
        surplus = filter(None, [survey.surplus])
        self._wanted = Wanted(survey.shapes, [*self._texts, *surplus])
        self._spans = self._wanted.spans()
        self._owners = [name for name, length in survey.shapes.items() for _ in range(length or 1)]
        self._missing = missing_numbers(survey.missing)

    def decode(self, records: Records) -> Decoded:
        survey = self.survey
        columns = records.columns(self._wanted)
        unscaled, texts, reasons = columns.numbers, columns.texts, dict(columns.broken)
        chosen = selected(columns, survey.where)
        deletes = matches(texts, [survey.delete_when]) if survey.delete_when else None

        def refuse(bad: Flags, reason: str) -> None:
            for row in np.flatnonzero(bad & chosen).tolist():
                reasons.setdefault(row, reason)

        if survey.surplus:
            refuse(texts[survey.surplus].is_not_null().to_numpy(), "more values than other rows")
        with np.errstate(over="ignore", invalid="ignore"):
            X = survey.scaled(unscaled)
        usable = np.isfinite(X)
        if len(self._missing):
            usable &= ~np.isin(unscaled, self._missing)
        if not usable.all():
            if deletes is not None:
                X[~usable & deletes[:, None]] = unscaled[~usable & deletes[:, None]] = 0
                usable[deletes] = True
            rows = np.flatnonzero(~usable.all(axis=1) & chosen).tolist()
            rows = [row for row in rows if row not in reasons]
            for row, record in zip(rows, records.parsed(rows), strict=True):
                column = int(usable[row].argmin())
                reasons[row] = self._why_unusable(record or {}, column, unscaled[row, column])
        times = None
        if survey.time and survey.time_format:
            written = joined([texts[name] for name in survey.time])
            times = read_times(written, survey.time_format)
            self._refuse_times(written, np.isnan(times) & chosen, reasons)
        for name in self._required:
            if texts[name].has_nulls():
                refuse(texts[name].is_null().to_numpy(), f"{name} is missing")

        events = Events(
            records=records,
            rows=np.arange(len(records)),
            positions=records.positions,
            X=X,
            unscaled=unscaled,
            times=times,
            keys=texts[survey.key] if survey.key else None,
            entities=texts[survey.entity] if survey.entity else None,
            deletes=deletes,
            texts=pl.DataFrame({name: texts[name] for name in self._texts}),
        )
        chosen[list(reasons)] = False
        if not chosen.all():
            events = events.take(np.flatnonzero(chosen))
        return Decoded(
            events, rejects_of(records, reasons), len(records) - len(events) - len(reasons)
        )

    def copied(self, events: Events) -> pl.DataFrame:
        """The time, key, entity and kept fields, as plain text."""
        return pl.DataFrame([events.texts.get_column(name) for name in self.copied_names])

    def copied_json(self, events: Events) -> pl.DataFrame:
        """The same with each cell as JSON, so that one column may mix numbers and text."""
        return pl.DataFrame(
            {
                text.name: _as_json(text.alias("value"), text.name in self.survey.unquoted)
                for text in self.copied(events)
            }
        )

    def copied_plainly(self, events: Events) -> pl.DataFrame | None:
        """The same as text and whole numbers, which are quicker to write, if that spells all."""
        columns = []
        for text in self.copied(events):
            column = (
                text.cast(pl.Int64, strict=False) if text.name in self.survey.unquoted else text
            )
            if column is not text and not column.cast(pl.String).equals(text):
                return None
            columns.append(column)
        return pl.DataFrame(columns)

    def recording(self, events: Events) -> pl.Series:
        """A line of JSON for each event, from which a decoder gets that same event again."""
        fields = {POSITION_FIELD: events.positions} | events.texts.to_dict()
        for name, span in self._spans.items():
            values = events.unscaled[:, span]
            fields[name] = pl.Series(values if self.survey.shapes[name] else values[:, 0])
        return pl.DataFrame(fields).to_struct().struct.json_encode()

    def _refuse_times(self, written: pl.Series, bad: Flags, reasons: dict[int, str]) -> None:
        rows, name = np.flatnonzero(bad), ",".join(self.survey.time)
        for row, text in zip(rows.tolist(), written.gather(rows), strict=True):
            problem = "is missing" if text is None else f"is not a time: {_shown(text)}"
            reasons.setdefault(row, f"{name} {problem}")

    def _why_unusable(self, record: dict[str, Any], column: int, number: float) -> str:
        name = self._owners[column]
        length = self.survey.shapes[name]
        if np.isfinite(number):
            marked = number in self._missing
            return f"{name} is missing ({number:g})" if marked else f"{name} is too large to scale"
        value = record[name] if name in record else dict(leaves(record)).get(name)
        if value is None or value == "" or value in self.survey.missing:
            return f"{name} is missing"
        if length is not None:
            return f"{name} is not an array of {length} numbers: {_shown(value)}"
        if isinstance(value, str) and re.match(DOUBTFUL_COMMA, value):
            return f"{name} may have a decimal comma or a thousands separator: {_shown(value)}"
        return f"{name} is not a {'finite ' if np.isinf(number) else ''}number: {_shown(value)}"


def recording_header(survey: Survey, model_settings: dict[str, Any]) -> str:
    """The first line of a recording."""
    return header_line(Recording(survey.to_json(), model_settings))


def missing_numbers(missing: Iterable[str]) -> Floats:
    values = read_numbers(pl.Series(list(missing), dtype=pl.String), None, Mark.EITHER)[:, 0]
    return values[~np.isnan(values)]


def selected(columns: Columns, where: Sequence[tuple[str, str]]) -> Flags:
    """The records that can be read, and that --where lets through."""
    chosen = matches(columns.texts, where) if where else np.ones(len(columns.numbers), bool)
    chosen[list(columns.broken)] = False
    return chosen


def matches(texts: Mapping[str, pl.Series], conditions: Sequence[tuple[str, str]]) -> Flags:
    """Rows in which each field named has one of the values given for it."""
    by_field: dict[str, Flags] = {}
    for name, value in conditions:
        text = texts[name].fill_null("")
        if value.lower() in ("true", "false"):
            equal = text.str.to_lowercase() == value.lower()
        elif is_numeral(value):
            equal = _without_zero_decimals(text) == _without_zero_decimals(pl.Series([value]))[0]
        else:
            equal = text == value
        by_field[name] = by_field.get(name, False) | equal.to_numpy()
    return np.array(np.logical_and.reduce(list(by_field.values())))


def _without_zero_decimals(text: pl.Series) -> pl.Series:
    """1.0 is 1 and 2.50 is 2.5, with no trip through floats, which would confuse long ids."""
    return text.str.replace(r"\.0*$|(\.\d*[1-9])0+$", "${1}")


def _as_json(text: pl.Series, unquoted: bool) -> pl.Series:
    bare = text.str.contains(JSON_SCALAR).fill_null(True) if unquoted else None
    if bare is not None and bare.all():
        return text.fill_null("null")
    wrapped = text.to_frame("v").to_struct().struct.json_encode()
    quoted = wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
    if bare is None:
        return quoted
    nested = text.str.contains(r"^[\[{]").arg_true()
    valid = [row for row, cell in zip(nested, text.gather(nested), strict=True) if _is_json(cell)]
    return text.fill_null("null").zip_with(bare.scatter(valid, True) if valid else bare, quoted)


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return "\n" not in text


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
