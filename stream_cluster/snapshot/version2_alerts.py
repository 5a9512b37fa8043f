"""The flags and incidents of earlier releases, which kept them in two stages."""

import math
from typing import Any

import numpy as np
import orjson

Tree = dict[str, Any]

_QUIET_EVENTS = 50  # The default of `--quiet-for`, which was not stored.
_LAST, _USUAL, _LIMIT, _RUNNING = 0, 1, 2, 26  # in a rhythm
_DAY = 86_400.0


def upgrade_alerts(state: Tree) -> None:
    """The history had the flags and a copy of the incidents. Now `incidents` has them all."""
    stages, entity = state["stages"], state["schema"].get("entity")
    history, stage = stages.get("history", {}), stages.setdefault("incidents", {})
    flags = history.pop("flags", None) or _flags_of_traces(history, state["schema"])
    shown = history.pop("incidents", {"open": [], "resolved": [], "count": 0, "counts": []})
    for line in (*flags["latest"], *flags["by_key"]):
        line["entity"] = _entity_in(line["record"], entity)

    if state["schema"].get("delete_when"):  # Such a run now keeps no readings for its page.
        history.pop("readings", None)
        for _, trace in history.get("traces", ()):
            trace["recent"] = [part[:0] for part in trace["recent"]]
    if not any(one["kind"] == "number" for one in state["schema"]["features"]):
        history.pop("readings", None)  # They were scores, which are no longer charted.
    if readings := history.get("readings"):
        _name_readings(readings, state["schema"])

    grouped = dict(stage.get("open", ()))
    counts = dict(zip(state["models"]["keys"], state["models"]["models"], strict=True))
    stage["open"] = []
    for old in shown["open"]:
        incident, key = _incident(old, entity), old["key"]
        if own := grouped.get(key):
            _resume(incident, own, stage["silence"])
        elif key in counts:
            incident["flagged_at"] = old["quiet_from"] - counts[key]["counts"][0] - 1
        stage["open"].append(incident)
    resolved = [_incident(old, entity) | {"outcome": "recovered"} for old in shown["resolved"]]
    stage["log"] = flags | {"count": shown["count"], "counts": shown["counts"]}
    stage["log"]["resolved"] = resolved
    if silence := stage.get("silence"):
        _widen_rhythms(silence)
    for queue in stages.get("paging", {}).get("queues", ()):
        messages = [_message(one, entity) for one in orjson.loads(queue["messages"])]
        queue["messages"] = orjson.dumps(messages).decode()


def _widen_rhythms(silence: Tree) -> None:
    """Each gains two times and a calm limit, and a key's also when the key counts as gone."""
    stream, rows = silence["stream"], silence["keys"]["rows"]
    unknown = [-math.inf, math.inf, 0, 0]
    gone = stream[_RUNNING] + np.maximum(np.nan_to_num(3 * rows[:, _LIMIT], posinf=0), _DAY)
    silence["stream"] = np.insert(stream, _RUNNING, unknown)
    rows = np.insert(rows, [_RUNNING] * len(unknown), unknown, axis=1)
    silence["keys"]["rows"] = np.column_stack([rows, gone])


def _incident(old: Tree, entity: str | None) -> Tree:
    worst = old["cause"] | {"entity": _entity_in(old["cause"]["record"], entity)}
    troubles = [_trouble(worst)] if worst["features"] else []
    if old["silence"]:
        flag = worst | {"features": [], "record": None, "score": None, "text": old["silence"]}
        troubles.append({"feature": None, "change": "silence", "first": flag, "is_told": True})
    times = [time for time in (old["since"], old["until"]) if time is not None] or [None]
    return {name: old[name] for name in ("id", "key", "start", "end", "score")} | {
        "began": times[0],
        "last": max(times),
        "told_time": max(times),
        "worst": worst,
        "events": old["flagged"],
        "troubles": troubles,
        "lines": 1,
        "told_excess": (old["score"] or 0) / (worst.get("threshold") or math.inf),
    }


def _trouble(flag: Tree) -> Tree:
    blamed = flag["features"][0]
    observed, usual, cause = blamed["value"], blamed["expected"], blamed.get("cause")
    trouble = {"feature": blamed["name"], "change": cause or "value", "cause": cause}
    # The figures of "noise" are no readings, so later ones cannot show that it stayed.
    if isinstance(observed, float) and isinstance(usual, float) and cause != "noise":
        if cause not in ("flat", "empty"):
            trouble["change"] = "down" if observed < usual else "up"
        trouble |= {"usual": usual, "observed": observed, "least_gap": abs(observed - usual)}
    return trouble | {"first": flag, "is_told": True, "is_rate": "the rise of" in flag["text"]}


