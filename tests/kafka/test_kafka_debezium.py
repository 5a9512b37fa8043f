"""Messages shaped as those of Debezium 3.7 on PostgreSQL, from Connect's converters."""

import base64
import io
import json
import struct
from contextlib import closing

import fastavro
import pytest
from brokers import lines
from registry_server import Registry

from stream_cluster import IncrementalDBSCAN, OnlineKMeans
from stream_cluster.kafka import KafkaSource

CONVERTERS = ["json", "json without schemas", "avro"]
AVRO_PRIMITIVES = {"int8": "int", "int32": "int", "int64": "long"}
AVRO_LOGICAL = {
    "Decimal": "decimal",
    "Date": "date",
    "Time": "time-millis",
    "Timestamp": "timestamp-millis",
}


def typed(kind, name=None, **more):
    named = {"name": name, "version": 1} if name else {}
    return {"type": kind, "optional": True} | named | more


def struct_of(name, **fields):
    return typed("struct", name, fields=[one | {"field": field} for field, one in fields.items()])


def connect(kind, name, **more):
    return typed(kind, f"org.apache.kafka.connect.data.{name}", **more)


def temporal(kind, name):
    return typed(kind, f"io.debezium.time.{name}")


def structured(name, **parts):
    fields = dict.fromkeys(parts, typed("int32"))
    return struct_of(f"io.debezium.time.Structured{name}", **fields), parts


DECIMAL = connect("bytes", "Decimal", parameters={"scale": "2"})
NUMERIC = struct_of(
    "io.debezium.data.VariableScaleDecimal", scale=typed("int32"), value=typed("bytes")
)
POINT = struct_of(
    "io.debezium.data.geometry.Point", x=typed("double"), y=typed("double"), wkb=typed("bytes")
)
GEOMETRY = struct_of("io.debezium.data.geometry.Geometry", wkb=typed("bytes"), srid=typed("int32"))
DAY = {"year": 2024, "month": 3, "day": 1}
CLOCK = {"hour": 12, "minute": 0, "second": 1, "nanos": 500_000_000}
NOON = "2024-03-01T12:00:01.500000+00:00"
WKB = struct.pack("<BIdd", 1, 1, 1.5, 2)
EXTENDED_WKB = struct.pack(">BIIdd", 0, 0x2000_0001, 4326, 1.5, 2)
# A schema, a value as Connect holds it, and what that stands for.
TYPES = [
    (DECIMAL, b"\xfd\x2b", -7.25),
    (NUMERIC, {"scale": 3, "value": b"09"}, 12.345),
    (typed("array", items=DECIMAL), [b"\x0f", None], [0.15, None]),
    (typed("array", items=NUMERIC), [{"scale": -1, "value": b"\x7d"}], [1250]),
    (connect("int32", "Date"), 19783, "2024-03-01"),
    (connect("int32", "Time"), 43_201_500, "12:00:01.500000"),
    (connect("int64", "Timestamp"), 1_709_294_401_500, NOON),
    (temporal("int32", "Date"), 19783, "2024-03-01"),
    (temporal("int32", "Date"), 2_146_033_979, None),  # infinity
    (temporal("string", "IsoDate"), "2024-03-01Z", "2024-03-01"),
    (temporal("int32", "Time"), 43_201_500, "12:00:01.500000"),
    (temporal("int64", "MicroTime"), 43_201_500_000, "12:00:01.500000"),
    (temporal("int64", "NanoTime"), 43_201_500_000_000, "12:00:01.500000"),
    (temporal("string", "IsoTime"), "12:00:01.5Z", "12:00:01.5"),
    (temporal("string", "ZonedTime"), "10:00:00Z", "10:00:00"),
    (temporal("int64", "Timestamp"), -86_400_000, "1969-12-31T00:00:00+00:00"),
    (temporal("int64", "MicroTimestamp"), 1_709_294_401_500_000, NOON),
    (temporal("int64", "MicroTimestamp"), 2**63 - 1, None),
    (temporal("int64", "NanoTimestamp"), 1_709_294_401_500_000_000, NOON),
    (temporal("int64", "NanoTimestamp"), 2**63 - 1, None),
    (temporal("string", "ZonedTimestamp"), "2024-03-01T10:00:00Z", "2024-03-01T10:00:00Z"),
    (temporal("int32", "Year"), 2024, 2024),
    (temporal("int64", "MicroDuration"), 93_601_500_000, 93_601.5),
    (temporal("int64", "NanoDuration"), 1_500_000_000, 1.5),
    (temporal("string", "Interval"), "P0Y1M1DT2H0M1.5S", 30.4375 * 86_400 + 93_601.5),
    (*structured("Date", **DAY), "2024-03-01"),
    (*structured("Date", **dict.fromkeys(DAY)), None),
    (*structured("Time", **CLOCK), "12:00:01.500000"),
    (*structured("Timestamp", **DAY, **CLOCK), NOON),
    (*structured("ZonedTimestamp", **DAY, **CLOCK, offsetSeconds=7200), NOON[:-5] + "02:00"),
    (*structured("Duration", days=1, hours=2, seconds=1, nanos=500_000_000), 93_601.5),
    (typed("bytes", "io.debezium.data.Bits"), b"\x01\x02", 0b10_0000_0001),
    (typed("string", "io.debezium.data.Json"), '{"a": 1}', {"a": 1}),
    (POINT, {"x": 1.5, "y": 2.0, "wkb": WKB}, {"x": 1.5, "y": 2}),
    (GEOMETRY, {"wkb": WKB, "srid": None}, {"x": 1.5, "y": 2}),
    (GEOMETRY, {"wkb": EXTENDED_WKB, "srid": 4326}, {"x": 1.5, "y": 2}),
    (GEOMETRY, {"wkb": struct.pack("<BII4d", 1, 2, 2, 0, 0, 1, 1), "srid": None}, None),  # a line
]


