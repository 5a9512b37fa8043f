"""The logical types of Avro, Kafka Connect and Debezium: what an encoded value stands for.

Each becomes a number, a date, a time or a plain object. A duration becomes seconds.
"""

import base64
import re
import struct
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson

from stream_cluster.formats.json_values import json_text

Schema = Mapping[str, Any]  # Avro's or Connect's, of one value

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LOCAL_EPOCH = _EPOCH.replace(tzinfo=None)
_DAY = 86_400
_MONTH = 30.4375 * _DAY  # as Debezium reckons it
_INTERVAL_UNITS = {
    "years": 12 * _MONTH,
    "months": _MONTH,
    "days": _DAY,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
    "nanos": 1e-9,
}
_INTERVAL = re.compile(r"P(.+)Y(.+)M(.+)DT(.+)H(.+)M(.+)S")
_WKB_POINT, _WKB_HAS_SRID = 1, 0x2000_0000


def meaning(name: str, value: Any, schema: Schema) -> Any:
    """What a value of this logical type stands for, so that no one field costs its record.

    Text that does not fit its type stays as it is. Any other such value, like a date of infinity,
    becomes None.
    """
    try:
        return _READERS[name](value, schema)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error):
        return value if isinstance(value, str) else None


def is_known(name: object) -> bool:
    return isinstance(name, str) and name in _READERS


def as_json(record: object) -> bytes:
    """A record of such meanings, with its decimals as numbers."""

    def plain(value: object) -> object:
        return orjson.Fragment(str(value)) if isinstance(value, Decimal) else json_text(value)

    return orjson.dumps(record, default=plain, option=orjson.OPT_NAIVE_UTC)


def _bytes(value: bytes | str) -> bytes:
    """JSON has them in base64."""
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _scaled(digits: bytes | str, scale: int | str) -> Decimal:
    return Decimal(f"{int.from_bytes(_bytes(digits), signed=True)}e{-int(scale)}")


def _decimal(value: Any, schema: Schema) -> object:
    if isinstance(value, int | float):  # from a converter with decimal.format=NUMERIC
        return value
    return _scaled(value, schema.get("parameters", schema).get("scale", 0))


def _time_of_day(microseconds: int) -> time:
    return (_EPOCH + timedelta(microseconds=microseconds)).time()


