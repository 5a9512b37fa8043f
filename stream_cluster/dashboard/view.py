"""What the page draws, as plain data. The live page and the report get the same."""

import heapq
from collections.abc import Collection
from itertools import chain, islice
from typing import Any, cast

import numpy as np

from stream_cluster.alerts.incident import Incident
from stream_cluster.alerts.sentences import about_silence
from stream_cluster.dashboard.changes import ChangeHistory, Life
from stream_cluster.dashboard.history import MOST_POINTS, History
from stream_cluster.dashboard.points import Picture, plotted_columns, sample_of
from stream_cluster.dashboard.trace import Moment, Trace, events_held
from stream_cluster.engine import Reports
from stream_cluster.pipeline import Line
from stream_cluster.schema import Key

View = dict[str, Any]

KEYS_LISTED = 200
_FIRST_KEYS_RANKED = 1000  # beside those that have had a flag
_OPEN_LISTED = 200
_CLUSTERS_LISTED = 200
_COORDINATES_LISTED = 4
_MAJOR_SHARE = 0.01  # a smaller cluster's centre may be far out, and does not frame the picture
_OF_AN_INCIDENT = ("id", "key", "start", "end", "began", "last", "score", "outcome", "ending")
_OF_NEWS = ("time", "events", "score", "text")
_CLUSTER_FIGURES = (
    "id",
    "size",
    "sse",
    "radius",
    "description",
    "first_seen",
    "last_seen",
)
_FIGURES = ("events", "anomalies", "rejected", "late", "noise", "sse", "sse_units", "drift")


