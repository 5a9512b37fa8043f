"""OpenTelemetry's protocol in JSON: a sample for each data point, and a record for each log line.

The JSON follows protobuf's rules. So a 64-bit integer may be a string, and a zero may be left out.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson

from stream_cluster.formats.samples import (
    COUNTER,
    MAX_LABEL_BYTES,
    NAME,
    TYPE,
    line_start,
    remembered,
    series_fields,
    series_text,
    unreadable,
)

Message = dict[str, Any]

OTLP_LISTS = ("resourceMetrics", "resourceLogs")

_KINDS = ("gauge", "sum", "histogram", "exponentialHistogram", "summary")
_DELTA = (1, "AGGREGATION_TEMPORALITY_DELTA")
_NO_RECORDED_VALUE = 1  # a flag, which is how Prometheus's stale marker travels
_COUNTER_END = b"," + orjson.dumps({TYPE: COUNTER})[1:]
_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL")  # Each has four severity numbers.
_SERVICE = ("service.namespace", "service.name")
_DAMAGE = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


def otlp_records(message: Message) -> list[bytes] | None:
    """The lines of an export, or of one resource in it. None if it is neither, or is damaged."""
    try:
        if message.keys().isdisjoint([*OTLP_LISTS, "resource", "scopeMetrics", "scopeLogs"]):
            return None
        resources = [one for name in OTLP_LISTS for one in message.get(name) or ()] or [message]
        return list(chain.from_iterable(map(_records, resources)))
    except _DAMAGE:
        return None


def _records(resource: Message) -> Iterator[bytes]:
    attributes = (resource.get("resource") or {}).get("attributes")
    for scope in resource.get("scopeMetrics") or ():
        shared = _shared(attributes, scope)
        for metric in scope.get("metrics") or ():
            try:
                lines = _samples(metric, b"%b\n%b\n" % (shared, orjson.dumps(metric["name"])))
            except _DAMAGE:
                lines = unreadable(metric)
            if lines:
                yield lines
    for scope in resource.get("scopeLogs") or ():
        yield from _log_records(scope, _shared(attributes, scope))


def _shared(attributes: list[Message] | None, scope: Message) -> bytes:
    """The resource's attributes and the scope's name. Raises ValueError if too long to copy."""
    shared = orjson.dumps([attributes, (scope.get("scope") or {}).get("name")])
    if len(shared) > MAX_LABEL_BYTES:
        raise ValueError("the resource is too long")
    return shared


def _samples(metric: Message, shared: bytes) -> bytes:
    """A line for each point. This loop sets the format's speed."""
    kind = next((kind for kind in _KINDS if metric.get(kind)), None)
    data, is_single = metric[kind] if kind else {}, kind in ("gauge", "sum")
    is_delta = data.get("aggregationTemporality") in _DELTA
    only_rises = data.get("isMonotonic") if is_single else kind != "summary"
    end = _COUNTER_END if only_rises and not is_delta else b"}"
    lines, dumps, stamp, time = [], orjson.dumps, None, b""
    for point in data.get("dataPoints") or ():
        if "flags" in point and int(point["flags"]) & _NO_RECORDED_VALUE:
            values = b'"value":null' if is_single else b'"count":null'
        elif is_single:
            value = point["asDouble"] if "asDouble" in point else point.get("asInt")
            values = b'"value":%b' % dumps(_number(value) if type(value) is str else value)
        else:
            values = dumps(_distribution(point, is_delta=is_delta))[1:-1]
        if point.get("timeUnixNano") != stamp:
            stamp = point.get("timeUnixNano")
            time = b'"time":%b,' % dumps(seconds) if (seconds := _seconds(stamp)) else b""
        lines.append(_line_start(shared + dumps(point.get("attributes"))) + time + values)
    return (end + b"\n").join(lines) + end if lines else b""


def _seconds(nanoseconds: str | int | None) -> float | None:
    """Zero stands for a time that is not known."""
    return int(nanoseconds or 0) / 1e9 or None


@remembered
def _line_start(identity: bytes) -> bytes:
    """The point's own attributes come first, since they say most and a long key is cut short."""
    (resource, scope), name, own = map(orjson.loads, identity.split(b"\n"))
    labels = (_attributes(own), _attributes(resource), {"otel.scope.name": scope})
    return line_start(series_text({NAME: name}, *labels))


def _distribution(point: Message, *, is_delta: bool) -> Message:
    """What a histogram or a summary says in a few numbers."""
    count = int(point.get("count") or 0)
    values: Message = {"count": float(count)}
    if "sum" in point or not count:
        values["sum"] = total = _number(point.get("sum", 0))
        if is_delta and count and isinstance(total, int | float):
            values["mean"] = total / count
    for quantile in point.get("quantileValues") or ():
        values[f"p{100 * quantile.get('quantile', 0):g}"] = _number(quantile.get("value", 0))
    return values


def _number(value: Any) -> Any:
    """JSON has no infinity, so that stays text."""
    if not isinstance(value, str):
        return value
    return value if value.endswith("Infinity") else float(value)


def _log_records(scope: Message, origin: bytes) -> Iterator[bytes]:
    """A service's log is one series, whichever of its hosts or pods a line is from."""
    attributes, name = orjson.loads(origin)
    resource = _attributes(attributes)
    service = series_text({NAME: "logs"}, {part: resource.get(part) for part in _SERVICE})
    shared = resource | series_fields(service)
    if name:
        shared["otel.scope.name"] = name
    for line in scope.get("logRecords") or ():
        try:
            yield orjson.dumps(shared | _log_fields(line))
        except _DAMAGE:
            yield unreadable(line)


def _log_fields(line: Message) -> Message:
    body = _value(line.get("body"))
    own = {
        "time": _seconds(line.get("timeUnixNano")) or _seconds(line.get("observedTimeUnixNano")),
        "level": line.get("severityText") or _level(line.get("severityNumber")),
        "body" if isinstance(body, dict | list) else "message": body,
        "event": line.get("eventName"),
        "trace_id": line.get("traceId"),
        "span_id": line.get("spanId"),
    }
    filled = {name: value for name, value in own.items() if value not in (None, "")}
    return _attributes(line.get("attributes")) | filled


def _level(severity: int | str | None) -> str | None:
    if isinstance(severity, str):
        return next((level for level in _LEVELS if level in severity), None)
    return _LEVELS[(severity - 1) // 4] if severity and 0 < severity <= 4 * len(_LEVELS) else None


def _attributes(pairs: list[Message] | None) -> Message:
    return {pair["key"]: _value(pair.get("value")) for pair in pairs or ()}


def _value(tagged: Message | None) -> Any:
    """An `AnyValue` as plain JSON."""
    if not tagged:
        return None
    kind, value = next(iter(tagged.items()))
    if kind == "intValue":
        return number if abs(number := int(value)) <= 2**63 - 1 else str(number)
    if kind == "arrayValue":
        return [_value(item) for item in (value or {}).get("values") or ()]
    return _attributes((value or {}).get("values")) if kind == "kvlistValue" else value
