"""Framed values, written by confluent-kafka's own serializers."""

import io
import json
import logging
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib import import_module, resources
from uuid import UUID

import fastavro
import numpy as np
import pytest
from brokers import eventually, lines, positions
from confluent_kafka import schema_registry
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from grpc_tools import protoc
from registry_server import Registry

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.errors import RunError, UsageError
from stream_cluster.kafka import KafkaSource

NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
BY_TOPIC = {"subject.name.strategy": schema_registry.topic_subject_name_strategy}


@pytest.fixture
def client():
    """The clients differ only before values are read, so one will do."""
    return "confluent"


@pytest.fixture
def registry():
    with closing(Registry()) as registry:
        yield registry


@pytest.fixture
def topic(cluster):
    return cluster.topic(1)


@pytest.fixture
def run(cluster, topic, engine, registry, tmp_path):
    """Reads the topic, and gives its verdicts' lines and its rejects."""

    def run(model=None, **options):
        files = {name: tmp_path / f"{name}.jsonl" for name in ("output", "rejects")}
        options = {"schema_registry": registry.url, "overwrite": True} | files | options
        engine(model or OnlineKMeans(1), **options).run(cluster.url(topic))
        return lines(files["output"]), lines(files["rejects"])

    return run


@pytest.fixture
def records(cluster, topic, engine, registry):
    def read_all():
        options = engine(schema_registry=registry.url).options
        with closing(KafkaSource(cluster.url(topic), options)) as source:
            batches = iter(lambda: source.read(1000), None)
            return [record for batch in batches for record in batch.parsed(range(len(batch)))]

    return read_all


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def avro(registry, schema, references=(), **settings):
    registered = Schema(json.dumps(schema), "AVRO", list(references))
    return AvroSerializer(registry.client(), registered, conf=BY_TOPIC | settings)


def framed(serializer, rows, field="value"):
    messages = []
    for row in rows:
        context = SerializationContext("events", field, headers := [])
        messages.append({field: serializer(row, context), "headers": headers})
    return messages


def plain_points(registry, count, first=0):
    rows = [{"x": float(n)} for n in range(first, first + count)]
    return framed(avro(registry, record("Point", x="double")), rows)


PLACE = record("geo.Place", lon="double", lat="float")
READING = {
    "at": logical("long", "timestamp-millis"),
    "day": logical("int", "date"),
    "price": logical("bytes", "decimal", precision=30, scale=2),
    "id": logical("string", "uuid"),
    "count": "long",
    "load": ["null", "double"],
    "note": ["string", "null"],
    "state": {"type": "enum", "name": "State", "symbols": ["ON", "OFF"]},
    "ok": "boolean",
    "place": ["null", "geo.Place"],
    "vector": {"type": "array", "items": "float"},
}


def reading(n):
    return {
        "at": NOON + timedelta(milliseconds=500 * n),
        "day": date(2024, 3, 1 + n % 5),
        "price": Decimal(n - 5) / 4 + (10**20 if n == 7 else 0),
        "id": UUID(int=n),
        "count": (-7) ** (n % 20),
        "load": n / 8 if n % 3 else None,
        "note": "é" * n if n % 2 else None,
        "state": ["ON", "OFF"][n % 2],
        "ok": n % 2 == 0,
        "place": {"lon": n / 2, "lat": 0.25} if n % 4 else None,
        "vector": [n / 4, 2.0],
        "tags": {"a": n},
    }


