"""The stage that turns flags and silences into `open`, `worse` and `resolved` lines."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

from stream_cluster.alerts import sentences
from stream_cluster.alerts.grouping import (
    Cause,
    Clocks,
    Flag,
    Forgetting,
    Grouper,
    Incident,
    Update,
)
from stream_cluster.alerts.muting import fields_of_key, muted
from stream_cluster.alerts.silence import Silence
from stream_cluster.common.arrays import Floats
from stream_cluster.common.spans import parse_span
from stream_cluster.models.stored import refusing_damage
from stream_cluster.options.alerts import Alerts
from stream_cluster.options.conditions import parse_condition
from stream_cluster.pipeline import Batch, Line, Stage
from stream_cluster.pipeline.lines import blamed_features, iso_time, whole_records
from stream_cluster.schema import Key
from stream_cluster.snapshot import State

_NO_EVENTS = np.empty(0, np.int64)


class Incidents(Stage):
    """A key has at most one open incident. That of the whole stream has the key None."""

    name = "incidents"

    def __init__(self, options: Alerts, *, with_silence: bool, live: bool) -> None:
        self._quiet = parse_span(options.quiet_for, "--quiet-for")
        self._mutes = [parse_condition(text, "--mute") for text in options.mute]
        self._with_silence, self._live = with_silence, live

    @refusing_damage()
    def restore(self, saved: State | None) -> None:
        stored = saved["open"] if saved else ()
        self._open: dict[Key, Incident] = {key: Incident(**fields) for key, fields in stored}
        self._events: int = saved["events"] if saved else 0
        self._position: int | str | None = saved["position"] if saved else None  # the latest
        self._clock: float = saved["clock"] if saved else -math.inf
        self._silence = Silence(saved and saved["silence"], live=self._live)

    def snapshot(self) -> State:
        return {
            "open": [[key, asdict(incident)] for key, incident in self._open.items()],
            "events": self._events,
            "position": self._position,
            "clock": self._clock,
            "silence": self._silence.snapshot(),
        }

    def process(self, batch: Batch) -> Iterable[Batch]:
        causes = self._causes(batch)
        updates = self._group(batch, causes, *self._tick(batch))
        # Keys are sorted so that the order cannot depend on where a batch began.
        updates.sort(key=lambda update: (update.event, update.key or ""))
        if count := len(batch.events):
            self._events, self._position = self._events + count, batch.events.positions[-1]
        batch.incidents, batch.open_incidents = self._lines(batch, updates), len(self._open)
        return (batch,)

    def _causes(self, batch: Batch) -> dict[Key, list[Cause]]:
        """The silences and flags that are not muted, by key."""
        causes: dict[Key, list[Cause]] = defaultdict(list)
        notices = self._silence.notices(batch) if self._with_silence else []
        if notices and self._mutes:
            is_muted = muted([fields_of_key(batch.schema, one.key) for one in notices], self._mutes)
            notices = [
                one
                for one, is_out in zip(notices, is_muted, strict=True)
                if one.is_over or not is_out
            ]
        events, verdicts = batch.events, batch.verdicts
        for row, key in batch.dropped_keys:
            causes[key].append(Forgetting(int(events.rows.searchsorted(row))))
        for notice in notices:
            causes[notice.key].append(notice)
        if not verdicts.explanations:
            return causes
        flagged = np.flatnonzero(verdicts.anomalies)
        scores = verdicts.scores[flagged]
        excesses = scores / np.maximum(verdicts.thresholds[flagged], 1e-300 * scores)
        gaps = np.array([why.gaps for why in verdicts.explanations])
        columns = np.abs(np.nan_to_num(gaps)).argmax(axis=1)
        flags = map(Flag, flagged.tolist(), scores.tolist(), excesses.tolist(), columns.tolist())
        keys = [None] * len(flagged) if events.keys is None else events.keys[flagged].to_list()
        is_muted = np.zeros(len(flagged), np.bool_)
        if self._mutes:
            is_muted = muted(whole_records(batch.schema, events, flagged), self._mutes)
        for key, flag, is_out in zip(keys, flags, is_muted.tolist(), strict=True):
            if not is_out:
                causes[key].append(flag)
        return causes

    def _tick(self, batch: Batch) -> tuple[Floats, Floats]:
        """Each event's own time and the stream's. Without a time field, both are the wall's."""
        events = batch.events
        if not batch.schema.time:
            wall = np.full(len(events) or int(self._quiet.timed), time.time())  # even if idle
            return wall, wall
        if not len(events):
            return np.empty(0), np.empty(0)
        assert events.stream_clock is not None
        stream = np.maximum(np.maximum.accumulate(events.stream_clock), self._clock)
        self._clock = float(stream[-1])
        return (stream if events.key_clock is None else events.key_clock), stream

    def _group(
        self, batch: Batch, causes: dict[Key, list[Cause]], own: Floats, stream: Floats
    ) -> list[Update]:
        if not causes and not (self._open and len(stream)):
            return []
        # Most keys that are forgotten have nothing to tell.
        groups = batch.events.groups
        keys = {
            key
            for key, found in causes.items()
            if key in self._open or not isinstance(found[-1], Forgetting)
        }
        spans = {key: span for key, span in groups.spans() if key in keys or key in self._open}
        keys.update(spans)
        if self._quiet.timed and len(stream):
            keys.update(key for key, one in self._open.items() if one.stream_end <= stream[-1])
        updates = []
        for key in keys:
            events = groups.order[spans[key]] if key in spans else _NO_EVENTS
            clocks = Clocks(self._events, events, own, stream)
            grouper = Grouper(key, self._open.pop(key, None), self._quiet, clocks)
            for cause in sorted(causes.get(key, ()), key=lambda cause: cause.event):
                grouper.add(cause)
                if isinstance(cause, Forgetting):
                    break
            grouper.finish()
            updates += grouper.updates
            if grouper.incident:
                self._open[key] = grouper.incident
        return updates

    def _lines(self, batch: Batch, updates: list[Update]) -> list[Line]:
        if not updates:
            return []
        events, schema = batch.events, batch.schema
        shown = np.unique([one.event for one in updates if one.event < len(events)]).astype(
            np.int64
        )
        records = (
            dict(zip(shown.tolist(), whole_records(schema, events, shown), strict=True))
            if len(shown)
            else {}
        )
        flagged, times = np.flatnonzero(batch.verdicts.anomalies), events.trusted_times
        times = events.times if times is None else times
        lines = []
        for event, key, status, incident, cause, count, score in updates:
            has_event = event in records
            when = float(times[event]) if times is not None and has_event else None
            is_own = has_event and (events.keys is None or events.keys[event] == key)
            if isinstance(cause, Flag):
                why = batch.verdicts.explanations[int(flagged.searchsorted(event))]
                incident.features = blamed_features(schema, events, event, why)
                text = sentences.about_flag(incident.features, why.finding, timed=bool(schema.time))
            elif isinstance(cause, Forgetting):
                text = "it is forgotten, so its incident is closed"
            elif cause:
                text, when = sentences.about_silence(cause), cause.time or when
                is_own &= cause.is_over
            else:
                name = incident.features[0]["name"] if incident.features else "it"
                text = sentences.about_calm(name, count)
            lines.append(
                {
                    "incident": incident.id,
                    "status": status,
                    "position": events.positions[event] if has_event else self._position,
                    "time": None if when is None else iso_time(when),
                    "key": key,
                    "events": count,
                    "score": score,
                    "features": incident.features,
                    "record": records[event] if is_own else None,
                    "text": sentences.addressed(key, text),
                }
            )
        return lines