def avro_schema(schema, seen):
    """As the Avro converter writes it. A record that has been `seen` is only named."""
    name, kind = schema.get("name", ""), schema["type"]
    avro = {"type": AVRO_PRIMITIVES.get(kind, kind)} | ({"connect.name": name} if name else {})
    if name in seen:
        return ["null", name]
    if kind == "struct":
        seen.add(name)
        fields = [{"name": f["field"], "type": avro_schema(f, seen)} for f in schema["fields"]]
        avro |= {"type": "record", "name": name, "fields": fields}
    elif kind == "array":
        avro["items"] = avro_schema(schema["items"], seen)
    elif name.startswith("org.apache"):
        avro["logicalType"] = AVRO_LOGICAL[name.rpartition(".")[2]]
        if "parameters" in schema:
            avro |= {"scale": int(schema["parameters"]["scale"]), "precision": 64}
    return ["null", avro if len(avro) > 1 else avro["type"]]


@pytest.fixture
def client():
    """The clients differ only before values are read, so one will do."""
    return "confluent"


@pytest.fixture
def topic(cluster):
    return cluster.topic(1)


@pytest.fixture
def registry():
    with closing(Registry()) as registry:
        yield registry


@pytest.fixture(params=CONVERTERS)
def convert(request, registry):
    def convert(schema, value):
        if request.param != "avro":
            whole = {"schema": schema, "payload": value} if request.param == "json" else value
            return json.dumps(whole, default=lambda raw: base64.b64encode(raw).decode())
        if value is None:
            return None
        avro, payload = avro_schema(schema, set())[1], io.BytesIO()
        fastavro.schemaless_writer(payload, avro, value)
        id_ = registry.answer(["subjects", "rows"], {"schema": json.dumps(avro)})["id"]
        return b"\0" + id_.to_bytes(4) + payload.getvalue()

    return convert


@pytest.fixture
def options(registry):
    return {"schema_registry": registry.url}


def change(row_schema, op, before=None, after=None):
    source = struct_of("Source", connector=typed("string"), lsn=typed("int64"))
    schema = struct_of(
        "Envelope", before=row_schema, after=row_schema, source=source, op=typed("string")
    )
    source = {"connector": "postgresql", "lsn": 22_188_920}
    return schema, {"before": before, "after": after, "source": source, "op": op}


def read_all(source):
    with closing(source):
        batches = iter(lambda: source.read(1000), None)
        return [record for batch in batches for record in batch.parsed(range(len(batch)))]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("convert", ["json", "avro"], indirect=True)
@pytest.mark.parametrize("is_enveloped", [True, False])
def test_each_logical_type_is_read_as_what_it_stands_for(
    cluster, topic, engine, options, convert, is_enveloped
):
    for schema, value, _ in TYPES:
        row = struct_of("Value", field=schema), {"field": value}
        sent = change(row[0], "c", after=row[1]) if is_enveloped else row
        cluster.produce(topic, [{"value": convert(*sent)}])
    found = read_all(KafkaSource(cluster.url(topic), engine(**options).options))
    assert [record["field"] for record in found] == [meaning for *_, meaning in TYPES]


