"""Grouping the flags and silences of one batch into incidents."""

import hashlib
import heapq
import math
from collections.abc import Iterator
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.alerts import sentences
from stream_cluster.alerts.batch_view import BatchView
from stream_cluster.alerts.flags import BatchFlags, Flag, times_of
from stream_cluster.alerts.incident import RECENT_EVENTS, SILENCE, Absence, Incident, Trouble
from stream_cluster.alerts.log import Log
from stream_cluster.alerts.muting import Mutes
from stream_cluster.alerts.silence import Notice
from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.common.spans import Span
from stream_cluster.models.logs.kernel import LASTS, OVER, SETTLED
from stream_cluster.options.running import EVERY_ENTITY
from stream_cluster.pipeline import Line
from stream_cluster.pipeline.columns import own_readings
from stream_cluster.pipeline.lines import whole_records
from stream_cluster.schema import Key


class Rules(NamedTuple):
    quiet_for: Span
    flagged_for: Span
    mutes: Mutes
    has_lines: bool  # Someone reads them. If not, incidents are only logged.


class _Step(IntEnum):
    """What may happen to a key at an event, in the order in which it does."""

    DROPPED = 0
    GONE = 1
    SILENCE_BEGINS = 2
    SILENCE_IS_DUE = 3
    SILENCE_ENDS = 4
    TIME_IS_UP = 5  # A flag that comes just then is too late to keep an incident open.
    FLAG = 6
    NEWS_IS_DUE = 7
    COUNT_IS_UP = 8
    ERASURE = 9


