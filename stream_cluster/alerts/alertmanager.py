"""Prometheus's Alertmanager, by version 2 of its API.

It is told which alerts are firing, again and again, as Prometheus tells it. So either side may
restart, and replicas give one page between them. Each piece of an incident's news is an alert of
its own, since Alertmanager notifies anew only of new labels.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from stream_cluster.alerts.muting import fields_of_key
from stream_cluster.alerts.outbox import (
    MOST_WAITING_FOR_A_PAGER,
    Message,
    Outbox,
    Situation,
    is_digest,
    is_fresh,
    time_of,
    without,
)
from stream_cluster.alerts.receivers import DeliveryError, inert
from stream_cluster.alerts.sentences import addressed
from stream_cluster.alerts.webhook import Endpoint
from stream_cluster.common.spans import parse_span
from stream_cluster.formats.samples import NAME, SERIES, labels_of
from stream_cluster.schema.times import iso_time

_RESEND_SECONDS = 10.0
_LIFE_SECONDS = 300.0  # of an alert that is not sent again
_CATCH_UP_SECONDS = 60.0  # for which a run that starts behind may keep its lines back
_DRAIN_SECONDS = 8.0  # for which a run that is ending may wait to end an alert
_CLOCK_SKEW_SECONDS = 5.0  # An end that lies in its future would not end an alert.
_DEFAULT_WAITS = {"group_wait": "30s", "group_interval": "5m"}


@dataclass
class _Tracked:
    """An incident, until Alertmanager has been told of its end."""

    line: Message  # its latest
    fired_at: float | None = None  # when Alertmanager first took its latest bad news
    is_taken: bool = False

    @property
    def is_resolved(self) -> bool:
        return bool(self.line["status"] == "resolved")


class Alertmanager(Outbox):
    """It is its own outbox: each message has all the alerts that are firing or have just ended."""

    def __init__(self, address: str) -> None:
        super().__init__()
        parts = urlsplit(address)
        scheme = "https" if parts.scheme.endswith("s") else "http"
        host = parts.netloc if parts.port else f"{parts.netloc}:9093"
        path = re.sub(r"(/api/v2/alerts)?/?$", "", parts.path)
        self._alerts = Endpoint(f"{scheme}://{host}{path}/api/v2/alerts")
        self._status = Endpoint(f"{scheme}://{host}{path}/api/v2/status")
        self._own_labels = {_label(name): value for name, value in parse_qsl(parts.query)}
        self._tracked: dict[str, _Tracked] = {}  # by incident
        self._taken: list[tuple[_Tracked, bool]] = []  # on their way, and if for the last time
        self._notifies_within = 0.0  # seconds
        self._resend_at = 0.0

    @property
    def outbox(self) -> Outbox:
        return self

    def join(self, unsent: Sequence[Message], situation: Situation, now: float) -> None:
        self._key_fields, self._is_catching_up = situation.key_fields, situation.is_catching_up
        self._held_until = now + _CATCH_UP_SECONDS
        # These fired in an earlier run. A replica may have ended them since, as this run will see.
        for line in situation.open_lines:
            self._tracked[line["incident"]] = _Tracked(line, -math.inf, is_taken=True)
        self.add([line for line in unsent if not is_digest(line)], now, caught_up=False)

    def unsent(self) -> list[Message]:
        return [one.line for one in self._tracked.values() if one.is_resolved or not one.is_taken]

    def add(self, lines: Sequence[Message], now: float, *, caught_up: bool) -> None:
        for line in lines:
            before = self._tracked.pop(line["incident"], None)
            latest = self._tracked[line["incident"]] = _Tracked(line)
            if latest.is_resolved and self._is_catching_up and not is_fresh(line, now):
                latest.fired_at = -math.inf  # It is long over, and a replica may have paged for it.
            elif latest.is_resolved and before:
                latest.fired_at = before.fired_at
        if self._is_catching_up and caught_up:
            self._is_catching_up, self._resend_at = False, now + _RESEND_SECONDS
        if lines and len(self._tracked) > MOST_WAITING_FOR_A_PAGER:
            ended = [id_ for id_, one in self._tracked.items() if one.is_resolved]
            for id_ in ended[:-MOST_WAITING_FOR_A_PAGER]:
                del self._tracked[id_]

    def due(self, now: float, *, is_draining: bool) -> float:
        if not self._tracked:
            return math.inf
        if self._is_catching_up and now < self._held_until and not is_draining:
            return self._held_until
        if not all(one.is_taken for one in self._tracked.values()):
            return now
        ends = [self._end_of(one, now) for one in self._tracked.values() if one.is_resolved]
        if is_draining and max(ends, default=now) > now + _DRAIN_SECONDS:
            return now
        return min([self._resend_at, *ends])

    def take(self, now: float, *, is_draining: bool) -> Message:
        ends = [(one, self._end_of(one, now)) for one in self._tracked.values()]
        # A run that is ending cannot wait long. What it leaves firing lapses by itself.
        waits_until = now + _DRAIN_SECONDS if is_draining else math.inf
        self._taken = [
            (one, one.is_resolved and one.fired_at is not None and not now < end <= waits_until)
            for one, end in ends
        ]
        # Successive incidents of a key may share labels. Then the one that ends last counts.
        ends.sort(key=lambda pair: pair[1])
        alerts = (alert for one, end in ends for alert in self._alerts_of(one.line, end, now))
        return {"alerts": list({str(alert["labels"]): alert for alert in alerts}.values())}

    def send(self, message: Message) -> None:
        self._notifies_within = self._longest_wait()
        self._alerts.call(message["alerts"])

    def delivered(self, now: float) -> None:
        self._resend_at = now + _RESEND_SECONDS
        for one, is_over in self._taken:
            one.is_taken, one.fired_at = True, now if one.fired_at is None else one.fired_at
            if is_over:
                self._tracked.pop(one.line["incident"], None)

    def erase(self, entities: Collection[str]) -> None:
        for one in self._tracked.values():
            one.line = without(one.line, entities)

    def _end_of(self, one: _Tracked, now: float) -> float:
        """An alert that ended before Alertmanager got round to its group would page nobody."""
        if one.is_resolved and one.fired_at is not None:
            return max(one.fired_at + self._notifies_within, now - _CLOCK_SKEW_SECONDS)
        return now + _LIFE_SECONDS

    def _longest_wait(self) -> float:
        """The seconds for which any of its routes may sit on a new alert."""
        config = ""
        with suppress(DeliveryError):
            config = self._status.call().decode(errors="replace")
        if "route:" not in config:  # Not every service that takes these alerts tells of its routes.
            return self._notifies_within
        waits = [
            wait
            for name, default in _DEFAULT_WAITS.items()
            for wait in re.findall(rf"{name}: (\w+)", config) or [default]
        ]
        return 1 + max(0 if wait == "0s" else parse_span(wait, "a wait").length for wait in waits)

    def _alerts_of(self, line: Message, end: float, now: float) -> Iterator[Message]:
        key = fields_of_key(self._key_fields, line["key"])
        if SERIES in key:
            own = dict(labels_of(key.pop(SERIES)))
            key |= own if "metric" in own else {"metric": own.pop(NAME, "")} | own
        for news in line.get("news") or [line]:
            labels = {"alertname": "StreamCluster"} | self._own_labels
            about = [("feature", news.get("feature")), ("change", news.get("change"))]
            for field, value in (*key.items(), *about):
                name = _label(field)
                while name in labels:
                    name += "_"
                labels[name] = value
            summary = news["text"] if news is line else addressed(line["key"], news["text"])
            yield {
                "labels": {name: value for name, value in labels.items() if value},
                "annotations": {
                    "summary": inert(summary),
                    "description": inert(line["text"]),
                    "incident": line["incident"],
                },
                "startsAt": iso_time(min(time_of(news) or now, end, now)),
                "endsAt": iso_time(end),
                "generatorURL": line.get("link", ""),
            }


def _label(name: str) -> str:
    """Prometheus takes only letters, digits and _, and keeps names that begin with __."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if name[0].isalpha() else f"key_{name.lstrip('_')}"
