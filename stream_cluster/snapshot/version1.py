"""Bringing what release 0.2.0 wrote, in format version 1, up to date."""

import re
from typing import Any

import numpy as np

from stream_cluster.snapshot.version1_models import upgrade_model

Tree = dict[str, Any]

_DAY = 86_400.0
_CHANGES_KEPT = 200
_START_OF_1972 = 730 * _DAY


def upgrade(state: Tree) -> Tree:
    if not state.get("survey"):  # a saved model, or a merge of such
        return state | {"model": upgrade_model(state["model"])}
    start, bookmark = upgrade_recording(state["survey"] | {"eps": None}), state["bookmark"]
    keys, lanes = (state["keys"], state["lanes"]) if "template" in state else ([None], [state])
    times = dict(bookmark["latest_times"]) if bookmark else {}
    models = [
        _key_model(lane, start["usual_fit"], times.get(key))
        for key, lane in zip(keys, lanes, strict=True)
    ]
    template = upgrade_model(state["template"]) if "template" in state else models[0]["model"]
    return {
        "schema": start["schema"],
        "models": {
            "template": template | {"dimensions": None, "learnt": None},
            "usual_fit": start["usual_fit"],
            "fits": [],
            "is_trained": False,
            "keys": keys,
            "models": models,
        },
        "tally": state["tally"],
        "examples": None,
        "resume_point": bookmark and _resume_point(bookmark),
        "stages": _stages(state, start["usual_fit"][0]) if bookmark else {},
        "provisional": [False, 0],
    }


def upgrade_recording(survey: Tree) -> Tree:
    """From a survey, as a recording's first line or a snapshot had it, to a schema and a fit."""
    if "schema" in survey:
        return survey
    lengths = survey["lengths"] or [None] * len(survey["features"])
    same = ("scale", "time", "time_format", "keep", "missing", "entity", "unquoted", "surplus")
    schema = {name: survey[name] for name in same} | {
        "features": [
            {"field": name, "length": length}
            for name, length in zip(survey["features"], lengths, strict=True)
        ],
        "incomplete": "reject",
        "key": [survey["key"]] if survey["key"] else [],
        "where": [[name, "=", value] for name, value in survey["where"]],
        "delete_when": survey["delete_when"]
        and [survey["delete_when"][0], "=", survey["delete_when"][1]],
    }
    zeros = [0.0] * sum(length or 1 for length in lengths)
    offsets, spreads = survey["offsets"] or zeros, survey["spreads"] or [1.0] * len(zeros)
    fit = [
        [offsets, zeros, offsets, spreads],
        {"eps": survey["eps"]} if survey["eps"] else {},
        True,
    ]
    return {"schema": schema, "usual_fit": fit, "fits": [[None, fit]], "is_provisional": False}


def _key_model(lane: Tree, fit: list[Any], time: float | None) -> Tree:
    threshold = lane["model"]["threshold"]
    return {
        "model": upgrade_model(lane["model"]),
        "fit": fit,
        "counts": [threshold["events"] + lane["extra"][0], threshold["flagged"] + lane["extra"][1]],
        "time": time,
        "entities": lane["entities"],
        "points": lane["points"],
        "kept": None,
    }


def _resume_point(bookmark: Tree) -> Tree:
    point = {name: bookmark[name] for name in ("alert_rate", "source", "first_position", "sinks")}
    for position in (point["source"], point["first_position"]):
        if position and "taken" in position:  # Its text was all taken for CSV or plain JSON.
            position |= {"dialect": ["", ""], "last_size": 0, "finished": []} | position
        elif position and "topic" in position:  # Each value was one record of JSON, as it stood.
            position |= {"identity": [], "last": [], "values": ["jsonl", ".", False]}
    key = bookmark["asked"]["key"]
    return point | {"asked": bookmark["asked"] | {"key": re.split(" *, *", key) if key else []}}


def _stages(state: Tree, scaling: list[list[float]]) -> dict[str, Tree]:
    bookmark, times = state["bookmark"], dict(state["bookmark"]["latest_times"])
    stages: dict[str, Tree] = {
        "schedule": {"every": bookmark["report_every"], "mark": bookmark["report_mark"]},
        "reporter": {"reported": bookmark["reported"]},
    }
    if (now := max(times.values(), default=state["tally"]["time"])) is not None:
        stages["stream_clock"] = {"clock": _clocks([now])}
        stages["calendar"] = {"last": _calendar(now)}
    if times and None not in times:
        stages["key_clocks"] = {"keys": list(times), "rows": _clocks(list(times.values()))}
    if state.get("now") is not None:
        last_seen = np.array([lane["last_seen"] for lane in state["lanes"]], np.float64)
        order = np.argsort(last_seen, kind="stable")
        stages["keys"] = {
            "keys": [state["keys"][index] for index in order],
            "last_seen": last_seen[order],
            "forget_after": state["forget_after"],
            "now": state["now"],
            "put_back": 0.0,
        }
    if history := state["memories"].get("history"):
        stages["history"] = _history(history, *np.array(scaling[2:]))
    return stages


def _clocks(times: list[float]) -> np.ndarray:
    """Clocks that many records bear out, and that know no usual gap yet."""
    clocks = np.zeros((len(times), 22))
    clocks[:, 0], clocks[:, 1], clocks[:, 2] = times, 100, np.nan
    return clocks


def _calendar(now: float) -> list[float]:
    """Times without a year were put in 1972, which is the third year and has a 29 February."""
    if (within := now - _START_OF_1972) < 0:
        return [now, 0, -1e9, 0]
    return [
        within - _DAY * (within >= 60 * _DAY),
        2,
        *((2, 1) if within >= 59 * _DAY else (-1e9, 0)),
    ]


def _history(history: Tree, offsets: np.ndarray, spreads: np.ndarray) -> Tree:
    """Its points were scaled, and are now in the user's units."""

    def anomalies(stored: list[list[Any]]) -> list[list[Any]]:
        return [
            [*head, point * spreads + offsets, expected * spreads + offsets, point - expected, kept]
            for *head, point, expected, kept in stored
        ]

    traces = []
    for key, trace in history["traces"]:
        points, flags = trace["recent"]
        recent = [points * spreads + offsets, flags]
        traces.append([key, trace | {"recent": recent, "anomalies": anomalies(trace["anomalies"])}])
    changes = [[key, _change_history(trace["changes"])] for key, trace in traces]
    flagged = anomalies(history["anomalies"])
    return history | {"traces": traces, "changes": changes, "anomalies": flagged}


def _change_history(changes: list[list[Any]]) -> Tree:
    """Only the latest changes were kept, so the life of each cluster is told from those."""
    lives: dict[int, list[list[Any]]] = {}
    for change in changes:
        *_, kind, cluster, others = change
        for id_ in (cluster, *others):
            if kind == "died" or (id_ != cluster and kind != "split"):
                lives.pop(id_, None)
            else:
                lives.setdefault(id_, []).append(change)
    return {
        "changes": changes,
        "change_count": len(changes),
        "lives": [[id_, own, len(own)] for id_, own in lives.items()],
        "is_whole": len(changes) < _CHANGES_KEPT,
    }