class Grouping:
    """Takes the incidents through one batch, event by event, but skips those that change nothing.

    Each key has on the agenda the next thing that falls due for it unless a flag comes first.
    """

    def __init__(
        self,
        view: BatchView,
        flags: BatchFlags | None,
        rules: Rules,
        current: dict[Key, Incident],
        log: Log | None,
    ) -> None:
        self._view, self._flags, self._rules = view, flags, rules
        self._current, self._log = current, log
        self._batch, self._events, self._times = (
            view.batch,
            view.batch.events,
            times_of(view.batch.events),
        )
        self._agenda: list[tuple[int, _Step, str, Any]] = []
        self._planned: dict[Key, tuple[int, _Step]] = {}
        self._symptoms = flags.symptoms() if flags else []
        self._muted: set[tuple[int, int]] = set()
        self._records_wanted: list[tuple[Line, int]] = []

    def run(self, notices: list[Notice]) -> None:
        self._batch.incidents = []  # The pieces of a batch share their first list.
        self._list_causes(notices)
        quiet_for, now = (
            self._rules.quiet_for,
            self._view.clock[-1] if len(self._view.clock) else -math.inf,
        )
        ends_by = now - quiet_for.length if quiet_for.timed else -math.inf
        for key, one in self._current.items():
            may_be_due = not one.absence.is_told if one.absence else one.stream_clock <= ends_by
            if may_be_due or key in self._view.spans:
                self._plan(one, 0)
        while self._agenda:
            event, step, _, subject = heapq.heappop(self._agenda)
            self._take(event, step, subject)
        for key in self._view.spans.keys() & self._current.keys():
            incident, own = self._current[key], self._view.events_of(key)
            self._watch(incident, len(own))
            incident.spell = self._spell_at(incident, len(self._events))
            incident.flagged_at -= len(own)
            incident.told_at -= len(own)
        if self._records_wanted:
            lines, events = zip(*self._records_wanted, strict=True)
            records = whole_records(self._batch.schema, self._events, np.array(events))
            for line, record in zip(lines, records, strict=True):
                line["record"] = record

    def _list_causes(self, notices: list[Notice]) -> None:
        events, flags, causes = self._events, self._flags, self._agenda
        keys = {*self._current, *(flags.keys if flags else ()), *(one.key for one in notices)}
        self._view.locate(keys)
        for row, key in self._batch.dropped_keys:
            if key in keys or (self._log and key in self._log.counts):
                causes.append((int(events.rows.searchsorted(row)), _Step.DROPPED, key or "", key))
        steps = {"gone": _Step.GONE, "begins": _Step.SILENCE_BEGINS, "ends": _Step.SILENCE_ENDS}
        causes += [(one.event, steps[one.kind], one.key or "", one) for one in notices]
        if flags:
            causes += [(event, _Step.FLAG, "", rank) for rank, event in enumerate(flags.events)]
            if self._rules.mutes:
                times = (self._view.clock if self._times is None else self._times)[flags.rows]
                self._muted = self._rules.mutes.muted_symptoms(
                    flags, self._symptoms, times, self._view.offsets(times, flags.rows)
                )
        if events.deletes is not None and events.entities is not None and events.deletes.any():
            held = {flag.entity for flag in self._held_flags()}
            held.update(flags.entities if flags else ())
            deletes = np.flatnonzero(events.deletes)
            for event, entity in zip(deletes.tolist(), events.entities[deletes], strict=True):
                if entity in held or entity == EVERY_ENTITY:
                    causes.append((event, _Step.ERASURE, "", entity))
        heapq.heapify(causes)

    def _take(self, event: int, step: _Step, subject: Any) -> None:
        if step is _Step.FLAG:
            key = self._flag(event, subject)
        elif step is _Step.ERASURE:
            for flag in self._held_flags():
                if flag.entity is not None and subject in (flag.entity, EVERY_ENTITY):
                    flag.erase()
            return
        elif step is _Step.SILENCE_BEGINS:
            key = self._fall_silent(subject)
        else:
            key = subject.key if step in (_Step.GONE, _Step.SILENCE_ENDS) else subject
            incident = self._current.get(key)
            if step in (_Step.DROPPED, _Step.GONE):
                self._forget(incident, key, event, step)
            elif incident and step is _Step.SILENCE_ENDS:
                self._hear_again(incident, subject)
            elif not incident or self._planned.get(key) != (event, step):
                return
            elif step is _Step.SILENCE_IS_DUE:
                self._tell_silence(incident, event)
            elif step is _Step.NEWS_IS_DUE:
                self._tell(
                    incident, event, has_record=incident.end == self._view.before + event + 1
                )
            else:
                self._calm_down(incident, event)
        if incident := self._current.get(key):
            self._plan(incident, event)

    def _plan(self, incident: Incident, first: int) -> None:
        """Put on the agenda what falls due next for it, at event `first` or later."""
        own, due = self._view.events_of(incident.key), list[tuple[int, _Step]]()
        if incident.absence is None:
            due += self._end_of_quiet(incident, own)
        elif not incident.absence.is_told:
            is_due = self._may_tell_silence(incident, self._view.silence_clock[first:], first)
            due += [(first + int(late), _Step.SILENCE_IS_DUE) for late in is_due.nonzero()[0][:1]]
        wait = incident.wait_for_news()
        if wait is not None and (place := max(incident.told_at + wait, 0)) < len(own):
            due.append((int(own[place]), _Step.NEWS_IS_DUE))
        if not due:
            self._planned.pop(incident.key, None)
            return
        event, step = min(due)
        event = max(event, first)
        self._planned[incident.key] = event, step
        heapq.heappush(self._agenda, (event, step, incident.key or "", incident.key))

    def _end_of_quiet(self, incident: Incident, own: Ints) -> list[tuple[int, _Step]]:
        """When the quiet is complete and no flood or stop lasts, if that is in this batch."""
        ends = self._end_of_wait(incident, own)
        if not (ends and incident.has_pace):
            return ends
        event, step = ends[0]
        return [(one, step) for one in self._view.calm_from(incident.key, event, incident.spell)]

    def _spell_at(self, incident: Incident, event: int) -> int:
        if not incident.has_pace:
            return OVER
        return self._view.spell_at(incident.key, event, incident.spell)

    def _end_of_wait(self, incident: Incident, own: Ints) -> list[tuple[int, _Step]]:
        length, is_timed = self._rules.quiet_for
        if not is_timed:
            place = max(incident.flagged_at + int(length), 0)
            return [(own.item(place), _Step.COUNT_IS_UP)] if place < len(own) else []
        later = own[max(incident.flagged_at + 1, 0) :]
        by_own = self._view.own_clock[later].searchsorted(incident.own_clock + length)
        by_stream = int(self._view.clock.searchsorted(incident.stream_clock + length))
        ends = [by_stream, *later[by_own : by_own + 1].tolist()]
        return [(min(ends), _Step.TIME_IS_UP)] if min(ends) < len(self._view.clock) else []

    def _held_flags(self) -> Iterator[Flag]:
        logged = self._log.all_flags() if self._log else ()
        return chain(logged, *map(Incident.flags, self._current.values()))

    # Flags

    def _flag(self, event: int, rank: int) -> Key:
        assert self._flags is not None
        flags, all_symptoms = self._flags, self._symptoms[rank]
        key, when, score = flags.keys[rank], flags.times[rank], flags.scores[rank]
        whole, incident = flags.flag(rank), self._current.get(key)
        if self._log:
            self._log.add_flag(key, whole)
        symptoms = [one for one in all_symptoms if (rank, one.column) not in self._muted]
        # A muted flag opens nothing, but the trouble that was told of is not over while it comes.
        if not symptoms and not (
            incident and incident.lines and any(map(incident.trouble_of, all_symptoms))
        ):
            return key
        place, clock = self._view.place_of(key, event), self._view.own_clock.item(event)
        if incident and self._has_lapsed(incident, place, clock):
            incident = incident if self._spell_at(incident, event - 1) == LASTS else None
        is_worst_muted = symptoms and symptoms[0] is not all_symptoms[0]
        flag = flags.flag(rank, symptoms[0]) if is_worst_muted else whole
        if incident is None:
            origin = (score, symptoms[0].excess, symptoms[0].column)
            incident = self._begin(key, event, origin, when, flag)
        if not incident.events:
            incident.first_clock = clock
        incident.events, incident.end = incident.events + 1, self._view.before + event + 1
        if when is not None:
            incident.last = max(when, incident.last or when)
        incident.flagged_at, incident.own_clock = place, clock
        incident.stream_clock = self._view.clock.item(event)
        incident.clear_recent()
        if not symptoms:
            return key
        if incident.score is None or score > incident.score:
            incident.score, incident.worst = score, flag
        is_alone = len(all_symptoms) == 1
        troubles = [
            incident.note(one, whole if is_alone else flags.flag(rank, one)) for one in symptoms
        ]

        length, is_timed = self._rules.flagged_for
        if not incident.lines:
            if (clock - incident.first_clock if is_timed else incident.events) >= length:
                self._tell(incident, event)
        elif incident.is_much_worse(troubles[0], symptoms[0]):
            incident.told_excess, troubles[0].told_gap = symptoms[0].excess, symptoms[0].gap
            self._tell(incident, event, worse=flag if troubles[0].is_told else None)
        return key

    def _has_lapsed(self, incident: Incident, place: int, clock: float) -> bool:
        """Trouble has not lasted if it left off for more than half of `--flagged-for`."""
        length, is_timed = self._rules.flagged_for
        unflagged = place - incident.flagged_at - 1
        pause = clock - incident.own_clock if is_timed else unflagged
        return not (incident.lines or incident.absence) and unflagged > 0 and pause > length / 2

    def _calm_down(self, incident: Incident, event: int) -> None:
        self._watch(incident, self._view.place_of(incident.key, event + 1))
        states = [
            one.lasting_state(incident.recent_times) for one in incident.troubles if one.recent
        ]
        if self._spell_at(incident, event) == SETTLED:
            states.append([one for one in incident.troubles if one.is_of_pace][-1].lasting_pace())
        if lasting := list(dict.fromkeys(filter(None, states))):
            self._resolve(incident, event, "settled", sentences.about_settling(lasting))
        else:
            names = [one.feature for one in incident.troubles if one.is_told and one.feature]
            words = sentences.about_calm(names, incident.events)
            self._resolve(incident, event, "recovered", words)

    def _watch(self, incident: Incident, stop: int) -> None:
        """Note the key's latest readings since its last flag, up to this place among them."""
        watched = [trouble for trouble in incident.troubles if trouble.may_last]
        if not watched:
            return
        start = max(incident.flagged_at + 1, stop - RECENT_EVENTS, 0)
        rows = self._view.events_of(incident.key)[start:stop]
        layout, readings = own_readings(self._batch.schema, self._events, rows)
        for trouble in watched:
            if (column := layout.column_of.get(trouble.feature or "")) is not None:
                trouble.recent = (trouble.recent + readings[:, column].tolist())[-RECENT_EVENTS:]
        if self._times is not None:
            times = incident.recent_times + self._times[rows].tolist()
            incident.recent_times = times[-RECENT_EVENTS:]

    # Silences

    def _fall_silent(self, notice: Notice) -> Key:
        key, event, incident = notice.key, notice.event, self._current.get(notice.key)
        began = notice.began if self._batch.schema.time else None
        now = self._view.silence_clock.item(event)
        if incident is None or not incident.lines:
            flag = self._silence_flag(key, event, began, "")
            incident = self._begin(key, event, (notice.began, notice.usual), began, flag)
        incident.absence = Absence(began, now - notice.seconds, notice.limit, notice.usual)
        # Where no event came in time to show it, it is dated when it grew too long.
        if notice.time and self._may_tell_silence(incident, np.array([notice.time]), event)[0]:
            self._tell_silence(incident, event, notice.time)
        return key

    def _may_tell_silence(self, incident: Incident, times: Floats, first: int) -> Any:
        """It must have lasted for `--flagged-for`, and for its limit since any mute ended."""
        absence, (length, is_timed) = incident.absence, self._rules.flagged_for
        assert absence is not None
        may = np.ones(len(times), np.bool_)
        if is_timed or length > 1:
            may = times - absence.since >= (length if is_timed else length * absence.usual)
        if self._rules.mutes:
            fields, offsets = (
                self._batch.schema.key,
                self._view.offsets(times, slice(first, first + len(times))),
            )
            for moments in (times, times - absence.limit):
                may &= ~self._rules.mutes.muted_silence(fields, incident.key, moments, offsets)
        return may

    def _tell_silence(self, incident: Incident, event: int, when: float | None = None) -> None:
        assert incident.absence is not None
        incident.absence = incident.absence._replace(is_told=True)
        began, since, _, usual, _ = incident.absence
        seconds = self._view.silence_clock.item(event) - since
        words = sentences.about_silence(seconds, usual)
        if when is None and began is not None:
            when = began + seconds
        incident.add(Trouble(None, SILENCE, self._silence_flag(incident.key, event, began, words)))
        if not incident.events:
            incident.worst = incident.troubles[-1].first
        self._tell(incident, event, when=when, has_record=False)

    def _hear_again(self, incident: Incident, notice: Notice) -> None:
        event, absence, incident.absence = notice.event, incident.absence, None
        if not (absence and absence.is_told):
            if not incident.troubles:
                del self._current[incident.key]
            return
        seconds = (
            notice.seconds if notice.seconds > 0 else self._view.clock.item(event) - absence.since
        )
        incident.end_silence(sentences.about_silence(seconds, absence.usual))
        incident.end = self._view.before + event + 1
        if absence.began is not None:
            incident.last = max(absence.began + seconds, incident.last or absence.began)
        ends = self._end_of_quiet(incident, self._view.events_of(incident.key))
        if not incident.events or (ends and ends[0] < (event, _Step.FLAG)):
            self._resolve(incident, event, "recovered", sentences.about_return(seconds))

    def _silence_flag(self, key: Key, event: int, began: float | None, words: str) -> Flag:
        place = {"position": self._view.position(event), "events": self._view.before + event + 1}
        nothing: Line = {"score": None, "record": None, "features": []}
        return Flag.restored(place | {"time": began, "key": key, "text": words} | nothing)

    def _forget(self, incident: Incident | None, key: Key, event: int, step: _Step) -> None:
        if incident and (absence := incident.absence) and absence.is_told and step is _Step.GONE:
            seconds = self._view.clock.item(event) - absence.since
            incident.end_silence(sentences.about_silence(seconds, absence.usual))
        if incident:
            self._resolve(incident, event, "forgotten", sentences.about_end(step is _Step.GONE))
        if self._log and step is _Step.DROPPED:
            self._log.forget(key)

    # Lines

    def _begin(
        self, key: Key, event: int, origin: object, when: float | None, flag: Flag
    ) -> Incident:
        """A replay gives the same id again, but another run over other events does not."""
        name = repr((key, self._view.before + event, origin)).encode()
        id_, place = hashlib.blake2b(name, digest_size=6).hexdigest(), self._view.before + event + 1
        self._current[key] = incident = Incident(id_, key, place, place, when, when, flag)
        return incident

    def _resolve(self, incident: Incident, event: int, outcome: str, words: str) -> None:
        del self._current[incident.key]
        if incident.lines:
            incident.outcome, incident.ending, incident.absence = outcome, words, None
            # Another entity's record would outlive its erasure, in a line that waits to be sent.
            self._tell(incident, event, has_record=not self._batch.schema.entity)
            incident.clear_recent()
            if self._log:
                self._log.add_resolved(incident)

    def _tell(
        self,
        incident: Incident,
        event: int,
        *,
        worse: Flag | None = None,
        when: float | None = None,
        has_record: bool = True,
    ) -> None:
        status = "resolved" if incident.outcome else "worse" if incident.lines else "open"
        if self._log and status == "open":
            self._log.add_open(incident.key)
        incident.lines, incident.told_at = (
            incident.lines + 1,
            self._view.place_of(incident.key, event),
        )
        has_event, news = event < len(self._events), incident.take_news()
        if self._batch.schema.time:
            if when is None and self._times is not None and has_event:
                when = self._times.item(event)
            # Times may be a little out of order, but an incident's lines never are.
            times = (when, incident.told_time, incident.last)
            incident.told_time = max((one for one in times if one is not None), default=None)
        if not self._rules.has_lines:
            return
        line = incident.line(
            status,
            self._view.position(event),
            [worse, *news] if worse else news,
            self._batch.schema.time_format,
        )
        self._batch.incidents.append(line)
        keys = self._events.keys
        if has_record and has_event and (keys is None or keys[event] == incident.key):
            self._records_wanted.append((line, event))