class Views:
    """Reads the models, so during a run it belongs to the engine's thread."""

    def __init__(self, history: History, *, records: bool) -> None:
        self._history, self._state, self._with_records = history, history.state, records
        assert history.incidents.log is not None
        self._incidents, self._log = history.incidents, history.incidents.log
        self._pictures: dict[Key, Picture] = {}

    def overview(self, most_keys: int = KEYS_LISTED, search: str = "") -> View:
        """The whole stream, with the worst of the keys whose names hold `search`."""
        history, state, log = self._history, self._state, self._log
        models, tally, model = state.models.by_key, state.tally, state.models.model
        ongoing = heapq.nlargest(_OPEN_LISTED, self._incidents.open, key=Incident.weight)
        resolved = sorted(log.resolved, key=Incident.weight, reverse=True)
        keys, matches = self._worst_keys([*ongoing, *resolved], most_keys, search.casefold())
        rows = list(map(self._row, keys))
        is_scored = history.has_scored or any(row["is_scored"] for row in rows)
        return {
            "source": history.source,
            "model": {"kind": model.kind, **model.settings(), "init": None},
            "terms": state.schema.terms,
            "is_keyed": state.models.keyed,
            "has_clusters": state.models.has_clusters,
            "has_records": self._with_records,
            "time": tally.time,
            "report": vars(tally) | {"is_scored": is_scored or tally.anomalies > 0},
            "warm_up": model.warm_up,
            "key_count": len(models),
            "matches": matches,
            "search": search,
            "keys": rows if state.models.keyed else [],
            "anomalies": [self._shown(line) for line in log.flags_of(None)],
            "incidents": [self._incident(one) for one in (*ongoing, *resolved)],
            "incident_count": log.count,
            "open_count": len(self._incidents.open),
            "unrecorded": history.start if tally.events else model.events,
        }

    def view(
        self,
        key: Key,
        reports: Reports,
        features: Collection[int] | None = None,
        most_points: int = MOST_POINTS,
    ) -> View:
        """The page for one key. Points have the `features` at these indices, or all of them."""
        history, fitter, report = self._history, self._state.models.fitter, reports.by_key[key]
        own, layout = self._state.models.by_key[key], fitter.layout
        trace, held = history.traces.get(key) or Trace(1, layout.width), events_held(report)
        changes = history.changes.get(key) or ChangeHistory()
        clusters = heapq.nlargest(_CLUSTERS_LISTED, report.clusters, key=lambda found: found.size)
        placed = [cluster for cluster in clusters if cluster.center]  # all of them, or none
        centres = np.array([one.center for one in placed], float).reshape(-1, layout.width)
        major = sum(cluster.size >= _MAJOR_SHARE * held for cluster in placed)
        sample = sample_of(own, trace, int(held), most_points, entities=bool(fitter.schema.entity))
        numbers = [i for i in plotted_columns(layout) if layout.columns[i].kind == "number"]
        numbers = numbers if len(placed) == len(clusters) else []
        listed, now = numbers[:_COORDINATES_LISTED], Moment.of(key, reports)
        return {
            "key": key,
            "model": {"kind": own.model.kind, **own.model.settings(), "init": None},
            "report": {name: getattr(report, name) for name in _FIGURES} | self._row(key),
            "held": held,
            "cluster_count": len(report.clusters),
            "coordinates": [layout.names[index] for index in listed],
            "coordinate_count": len(numbers),
            "clusters": [
                {name: getattr(cluster, name) for name in _CLUSTER_FIGURES}
                | {"center": [cluster.center[index] for index in listed] if cluster.center else []}
                | {"examples": cluster.examples if self._with_records else ()}
                | {"life": changes.lives.get(cluster.id, Life())}
                for cluster in clusters
            ],
            "points": self._picture(key).view(own, sample, centres, major, features),
            "readings": history.readings.view(key),
            "curve": [*(moment for moment in trace.curve if moment.events < now.events), now],
            "changes": list(changes.latest),
            "change_count": changes.count,
            "is_traced": changes.is_whole and all(one.id in changes.lives for one in clusters),
            "anomalies": [self._shown(line) for line in self._log.flags_of(key)],
        }

    def _worst_keys(
        self, incidents: list[Incident], most: int, search: str
    ) -> tuple[list[Key], int]:
        """The keys to list, and how many match. It looks at few models, however many there are."""
        models = self._state.models.by_key
        grown, found = models.grown, cast(Collection[Key], models)
        if search:
            found = dict.fromkeys(key for key in models if search in (key or "").casefold())
        first = islice((key for key in grown if key in found), _FIRST_KEYS_RANKED)
        flagged = (key for key in self._log.by_key if key in grown and key in found)
        ranked = sorted(
            {*first, *flagged}, key=lambda key: (-grown[key].anomalies, -grown[key].events, key)
        )
        troubled = (one.key for one in incidents if one.key in found)
        young = islice((key for key in models.young if key in found), most)
        return list(dict.fromkeys(chain(troubled, ranked, young)))[:most], len(found)

    def _row(self, key: Key) -> View:
        models, incident = self._state.models.by_key, self._incidents.current.get(key)
        is_open = incident is not None and incident.lines > 0
        row = {"key": key, "incidents": self._log.counts[key], "is_open": is_open}
        if key in models.young:  # It has no model yet, and needs none.
            events = models.young_events(key)
            return row | {"events": events, "anomalies": 0, "is_scored": False, "time": None}
        own = models[key]
        is_scored = own.anomalies > 0 or own.model.events > own.model.warm_up
        counts = {"events": own.events, "anomalies": own.anomalies}
        return row | counts | {"is_scored": is_scored, "time": own.time}

    def _incident(self, incident: Incident) -> View:
        news = [{name: one.first.line[name] for name in _OF_NEWS} for one in incident.troubles]
        absence, now, silent_since = incident.absence, self._state.tally.time, None
        if absence and absence.is_told:
            silent_since = absence.began
            if incident.key is not None and now is not None:  # It has grown since it was told of.
                silences = [item for item in news if item["score"] is None]
                silences[-1]["text"] = about_silence(now - absence.since, absence.usual)
        return {name: getattr(incident, name) for name in _OF_AN_INCIDENT} | {
            "is_open": self._incidents.current.get(incident.key) is incident,
            "silent_since": silent_since,
            "flagged": incident.events,
            "cause": self._shown(incident.worst.line),
            "news": news,
        }

    def _shown(self, line: Line) -> Line:
        hidden = ("entity",) if self._with_records else ("entity", "record")
        return line | dict.fromkeys(hidden)

    def _picture(self, key: Key) -> Picture:
        fitter, traces = self._state.models.fitter, self._history.traces
        if key not in self._pictures or self._pictures[key].fitter is not fitter:
            self._pictures = {
                other: one for other, one in self._pictures.items() if other in traces
            }
            self._pictures[key] = Picture(fitter)
        return self._pictures[key]


def busiest_keys(reports: Reports, count: int = KEYS_LISTED) -> list[Key]:
    return heapq.nlargest(count, reports.measured, key=lambda key: reports.measured[key].events)