def _resume(incident: Tree, own: Tree, silence: Tree) -> None:
    incident["told_excess"] = own["told"]
    incident["flagged_at"] = min(own["events_left"] - _QUIET_EVENTS, 0) - 1
    if incident["last"] is not None:
        incident["own_clock"] = incident["stream_clock"] = incident["last"]
    if own["is_silent"]:
        key, keys = incident["key"], silence["keys"]
        rhythm = silence["stream"] if key is None else keys["rows"][keys["keys"].index(key)]
        since, usual, limit = rhythm[[_LAST, _USUAL, _LIMIT]].tolist()
        began = None if math.isnan(since) else since
        incident["absence"] = [began, since, limit, usual, True]
        if not incident["events"]:
            incident["began"] = incident["last"] = began


def _message(message: Tree, entity: str | None) -> Tree:
    if message["status"] == "digest":
        quotes = message.pop("quotes")
        for index, line in enumerate(message["lines"]):
            line["text"] = quotes[index] if index < len(quotes) else line["key"] or "an incident"
    elif found := _entity_in(orjson.dumps(message["record"]).decode(), entity):
        message["entities"] = [found]
    return message


def _entity_in(record: str | None, field: str | None) -> str | None:
    """So that the record can be erased. A dotted name may be one field, or a path."""
    try:
        value = orjson.loads(record) if record and field else None
    except orjson.JSONDecodeError:  # It was cut short.
        return None
    if not (field and isinstance(value, dict)):
        return None
    for name in [field] if field in value else field.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def _name_readings(readings: Tree, schema: Tree) -> None:
    """Each key had a slot for its places, times and first numbers. Now they go by name."""
    names: list[str | int] = [0, 1]
    for one in (one for one in schema["features"] if one["kind"] == "number"):
        name = one["field"] if one["element"] is None else f"{one['field']}[{one['element']}]"
        name = f"rate({name})" if one["rate"] else name
        name = f"{one['aggregate']}({name})" if one["aggregate"] else name
        names += [f"{name}[{index}]" for index in range(one["length"] or 0)] or [name]
    _, stretches, width, _ = readings["ranges"].shape
    readings["ranges"] = readings["ranges"].transpose(1, 0, 2, 3).reshape(stretches, -1, 2).copy()
    readings["counts"] = readings["counts"].repeat(width)
    readings["series"] = [
        (key, [(name, slot * width + at) for at, name in enumerate(names[:width])])
        for key, slot in readings.pop("slots")
    ]


def _flags_of_traces(history: Tree, schema: Tree) -> Tree:
    """Release 0.2.0 kept the anomalies of each traced key, and with keys the latest of all."""
    traces = dict(history.get("traces", ()))
    latest = traces[None]["anomalies"] if None in traces else history.get("anomalies", [])
    by_key = [one for key in traces if key is not None for one in traces[key]["anomalies"]]
    by_key += [one for one in latest if one[2] not in traces and one[2] is not None]
    names = [
        f"{feature['field']}[{index}]" if feature["length"] else feature["field"]
        for feature in schema["features"]
        for index in range(feature["length"] or 1)
    ]
    return {
        "latest": [_flag(one, names, schema["keep"]) for one in latest],
        "by_key": [_flag(one, names, schema["keep"]) for one in by_key],
    }


def _flag(stored: list[Any], names: list[str], keep: list[str]) -> Tree:
    *head, readings, expected, gaps, kept = stored
    squares = np.nan_to_num(gaps) ** 2
    features = [
        {
            "name": names[column],
            "value": float(readings[column]),
            "expected": None if np.isnan(expected[column]) else float(expected[column]),
            "share": round(float(squares[column] / (squares.sum() or 1)), 4),
        }
        for column in np.argsort(-squares, kind="stable")[:3]
    ]
    name, value, usual, _ = features[0].values()
    unlike = "unlike other events" if usual is None else f"usually about {usual:,.4g}"
    fields = ("position", "time", "key", "score", "threshold", "nearest_cluster")
    return dict(zip(fields, head, strict=True)) | {
        "events": None,
        "record": None,
        "features": features,
        "text": f"{name} is {value:,.4g}, {unlike}",
        "kept": list(zip(keep, kept, strict=False)),
    }