@pytest.mark.parametrize("extra", [{}, {"tags": {"type": "map", "values": ["int", "string"]}}])
def test_avro_with_references_and_logical_types(cluster, topic, registry, run, records, extra):
    """A flat schema is read by columns, and one with a map a message at a time."""
    registry.client().register_schema("places/v", Schema(json.dumps(PLACE), "AVRO"))
    references = [SchemaReference("geo.Place", "places/v", 1)]
    serializer = avro(registry, record("Reading", **READING, **extra), references)
    cluster.produce(topic, framed(serializer, map(reading, range(40))))
    registry.deleted.add("places/v")

    verdicts, rejects = run(features="price,count,vector", time="at")

    assert ([line["position"] for line in verdicts], rejects) == (positions(topic, 40, 1), [])
    for n, found in enumerate(records()):
        expected = reading(n) | {"day": str(reading(n)["day"]), "id": str(UUID(int=n))}
        expected["price"] = float(expected["price"])
        found["at"] = datetime.fromisoformat(found["at"])
        assert {name: found[name] for name in READING | extra} == {
            name: expected[name] for name in READING | extra
        }


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])  # for the id in a header
def test_a_schema_evolves_in_mid_stream(cluster, topic, registry, run):
    versions = [
        avro(registry, record("Point", x="int", old="string")),
        avro(registry, record("Point", new="string", x="double")),
        avro(registry, record("Point", x=["null", "long", "double"])),
        JSONSerializer('{"type": "object", "title": "P"}', registry.client(), conf=BY_TOPIC),
        avro(
            registry,
            record("Point", x="float"),
            **{"schema.id.serializer": header_schema_id_serializer},
        ),
        lambda row, _: json.dumps(row),
    ]
    rows = [{"x": n, "old": "a", "new": "b"} for n in range(60)]
    cluster.produce(topic, [framed(versions[n % 6], [row])[0] for n, row in enumerate(rows)])

    for batch_size in (1, 1000):
        verdicts, rejects = run(features="x", keep="x", batch_size=batch_size)
        assert ([line["x"] for line in verdicts], rejects) == (list(range(60)), [])


def test_damaged_avro_is_rejected_and_spoils_no_other_message(cluster, topic, registry, run):
    fields = {name: READING[name] for name in READING.keys() - {"id", "place"}}
    serializer = avro(registry, record("Reading", **dict(sorted(fields.items())), n="int"))
    values = [
        m["value"] for m in framed(serializer, [reading(n % 7) | {"n": n} for n in range(600)])
    ]
    random = np.random.default_rng(0)
    for n in range(101, 600, 2):
        at, junk = random.integers(5, len(values[n])), [b"", random.bytes(1), b"\xfe" * 8 + b"\x7f"]
        values[n] = values[n][:at] + junk[n % 3] + values[n][at + 1 :]
    values += [b"\0\0\0\0\x63junk", b"\0\0\0\0\x01"]
    cluster.produce(topic, [{"value": value} for value in values])

    verdicts, rejects = run(features="n", keep="n,count")

    found = {int(line["position"].rpartition("/")[2]): line for line in verdicts}
    assert len(found) + len(rejects) == len(values)
    assert found.keys() >= {*range(101), *range(0, 600, 2)}
    # Without its logical types, since a date that no calendar has costs only its field.
    plain = json.loads(registry.schemas[0]["schema"].replace("logicalType", "unread"))
    for offset, line in found.items():
        expected = fastavro.schemaless_reader(io.BytesIO(values[offset][5:]), plain)
        assert (line["n"], int(line["count"])) == (expected["n"], expected["count"])
    assert len(rejects) > 100
    assert rejects[-2]["reason"] == "the registry has no schema 99"
    assert "does not fit schema 1" in rejects[-1]["reason"]


PROTO_FILES = {
    "test_place.proto": "package geo; message Place { double lon = 1; float lat = 2; }",
    "test_reading.proto": """
        import "test_place.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        message First { double x = 1; }
        message Outer {
          enum State { OFF = 0; ON = 1; }
          message Reading {
            google.protobuf.Timestamp at = 1;
            int64 count = 2;
            optional double load = 3;
            google.protobuf.DoubleValue wrapped = 4;
            geo.Place place = 5;
            repeated float vector = 6;
            map<string, int32> tags = 7;
            State state = 8;
          }
        }""",
}


