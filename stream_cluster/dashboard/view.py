"""What the page draws, as plain data. The live page and the report get the same."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain, islice
from typing import Any, NamedTuple, cast

from stream_cluster.alerts.incident import Incident
from stream_cluster.alerts.sentences import about_silence
from stream_cluster.dashboard.changes import ChangeHistory, Life
from stream_cluster.dashboard.history import MOST_POINTS, History, charted
from stream_cluster.dashboard.points import Picture, sample_of
from stream_cluster.dashboard.trace import Moment, Trace, events_held
from stream_cluster.engine import Reports
from stream_cluster.engine.logs import text_features
from stream_cluster.models.results import ClusterReport
from stream_cluster.pipeline import Line
from stream_cluster.schema import Key

View = dict[str, Any]

KEYS_LISTED = 200
_FIRST_KEYS_RANKED = 1000  # beside those that have had a flag
_OPEN_LISTED = 200
_CLUSTERS_LISTED = 200
_TEXTS_LISTED, _TEXTS_IN_A_REPORT = 200, 2000
_POINTS_IN_A_REPORT = 100_000  # of the stored ones, shared between the keys
_CHARTS_IN_A_REPORT = 2000  # beside those of incidents
_MAJOR_SHARE = 0.01  # a smaller cluster's centre may be far out, and does not frame the picture
_OF_AN_INCIDENT = ("id", "key", "start", "end", "began", "last", "score", "outcome", "ending")
_OF_NEWS = ("position", "time", "events", "score", "text", "features")
_OF_A_CLUSTER = ("id", "size", "description", "examples", "first_seen", "last_seen")
_FIGURES = ("events", "anomalies", "rejected", "late", "noise", "sse", "sse_units", "drift")


class Wanted(NamedTuple):
    """How much of a key to show. A live page asks for what it has in sight."""

    axes: Collection[int] | None = None  # of the scatter, or None for all
    charted: Collection[str] = ()  # the features whose readings are needed...
    charts: int = 1  # ...beside this many of the first
    search: str = ""
    texts: int = _TEXTS_LISTED
    points: int = MOST_POINTS


class Views:
    """Reads the models, so during a run it belongs to the engine's thread."""

    def __init__(self, history: History, *, records: bool) -> None:
        self._history, self._state, self._with_records = history, history.state, records
        assert history.incidents.log is not None
        self._incidents, self._log = history.incidents, history.incidents.log
        self._pictures: dict[Key, Picture] = {}

    def whole(self, most_views: int, also: Collection[Key] = ()) -> View:
        """For a page that can ask for no more: the overview, and the worst keys in full."""
        state, most_keys = self._state, max(most_views, KEYS_LISTED)
        overview = self.overview(Wanted(texts=_TEXTS_IN_A_REPORT), most_keys=most_keys)
        keys = [row["key"] for row in overview["keys"][:most_views]] or [None]
        # A blank model has nothing to draw.
        keys = [key for key in dict.fromkeys([*keys, *also]) if state.schema.features]
        reports, shares = state.reports(keys), len(keys) or 1
        blamed = defaultdict[Key, set[str]](set)
        for one in overview["incidents"]:
            for line in one["cause"], *one["news"]:
                blamed[one["key"]].update(feature["name"] for feature in line["features"])
        wanted = Wanted(
            charts=_CHARTS_IN_A_REPORT // shares,
            texts=max(_TEXTS_IN_A_REPORT // shares, _TEXTS_LISTED // 10),
            points=min(_POINTS_IN_A_REPORT // shares, MOST_POINTS),
        )
        views = [
            self.view(key, reports, wanted._replace(charted=blamed[key]))
            for key in keys
            if key in reports.by_key
        ]
        return {"overview": overview, "views": views}

    def overview(self, wanted: Wanted, search: str = "", most_keys: int = KEYS_LISTED) -> View:
        """The whole stream, with the worst of the keys whose names hold `search`."""
        history, state, log = self._history, self._state, self._log
        models, tally, model = state.models.by_key, state.tally, state.models.model
        ongoing = heapq.nlargest(_OPEN_LISTED, self._incidents.open, key=Incident.weight)
        resolved = sorted(log.resolved, key=Incident.weight, reverse=True)
        keys, matches = self._worst_keys([*ongoing, *resolved], most_keys, search.casefold())
        rows = list(map(self._row, keys))
        is_scored = history.has_scored or any(row["is_scored"] for row in rows)
        main = [feature.field for feature in text_features(state.schema)[:1]]  # Only it is counted.
        patterns = [one._asdict() for one in state.models.logs.patterns() if one.field in main]
        return {
            "source": history.source,
            "model": {"kind": model.kind, **model.settings(), "init": None},
            "terms": state.schema.terms,
            "is_keyed": state.models.keyed,
            "subject": history.subject,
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
            "texts": self._texts(None, patterns, wanted) if patterns else None,
            "unrecorded": history.start if tally.events else model.events,
        }

    def view(self, key: Key, reports: Reports, wanted: Wanted) -> View:
        """The page for one key."""
        history, models, report = self._history, self._state.models, reports.by_key[key]
        own, held = models.by_key[key], events_held(report)
        view = {
            "key": key,
            "model": {"kind": own.model.kind, **own.model.settings(), "init": None},
            "report": {name: getattr(report, name) for name in _FIGURES} | self._row(key),
            "held": held,
            "cluster_count": len(report.clusters),
            "anomalies": [self._shown(line) for line in self._log.flags_of(key)],
        }
        if history.subject == "texts":
            return view | {"texts": self._texts(key, map(_described, report.clusters), wanted)}
        trace = history.traces.get(key) or Trace(1, models.fitter.layout.width)
        changes, now = history.changes.get(key) or ChangeHistory(), Moment.of(key, reports)
        clusters = heapq.nlargest(_CLUSTERS_LISTED, report.clusters, key=lambda found: found.size)
        centres = {one.id: one.center for one in clusters if one.center}  # all of them, or none
        major = sum(one.size >= _MAJOR_SHARE * held for one in clusters if one.center)
        sample = sample_of(own, trace, int(held), wanted.points, bool(self._state.schema.entity))
        names = charted(models.fitter_of(key).layout)
        return view | {
            "clusters": [
                _described(one, "sse", "radius", "profile")
                | {"life": changes.lives.get(one.id, Life())}
                for one in clusters
            ],
            "profile": report.profile,
            "notes": report.notes(),
            "points": self._picture(key).view(own, sample, centres, major, wanted.axes),
            "readings": history.readings.view(key, names, wanted.charted, wanted.charts),
            "curve": [*(moment for moment in trace.curve if moment.events < now.events), now],
            "changes": list(changes.latest),
            "change_count": changes.count,
            "is_traced": changes.is_whole and all(one.id in changes.lives for one in clusters),
        }

    def _texts(self, key: Key, clusters: Iterable[View], wanted: Wanted) -> View:
        """Patterns or topics. Of those that match, the largest, newest and most risen in turn."""
        stream, table = self._history.counts.view(key)
        trends = (
            table.drop("period", "count", "since").with_row_index().rows_by_key("id", named=True)
        )
        rows = [one | trends.get(one["id"], [{}])[0] for one in clusters]
        for row in rows:  # One that is larger than its count is older than the counts.
            row["is_new"] = row.get("late", 0) == row.get("total", -1) >= row["size"]
        search = wanted.search.casefold()
        found = [
            row
            for row in rows
            if any(
                search in (text or "").casefold() for text in (row["description"], *row["examples"])
            )
        ]
        ranks = [
            sorted(found, key=lambda row: -(row.get(name) or 0))
            for name in ("size", "first", "rise")
        ]
        listed = {row["id"]: row for row in chain.from_iterable(zip(*ranks, strict=True))}
        shown = list(listed.values())[: wanted.texts]
        counted = [row for row in shown if "index" in row]
        cells = table.select("period", "count")[[row.pop("index") for row in counted]]
        for row, (periods, counts) in zip(counted, cells.iter_rows(), strict=True):
            row |= {"periods": periods, "counts": counts}
        return stream | {
            "rows": shown,
            "search": wanted.search,
            "matches": len(found),
            "total": len(rows),
            "new": sum(row["is_new"] for row in rows),
            "rising": sum(bool(row.get("rise")) for row in rows),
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


def _described(cluster: ClusterReport, *more: str) -> View:
    return {name: getattr(cluster, name) for name in (*_OF_A_CLUSTER, *more)}


def busiest_keys(reports: Reports, count: int = KEYS_LISTED) -> list[Key]:
    return heapq.nlargest(count, reports.measured, key=lambda key: reports.measured[key].events)
