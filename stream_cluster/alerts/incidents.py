"""The stage that groups flags and silences into incidents, and gives their lines."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Self
from weakref import ref

from stream_cluster.alerts.batch_view import BatchView, Latest
from stream_cluster.alerts.flags import BatchFlags
from stream_cluster.alerts.grouping import Grouping, Rules
from stream_cluster.alerts.incident import Incident
from stream_cluster.alerts.log import Log
from stream_cluster.alerts.muting import Mutes
from stream_cluster.alerts.silence import Notice, Silence
from stream_cluster.common.spans import parse_span
from stream_cluster.models.stored import refusing_damage
from stream_cluster.options.alerts import Alerts
from stream_cluster.pipeline import Batch, Line, Stage
from stream_cluster.schema import Schema
from stream_cluster.snapshot import State

_MOST_BATCHES_HELD, _MOST_VALUES_HELD = 32, 800_000  # by flags that are not yet put into words


class Incidents(Stage):
    """A key has at most one incident at a time. That of the whole stream has the key None.

    `events` gives the count of the stream's events, with those of the batch in hand.
    """

    name = "incidents"

    def __init__(
        self,
        options: Alerts,
        schema: Schema,
        events: Callable[[], int],
        *,
        has_lines: bool = False,
        has_log: bool = True,
        tells_silence: bool = False,
        live: bool = False,
    ) -> None:
        self._has_log, self._count_events = has_log, events
        self._tells_silence, self._live, self.schema = tells_silence, live, schema
        self._held: deque[ref[BatchFlags] | None] = deque()
        self._last_batch: Batch | None = None
        self._rules = _rules(options, schema, has_lines=has_lines)
        self.restore(None)

    @classmethod
    def stored(cls, stages: dict[str, State], schema: Schema) -> Self:
        """As a snapshot holds them, to be read."""
        incidents = cls(Alerts(), schema, lambda: 0, has_lines=True)
        incidents.restore(stages.get(cls.name))
        return incidents

    def configure(self, options: Alerts, *, needs_lines: bool) -> None:
        """It may be called between any two batches."""
        self._rules = _rules(options, self.schema, has_lines=self._rules.has_lines or needs_lines)

    @refusing_damage()
    def restore(self, saved: State | None) -> None:
        saved = saved or {}
        self.current = {one.key: one for one in map(Incident.restored, saved.get("open", ()))}
        self.log = Log(saved.get("log"), has_lines=self._rules.has_lines) if self._has_log else None
        self._latest = Latest(**{name: saved[name] for name in Latest._fields if name in saved})
        self._silence = Silence(saved.get("silence"), live=self._live and self._tells_silence)

    def snapshot(self) -> State:
        return {
            "open": [one.snapshot() for one in sorted(self.current.values(), key=Incident.weight)],
            "log": self.log and self.log.snapshot(),
            **self._latest._asdict(),
            "silence": self._silence.snapshot(),
        }

    @property
    def open(self) -> list[Incident]:
        """Another thread may ask."""
        return [incident for incident in list(self.current.values()) if incident.lines]

    def open_lines(self) -> list[Line]:
        """A line on each open incident, for a receiver that has just joined."""
        return [
            one.line("open", one.worst.line["position"], [], self.schema.time_format)
            for one in self.open
        ]

    def process(self, batch: Batch) -> Iterable[Batch]:
        if not (self._rules.has_lines or self.log):
            return (batch,)
        events, self.schema = batch.events, batch.schema
        before = self._count_events() - len(events)
        flags = BatchFlags(batch, before) if batch.verdicts.explanations else None
        notices: list[Notice] = []
        if self._tells_silence or batch.schema.key:
            watched = chain(self.current, flags.keys if flags else ())
            notices = self._silence.notices(batch, watched)
            notices = [one for one in notices if self._tells_silence or one.kind == "gone"]
        view = BatchView(batch, before, self._latest, self._silence.idle_time)
        if flags or notices or self.current or batch.dropped_keys or events.deletes is not None:
            Grouping(view, flags, self._rules, self.current, self.log).run(notices)
        if len(events):
            self._latest, self._last_batch = view.latest, batch
            self._hold(flags, len(events.records) * events.readings.shape[1])
        return (batch,)

    def flush(self) -> Iterable[Batch]:
        """News that was waiting for its turn."""
        if not (self._last_batch and self._rules.has_lines):
            return ()
        waiting = [one for one in self.open if one.wait_for_news() is not None]
        waiting.sort(key=lambda one: one.start)
        lines = [
            one.line("worse", self._latest.position, one.take_news(), self.schema.time_format)
            for one in waiting
        ]
        nothing = self._last_batch.events.take(slice(0))
        return [Batch(self.schema, nothing, incidents=lines)] if lines else ()

    def _hold(self, flags: BatchFlags | None, values: int) -> None:
        """Most flags are displaced within a few batches, and so never cost their words."""
        self._held.append(ref(flags) if flags else None)
        while len(self._held) > min(_MOST_BATCHES_HELD, _MOST_VALUES_HELD / (values or 1)):
            if (find := self._held.popleft()) and (oldest := find()):
                oldest.let_go()


def _rules(options: Alerts, schema: Schema, *, has_lines: bool) -> Rules:
    mutes = Mutes(options.mute, schema.time)
    mutes.warn_if_total()
    quiet_for = parse_span(options.quiet_for, "--quiet-for")
    return Rules(quiet_for, parse_span(options.flagged_for, "--flagged-for"), mutes, has_lines)