def _epoch_nanos(ticks: int, _: Schema) -> datetime | None:
    """Infinity is written as the furthest count, which would pass for a date."""
    return _EPOCH + timedelta(0, 0, ticks // 1000) if abs(ticks) < 2**63 - 1 else None


def _structured_date(parts: Any, _: Schema) -> date:
    return date(parts["year"], parts["month"], parts["day"])


def _structured_time(parts: Any, _: Schema) -> time:
    return time(parts["hour"], parts["minute"], parts["second"], parts["nanos"] // 1000)


def _structured_timestamp(parts: Any, schema: Schema) -> datetime:
    zone = timezone(timedelta(seconds=parts.get("offsetSeconds") or 0))
    return datetime.combine(_structured_date(parts, schema), _structured_time(parts, schema), zone)


def _structured_duration(parts: Any, _: Schema) -> float:
    return sum(float(parts.get(unit) or 0) * seconds for unit, seconds in _INTERVAL_UNITS.items())


def _interval(text: str, schema: Schema) -> float:
    [counts] = _INTERVAL.findall(text)
    return _structured_duration(dict(zip(_INTERVAL_UNITS, counts, strict=False)), schema)


def _geometry(geometry: Any, _: Schema) -> dict[str, float] | None:
    """The coordinates of a point, from its well-known binary. Other shapes have none."""
    wkb = _bytes(geometry["wkb"])
    order = "<" if wkb[0] else ">"
    [kind] = struct.unpack_from(f"{order}I", wkb, 1)
    if (kind & 0xFFFF) % 1000 != _WKB_POINT:  # The rest tells of further dimensions.
        return None
    x, y = struct.unpack_from(f"{order}dd", wkb, 9 if kind & _WKB_HAS_SRID else 5)
    return {"x": x, "y": y}


_READERS: dict[str, Callable[[Any, Schema], Any]] = {
    # By Avro's names.
    "decimal": _decimal,
    "uuid": lambda value, _: UUID(value) if isinstance(value, str) else UUID(bytes=value),
    "date": lambda days, _: _EPOCH.date() + timedelta(days),
    "time-millis": lambda ticks, _: _time_of_day(1000 * ticks),
    "time-micros": lambda ticks, _: _time_of_day(ticks),
    "timestamp-millis": lambda ticks, _: _EPOCH + timedelta(0, 0, 1000 * ticks),
    "timestamp-micros": lambda ticks, _: _EPOCH + timedelta(0, 0, ticks),
    "local-timestamp-millis": lambda ticks, _: _LOCAL_EPOCH + timedelta(0, 0, 1000 * ticks),
    "local-timestamp-micros": lambda ticks, _: _LOCAL_EPOCH + timedelta(0, 0, ticks),
    # Those that only Debezium has.
    "variable-decimal": lambda parts, _: _scaled(parts["value"], parts["scale"]),
    "time-nanos": lambda ticks, _: _time_of_day(ticks // 1000),
    "epoch-nanos": _epoch_nanos,
    "duration-micros": lambda ticks, _: ticks / 1e6,
    "duration-nanos": lambda ticks, _: ticks / 1e9,
    "interval": _interval,
    "utc-text": lambda text, _: text.removesuffix("Z"),
    "structured-date": _structured_date,
    "structured-time": _structured_time,
    "structured-timestamp": _structured_timestamp,
    "structured-duration": _structured_duration,
    "bits": lambda bits, _: Decimal(int.from_bytes(_bytes(bits), "little")),
    "json": lambda text, _: orjson.loads(text),
    "point": lambda point, _: {"x": point["x"], "y": point["y"]},
    "geometry": _geometry,
}

# From Connect's name for a type to its name above. The others are plain as they come.
CONNECT_DECIMAL = {"org.apache.kafka.connect.data.Decimal": "decimal"}
CONNECT_TYPES = CONNECT_DECIMAL | {
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time-millis",
    "org.apache.kafka.connect.data.Timestamp": "timestamp-millis",
    "io.debezium.data.Bits": "bits",
    "io.debezium.data.Json": "json",
    "io.debezium.data.VariableScaleDecimal": "variable-decimal",
    "io.debezium.data.geometry.Geography": "geometry",
    "io.debezium.data.geometry.Geometry": "geometry",
    "io.debezium.data.geometry.Point": "point",
    "io.debezium.time.Date": "date",
    "io.debezium.time.IsoDate": "utc-text",
    "io.debezium.time.StructuredDate": "structured-date",
    "io.debezium.time.Time": "time-millis",
    "io.debezium.time.MicroTime": "time-micros",
    "io.debezium.time.NanoTime": "time-nanos",
    "io.debezium.time.IsoTime": "utc-text",
    "io.debezium.time.ZonedTime": "utc-text",
    "io.debezium.time.StructuredTime": "structured-time",
    "io.debezium.time.StructuredZonedTime": "structured-time",
    "io.debezium.time.Timestamp": "timestamp-millis",
    "io.debezium.time.MicroTimestamp": "timestamp-micros",
    "io.debezium.time.NanoTimestamp": "epoch-nanos",
    "io.debezium.time.StructuredTimestamp": "structured-timestamp",
    "io.debezium.time.StructuredZonedTimestamp": "structured-timestamp",
    "io.debezium.time.MicroDuration": "duration-micros",
    "io.debezium.time.NanoDuration": "duration-nanos",
    "io.debezium.time.Interval": "interval",
    "io.debezium.time.StructuredDuration": "structured-duration",
}