@pytest.fixture(scope="module")
def protobuf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proto")
    for name, text in PROTO_FILES.items():
        (folder / name).write_text(f'syntax = "proto3"; {text}')
    paths = [f"-I{folder}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    assert protoc.main(["protoc", *paths, f"--python_out={folder}", *PROTO_FILES]) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return import_module("test_reading_pb2")


@pytest.mark.parametrize("settings", [{}, {"schema.id.serializer": header_schema_id_serializer}])
def test_protobuf_with_references_and_nested_messages(
    cluster, topic, registry, run, records, protobuf, settings
):
    Reading = protobuf.Outer.Reading
    noon = {"seconds": int(NOON.timestamp())}
    rows = [
        Reading(at=noon, count=n, place={"lon": n}, vector=[n, 0.5], tags={"a": n}, state=n % 2)
        for n in range(20)
    ]
    rows[1].load, rows[1].wrapped.value = 0, 2.5
    for kind, messages in ((Reading, rows), (protobuf.First, [protobuf.First(x=1)])):
        serializer = ProtobufSerializer(kind, registry.client(), BY_TOPIC | settings)
        cluster.produce(topic, framed(serializer, messages))

    verdicts, rejects = run(features="count,place.lon", time="at")

    assert (len(verdicts), [line["text"] for line in rejects]) == (20, ['{"x":1.0}'])
    zero, one = records()[:2]
    assert (zero["count"], zero["load"], zero["wrapped"], zero["state"]) == (0, None, None, "OFF")
    assert one == {
        "at": "2024-03-01T12:00:00Z",
        "count": 1,
        "load": 0,
        "wrapped": 2.5,
        "place": {"lon": 1, "lat": 0},
        "vector": [1, 0.5],
        "tags": {"a": 1},
        "state": "ON",
    }


def test_debezium_in_avro_moves_and_deletes_points(cluster, topic, registry, run):
    row = record("Row", id="int", x=["null", "double"])
    envelope = record(
        "Envelope",
        before=["null", row],
        after=["null", "Row"],
        source=record("S", lsn="long"),
        op="string",
    )
    changes = [("c", None, {"id": n, "x": n / 2}) for n in range(4)]
    changes += [("u", None, {"id": 0, "x": 9.5}), ("d", {"id": 1, "x": None}, None)]
    rows = [{"op": op, "before": a, "after": b, "source": {"lsn": 5}} for op, a, b in changes]
    [key] = framed(avro(registry, record("Key", id="int")), [{"id": 1}], "key")
    cluster.produce(topic, [*framed(avro(registry, envelope), rows), key | {"value": None}])

    verdicts, rejects = run(model := IncrementalDBSCAN(), entity="id")

    assert (len(verdicts), rejects, model.feature_names) == (7, [], ("x",))
    assert sorted(model.points().X.ravel()) == [1, 1.5, 9.5]


@pytest.mark.parametrize("hidden", [{1, 2}, {2}])
def test_a_schema_that_is_denied_as_missing_stops_the_run_and_costs_no_message(
    cluster, topic, registry, run, hidden, tmp_path
):
    cluster.produce(topic, plain_points(registry, 30))
    cluster.produce(topic, framed(avro(registry, record("Point", x="long")), [{"x": 1}] * 2))
    registry.hidden = hidden
    with pytest.raises(RunError, match=r"no schema \d, or keeps it from this user"):
        run(state=tmp_path / "state")
    registry.hidden = set()
    verdicts, rejects = run(state=tmp_path / "state")
    assert (len(verdicts), rejects) == (32, [])

    registry.hidden = {2}
    assert list(map(len, run(accept_loss=True))) == [30, 2]


def test_a_schema_that_is_denied_to_a_decoder_stops_the_run_too(cluster, topic, registry, run):
    cluster.produce(topic, plain_points(registry, 30))
    theirs = AvroDeserializer(registry.client(), conf=BY_TOPIC)
    context = SerializationContext("events", "value")
    registry.hidden = {1}
    with pytest.raises(RunError, match="keeps it from this user"):
        run(schema_registry=None, decoder=lambda value: theirs(value, context))


def test_a_first_message_is_not_taken_for_junk(cluster, topic, registry, run):
    cluster.produce(topic, plain_points(registry, 1))
    registry.hidden = {1}
    with pytest.raises(RunError, match="no schema 1"):
        run()


def framed_by_hand(registry, schema, payloads, references=()):
    posted = {"schema": json.dumps(schema), "references": list(references)}
    prefix = b"\0" + registry.answer(["subjects", "by hand"], posted)["id"].to_bytes(4)
    return [{"value": prefix + payload} for payload in payloads]


def avro_bytes(schema, value):
    fastavro.schemaless_writer(payload := io.BytesIO(), schema, value)
    return payload.getvalue()


ODD_FIELDS = [  # how a field is declared, how it is written, and its value
    ({"type": logical("long", "timestamp-millis")}, "long", 2**63 - 1),
    ({"type": logical("long", "local-timestamp-micros")}, "long", -(2**63)),
    ({"type": logical("int", "date")}, "int", 2**31 - 1),
    ({"type": logical("int", "time-millis")}, "int", -1),
    ({"type": logical("string", "uuid")}, "string", ""),
    ({"type": logical("bytes", "decimal", precision=1, scale=3)}, "bytes", b""),
    ({"type": "double", "default": "none"}, "double", 1.0),
    ({"type": ["string", "null"], "default": 5}, ["string", "null"], None),
    ({"type": {"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}}, "int", 0),
]


@pytest.mark.parametrize("has_map", [False, True])  # so that it is not read by columns
def test_an_odd_field_that_is_not_used_costs_no_record(cluster, topic, registry, run, has_map):
    more = {"tags": {"type": "map", "values": "int"}} if has_map else {}
    for declared, written, value in ODD_FIELDS:
        schema = record("Point", x="double", **more)
        schema["fields"].append({"name": "odd"} | declared)
        row = {"x": 1.5, "tags": {}, "odd": value}
        payload = avro_bytes(record("Point", x="double", **more, odd=written), row)
        cluster.produce(topic, framed_by_hand(registry, schema, [payload]))
    verdicts, rejects = run(features="x", keep="x")
    assert ([line["x"] for line in verdicts], rejects) == ([1.5] * len(ODD_FIELDS), [])


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "snappy", "zstandard"])
def test_an_avro_file_with_odd_fields_in_each_codec(tmp_path, codec):
    names = [f"odd{n}" for n in range(len(ODD_FIELDS))]
    declared, written, values = (
        dict(zip(names, one, strict=True)) for one in zip(*ODD_FIELDS, strict=True)
    )
    rows = [values | {"x": n} for n in range(5)]
    fastavro.writer(plain := io.BytesIO(), record("Point", x="double", **written), rows, codec)
    plain.seek(0)
    header = fastavro.schemaless_reader(plain, fastavro.read.HEADER_SCHEMA)
    schema = record("Point", x="double")
    schema["fields"] += [{"name": name} | declared[name] for name in names]
    header["meta"]["avro.schema"] = json.dumps(schema).encode()
    path = tmp_path / "points.avro"
    path.write_bytes(avro_bytes(fastavro.read.HEADER_SCHEMA, header) + plain.read())

    report = Engine(OnlineKMeans(1), features="x").run(path)

    assert (report.events, list(report.clusters[0].center)) == (5, [2])


def test_a_union_of_references_at_the_top(cluster, topic, registry, records):
    kinds = [record("shop.Sale", x="double"), record("shop.Refund", x="long", sale="shop.Sale")]
    references = [{"name": kind["name"], "subject": kind["name"], "version": 1} for kind in kinds]
    for n, kind in enumerate(kinds):
        posted = {"schema": json.dumps(kind), "references": references[:n]}
        registry.answer(["subjects", kind["name"]], posted)
    rows = [{"x": 1.5}, {"x": 2, "sale": {"x": 1.5}}]
    payloads = [
        avro_bytes(kinds, (kind["name"], row)) for kind, row in zip(kinds, rows, strict=True)
    ]
    union = [kind["name"] for kind in kinds]
    cluster.produce(topic, framed_by_hand(registry, union, payloads, references))
    assert records() == rows


def test_a_framed_topic_without_the_option_says_what_is_needed(cluster, topic, registry, run):
    cluster.produce(topic, plain_points(registry, 30))
    with pytest.raises(UsageError, match="give --schema-registry"):
        run(schema_registry=None)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, "drop", 404])