@pytest.mark.parametrize("is_enveloped", [True, False])
def test_a_numeric_column_is_clustered_as_a_number(
    cluster, topic, engine, options, convert, is_enveloped
):
    schema = struct_of("Value", price=NUMERIC)
    rows = [{"price": {"scale": 1, "value": (n * 7 % 21 + 1000).to_bytes(2)}} for n in range(21)]
    sent = [change(schema, "c", after=row) if is_enveloped else (schema, row) for row in rows]
    cluster.produce(topic, [{"value": convert(*one)} for one in sent])
    report = engine(OnlineKMeans(1), **options).run(cluster.url(topic))
    assert list(report.clusters[0].center) == pytest.approx([100.7])


@pytest.mark.parametrize("convert", ["json", "avro"], indirect=True)
@pytest.mark.parametrize("part", ["", "after."])
def test_a_date_column_gives_a_bucket_for_each_day(cluster, topic, engine, options, convert, part):
    schema = struct_of("Value", day=temporal("int32", "Date"))
    rows = [{"day": 19783 + n // 2} for n in range(80)]
    cluster.produce(topic, [{"value": convert(*change(schema, "c", after=row))} for row in rows])
    daily = engine(OnlineKMeans(1), time=f"{part}day", every="1d", features="count()", **options)
    times = [verdict.time for verdict in daily.stream(cluster.url(topic))]
    assert times[:39] == [86_400 * (19783 + n) for n in range(39)]


KEY = struct_of("Key", id=typed("int32"))
ROW = struct_of("Value", id=typed("int32"), x=typed("double"))
MARKED = struct_of("Value", id=typed("int32"), x=typed("double"), __deleted=typed("string"))
# How a row is written, and how its delete is: as it comes, and after ExtractNewRecordState.
STYLES = {
    "envelope": (
        lambda row: change(ROW, "c", after=row),
        lambda key: change(ROW, "d", before=key | {"x": None}),
    ),
    "tombstone": (lambda row: (ROW, row), lambda key: (ROW, None)),
    "rewrite": (
        lambda row: (MARKED, row | {"__deleted": "false"}),
        lambda key: (MARKED, key | {"x": None, "__deleted": "true"}),
    ),
}


def table(convert, style, ids, deleted=()):
    written, removed = STYLES[style]
    values = [(n, written({"id": n, "x": n / 2})) for n in ids]
    values += [(n, removed({"id": n})) for n in deleted]
    return [{"key": convert(KEY, {"id": n}), "value": convert(*value)} for n, value in values]


@pytest.mark.quick_cases(7)
@pytest.mark.parametrize("entity", ["id", "@key"])
@pytest.mark.parametrize("style", STYLES)
def test_a_delete_removes_its_point(cluster, topic, engine, options, convert, style, entity):
    cluster.produce(topic, table(convert, style, range(5), deleted=[1, 3]))
    model = IncrementalDBSCAN()
    report = engine(model, entity=entity, features="x", **options).run(cluster.url(topic))
    assert (sorted(model.points().X.ravel()), report.events, report.rejected) == ([0, 1, 2], 7, 0)


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("style", STYLES)
def test_without_an_entity_a_delete_is_rejected(
    cluster, topic, engine, options, convert, style, tmp_path
):
    cluster.produce(topic, table(convert, style, range(5), deleted=[1]))
    rejects = tmp_path / "rejects.jsonl"
    report = engine(features="x", rejects=rejects, **options).run(cluster.url(topic))
    [reject] = lines(rejects)
    assert report.events == 5 and "--entity" in reject["reason"]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("entity", ["id", "@key"])
def test_a_truncate_removes_every_point(cluster, topic, engine, options, convert, entity, tmp_path):
    options |= {"entity": entity, "features": "x", "state": tmp_path}
    cluster.produce(topic, table(convert, "envelope", range(9)))
    engine(IncrementalDBSCAN(1, 2), **options).run(cluster.url(topic))
    truncate = {"value": convert(*change(ROW, "t"))}
    cluster.produce(topic, [truncate, *table(convert, "envelope", [2, 20])])

    report = engine(model := IncrementalDBSCAN(1, 2), **options).run(cluster.url(topic))

    assert (sorted(model.points().X.ravel()), report.clusters) == ([1, 10], [])
    assert (report.events, report.rejected) == (12, 0)
