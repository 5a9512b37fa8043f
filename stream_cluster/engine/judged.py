"""A batch of judged events, and the lines that tell of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.engine.lane import Outcome
from stream_cluster.models.results import Verdicts
from stream_cluster.schema import Decoder, Events, Survey
from stream_cluster.sinks import Table

Line = dict[str, Any]

_FEATURES_EXPLAINED = 3
_VERDICT_NAMES = ("position", "cluster", "score", "anomaly", "deleted")
_OWN_NAMES = (*_VERDICT_NAMES, "threshold", "nearest_cluster", "features", "record")


class EventVerdict(NamedTuple):
    """What `Engine.stream` yields for each event."""

    position: int | str
    cluster: int
    score: float | None  # None in warm-up
    anomaly: bool
    time: float | None  # epoch seconds
    key: str | None
    fields: dict[str, Any]  # the time, key, entity and kept fields as the record had them


@dataclass(frozen=True)
class Judged:
    """Events and their verdicts, row by row. Lines are made only if someone asks for them."""

    events: Events
    outcome: Outcome
    survey: Survey
    decoder: Decoder

    @property
    def verdicts(self) -> Verdicts:
        return self.outcome.verdicts

    @cached_property
    def verdict_table(self) -> Table:
        return self._table(self.events, slice(None))

    def _table(self, events: Events, rows: Ints | slice) -> Table:
        columns = {
            "position": events.positions,
            "cluster": pl.Series(self.verdicts.labels[rows]),
            "score": pl.Series(self.verdicts.scores[rows], nan_to_null=True),
            "anomaly": pl.Series(self.verdicts.anomalies[rows]),
        }
        if events.deletes is not None:
            columns["deleted"] = pl.Series(events.deletes)
        names = partial(_apart, neighbours=set(self.decoder.copied_names))
        if (plain := self.decoder.copied_plainly(events)) is not None:
            return Table(pl.DataFrame(columns | plain.rename(names).to_dict()), pl.DataFrame())
        return Table(pl.DataFrame(columns), self.decoder.copied_json(events).rename(names))

    @cached_property
    def anomaly_lines(self) -> list[Line]:
        """Each flagged event's verdict, with the reason and the whole record."""
        return self.latest_anomaly_lines(len(self.events))

    def latest_anomaly_lines(self, count: int) -> list[Line]:
        flagged = np.flatnonzero(self.verdicts.anomalies)[-count:]
        if not len(flagged):
            return []
        columns, copied = self._table(self.events.take(flagged), flagged)
        records = self.events.records.parsed(self.events.rows[flagged].tolist())
        lines = columns.to_dicts()
        kept = _parsed(copied) if copied.width else repeat({})
        reasons = self.verdicts.explanations[-count:]
        for line, fields, index, why, record in zip(
            lines, kept, flagged.tolist(), reasons, records, strict=False
        ):
            line |= fields
            line["threshold"] = float(self.verdicts.thresholds[index])
            line["nearest_cluster"] = int(why.cluster)
            line["features"] = strangest_features(
                self._feature_names, self.survey, self.events.unscaled[index], why.expected
            )
            line["record"] = record
        return lines

    @cached_property
    def change_lines(self) -> list[Line]:
        return self.latest_change_lines(len(self.outcome.causes))

    def latest_change_lines(self, count: int) -> list[Line]:
        events, causes = self.events, list(self.outcome.causes[-count:])
        if not causes:
            return []
        lines: list[Line] = [{"position": at} for at in events.positions[causes]]
        for line, cause, change in zip(lines, causes, self.verdicts.changes[-count:], strict=True):
            if events.times is not None:
                line["time"] = iso_time(events.times[cause])
            if events.keys is not None:
                line["key"] = events.keys[cause]
            line |= change._asdict() | {"others": list(change.others)}
        return lines

    def one_by_one(self) -> Iterator[EventVerdict]:
        events, verdicts = self.events, self.verdicts
        copied = self.decoder.copied_json(events)
        return map(
            EventVerdict,
            events.positions.to_list(),
            verdicts.labels.tolist(),
            pl.Series(verdicts.scores, nan_to_null=True).to_list(),
            verdicts.anomalies.tolist(),
            repeat(None) if events.times is None else events.times.tolist(),
            repeat(None) if events.keys is None else events.keys.to_list(),
            _parsed(copied) if copied.width else ({} for _ in range(len(events))),
        )

    @cached_property
    def _feature_names(self) -> tuple[str, ...]:
        return self.survey.feature_names


def strangest_features(
    names: Sequence[str], survey: Survey, values: Floats, scaled_expected: Floats
) -> list[Line]:
    """Those that lie furthest from what was expected, as the model measures: when scaled."""
    gaps = np.abs(survey.scaled(values) - scaled_expected)
    squares = (gaps / (gaps.max() or 1)) ** 2
    shares = squares / (squares.sum() or 1)
    expected = survey.unscaled(scaled_expected)
    return [
        {
            "name": names[column],
            "value": float(values[column]),
            "expected": float(expected[column]),
            "share": round(float(shares[column]), 4),
        }
        for column in np.argsort(-shares, kind="stable")[:_FEATURES_EXPLAINED]
    ]


def iso_time(seconds: float) -> str | None:
    try:
        return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat()
    except OverflowError:
        return None


def _apart(name: str, neighbours: set[str]) -> str:
    """A copied field's name in a line. One called `score` must not hide the verdict's own."""
    renamed = name
    while renamed in _OWN_NAMES or (renamed != name and renamed in neighbours):
        renamed = f"input_{renamed}"
    return renamed


def _parsed(json_texts: pl.DataFrame) -> Iterator[dict[str, Any]]:
    names = json_texts.columns
    for row in json_texts.iter_rows():
        yield dict(zip(names, map(orjson.loads, row), strict=True))