def test_an_outage_of_the_registry_is_waited_out(
    cluster, topic, registry, live, caplog, fault, tmp_path
):
    output, rejects = tmp_path / "out.jsonl", tmp_path / "rejects.jsonl"
    cluster.produce(topic, plain_points(registry, 30))
    newer = framed(avro(registry, record("Point", x="long")), [{"x": 1}] * 30)
    with live(cluster.url(topic), schema_registry=registry.url, output=output, rejects=rejects):
        eventually(lambda: len(lines(output)) == 30)
        registry.fault = fault
        cluster.produce(topic, newer)
        eventually(lambda: registry.faults_served >= 2)
        registry.fault = None
        eventually(lambda: len(lines(output)) == 60)
    assert [line["position"] for line in lines(output)] == positions(topic, 60, 1)
    assert not lines(rejects)
    assert "Cannot reach the schema registry" in caplog.text


def test_a_run_can_be_stopped_in_an_outage_and_carries_on_later(
    cluster, topic, registry, live, run, tmp_path
):
    cluster.produce(topic, plain_points(registry, 30))
    registry.fault = 503
    with live(
        cluster.url(topic), OnlineKMeans(1), schema_registry=registry.url, state=tmp_path / "s"
    ):
        eventually(lambda: registry.faults_served)
    registry.fault = None
    assert len(run(state=tmp_path / "s")[0]) == 30


