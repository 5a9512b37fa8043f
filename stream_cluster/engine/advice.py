"""Pointing out features that will give a poor result, once enough events have shown them."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_cluster.common.arrays import Flags, Floats
from stream_cluster.formats.names import leaves
from stream_cluster.formats.numerals import is_numeral
from stream_cluster.schema import Events, Survey, listed

log = logging.getLogger("stream_cluster.advice")

_FINITE_EVENTS, _LIVE_EVENTS = 10_000, 1000
_MOST_VALUES = 1_000_000
_FEWEST_EVENTS = 20
_MARKER_SHARE = 0.01
_DOMINANT_SHARE = 0.95
_FAINT_SHARE = 0.002  # of the variance that the widest feature has
_MOST_CODES = 8
_RECORDS_READ = 500
_FEWEST_EVENTS_FOR_CODES = 200
_SCALE_ADVICE = "--scale standard or --scale robust gives each the same weight."


class Adviser:
    """Looks at a new stream's first events, whether or not the survey could read them ahead."""

    def __init__(self, survey: Survey, *, finite: bool, scalable: bool, named: bool) -> None:
        self._survey, self._named = survey, named
        self._could_scale = scalable and not survey.spreads
        most = max(_MOST_VALUES // len(survey.feature_names), _FEWEST_EVENTS)
        self._wanted = min(_FINITE_EVENTS if finite else _LIVE_EVENTS, most)
        self._seen: list[Floats] = []
        # One number in each record may be several series, which a text field tells apart.
        self._may_be_mixed = len(survey.feature_names) == 1 and not (survey.key or survey.where)
        self._records: list[dict[str, Any]] = []

    def watch(self, events: Events) -> None:
        if self._wanted and len(events):
            if self._may_be_mixed and events.deletes is None:
                rows = events.rows[: _RECORDS_READ - len(self._records)].tolist()
                self._records += [dict(leaves(one or {})) for one in events.records.parsed(rows)]
            self._seen.append(events.readings[: self._wanted].copy())
            self._wanted -= len(self._seen[-1])
            if not self._wanted:
                self.conclude()

    def conclude(self) -> None:
        """Say what there is to say, once."""
        seen, self._seen, self._wanted = self._seen, [], 0
        if sum(map(len, seen)) >= _FEWEST_EVENTS:
            for message in self._advice(np.concatenate(seen)):
                log.warning("%s", message)

    def _advice(self, X: Floats) -> Iterator[str]:
        names, fields = np.array(self._survey.feature_names, object), set(self._survey.features)
        is_field = np.array([name in fields for name in names])
        if (marker := _likely_marker(X)) is not None:
            yield (
                f"{marker:.15g} recurs far below the other values, and is clustered as a reading. "
                f"If it stands for 'no reading', add --missing {marker:.15g}."
            )
        if field := _series_field(self._records, X[: len(self._records), 0], self._survey.time):
            yield (
                f"{listed([names[0]])} differs widely from one {listed([field])} to another. If "
                "those are separate series, name that field in --key, or pick one with --where."
            )
        codes = _look_like_codes(X)
        if not self._named and (codes & is_field).any() and not codes.all():
            yield (
                f"Only a few whole values occur in {listed([*names[codes & is_field]])}, as in a "
                "label or a code. Name any that is no measurement in --keep or --ignore."
            )
        if self._could_scale and len(names) > 1:
            shares = _variance_shares(X)
            faint = is_field & ~codes & (shares > 0) & (shares < _FAINT_SHARE * shares.max())
            if shares.max() >= _DOMINANT_SHARE:
                yield (
                    f"{listed([names[shares.argmax()]])} holds {shares.max():.1%} of the variance, "
                    f"so the other features hardly count. {_SCALE_ADVICE}"
                )
            elif faint.any():
                yield (
                    "Some features vary so little beside the others that they hardly count: "
                    f"{listed([*names[faint]], 8)}. {_SCALE_ADVICE}"
                )


def _series_field(
    records: list[dict[str, Any]], values: Floats, time_fields: tuple[str, ...]
) -> str | None:
    """A text field with few values, and no time, that explains most of the order of `values`."""
    if len(records) < _FEWEST_EVENTS_FOR_CODES:
        return None
    ranks = np.searchsorted(np.sort(values), values)
    offsets, explained = ranks - ranks.mean(), {}
    for name, first in records[0].items():
        if isinstance(first, str) and not is_numeral(first) and name not in time_fields:
            texts, groups = np.unique(
                [str(one.get(name))[:200] for one in records], return_inverse=True
            )
            if len(texts) <= len(records) / 10:
                explained[name] = (np.bincount(groups, offsets) ** 2 / np.bincount(groups)).sum()
    best = max(explained, key=explained.__getitem__, default=None)
    return best if best and explained[best] > offsets @ offsets / 2 else None


def _look_like_codes(X: Floats) -> Flags:
    ordered = np.sort(X, axis=0)
    steps = np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
    is_whole = (X.round() == X).all(axis=0)
    return np.asarray(
        is_whole & (steps > 0) & (steps < _MOST_CODES) & (len(X) >= _FEWEST_EVENTS_FOR_CODES)
    )


def _variance_shares(X: Floats) -> Floats:
    """Of the usual values, so that one wild reading does not decide."""
    X = X.clip(*np.quantile(X, [0.005, 0.995], axis=0))
    variances = (X / max(np.abs(X).max(), 1e-300)).var(axis=0)
    return np.asarray(variances / max(variances.sum(), 1e-300))


def _likely_marker(X: Floats) -> float | None:
    """A negative whole number that recurs far below all of a feature's readings, as -999 does."""
    lowest = X.min(axis=0)
    repeats = np.count_nonzero(lowest == X, axis=0)
    recurs = repeats >= max(_MARKER_SHARE * len(X), 5)
    for column in np.flatnonzero(recurs & (lowest < 0) & (lowest == np.round(lowest))):
        marker, *readings = np.unique(X[:, column]).tolist()
        if len(readings) >= 10 and readings[0] - marker > readings[-1] - readings[0]:
            return float(marker)
    return None