@pytest.mark.parametrize("fault", [503, "drop"])
def test_an_outage_inside_a_decoder_rejects_nothing(cluster, topic, registry, run, fault, tmp_path):
    cluster.produce(topic, [*plain_points(registry, 30), {"value": b"\0\0\0\0\x63junk"}])
    theirs = AvroDeserializer(registry.client(), conf=BY_TOPIC)
    context = SerializationContext("events", "value")
    options = {"schema_registry": None, "decoder": lambda value: theirs(value, context)}
    registry.fault = fault
    with pytest.raises(RunError, match="outside the message"):
        run(state=tmp_path / "state", **options)
    registry.fault = None
    verdicts, rejects = run(state=tmp_path / "state", **options)
    assert (len(verdicts), [line["position"] for line in rejects]) == (30, [f"{topic}/0/30"])


def test_credentials_are_used_and_kept_secret(
    cluster, topic, registry, run, engine, caplog, monkeypatch, tmp_path
):
    caplog.set_level(logging.DEBUG)
    cluster.produce(topic, plain_points(registry, 30))
    registry.credentials = "key:horse/battery+1"
    with pytest.raises(RunError, match=r"401\. Check its credentials") as raised:
        run(schema_registry=registry.url.replace("://", "://key:wrong-horse@"))
    assert "horse" not in str(raised.value)

    url = registry.url.replace("://", f"://{registry.credentials}@")
    assert len(run(schema_registry=url, state=tmp_path / "state")[0]) == 30
    assert "horse" not in caplog.text + repr(engine(schema_registry=url).options)
    with zipfile.ZipFile(tmp_path / "state" / "snapshot.zip") as snapshot:
        assert not any(b"horse" in snapshot.read(name) for name in snapshot.namelist())

    name = "STREAM_CLUSTER_KAFKA_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO"
    monkeypatch.setenv(name, registry.credentials)
    assert len(run()[0]) == 30
