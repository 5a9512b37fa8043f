"""What a message's value may hold besides one JSON record."""

import base64
import json
from contextlib import closing

import pytest
from brokers import eventually, lines, positions

from stream_cluster import Detector, IncrementalDBSCAN, OnlineKMeans
from stream_cluster.kafka import KafkaSource


@pytest.fixture
def client():
    """The clients differ only before values are read, so one will do."""
    return "confluent"


def batches(wrap):
    """Thirty messages of one to four records, whose times interleave across three partitions."""
    messages, expected = [], []
    for n in range(30):
        count, times = 1 + n % 4, [1.7e9 + 100 * (n // 3) + 3 * i + n % 3 for i in range(4)]
        rows = [{"at": at, "x": n + i / 10} for i, at in enumerate(times[:count])]
        messages.append({"partition": n % 3, "value": json.dumps(wrap(rows))})
        for i, row in enumerate(rows):
            expected.append((row["at"], f"{n % 3}/{n // 3}" + f"/{i}" * (count > 1), row["x"]))
    return messages, [row[1:] for row in sorted(expected)]


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda rows: rows, {}),
        (lambda rows: {"sender": "a", "items": rows}, {}),
        (lambda rows: {"a": {"b": rows}, "c": [{"x": 0}]}, {"records": "a.b"}),
    ],
)
def test_each_record_of_a_message_has_its_own_position_across_restarts(
    cluster, topic, engine, wrap, options, tmp_path
):
    messages, expected = batches(wrap)
    cluster.produce(topic, messages)
    options = options | {"time": "at", "features": "x", "keep": "x", "state": tmp_path}

    found = []
    for limit in (5, 1, 23, None):  # these stop inside messages
        for verdict in engine(limit=limit, batch_size=7, **options).stream(cluster.url(topic)):
            found.append((verdict.position.partition("/")[2], verdict.fields["x"]))

    assert found == expected


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("level=info took={} msg=done", {"features": "took"}),
        (
            '10.0.0.1 - - [01/Mar/2024:12:00:00 +0000] "GET / HTTP/1.1" 200 {}',
            {"features": "bytes"},
        ),
        ("job took {} ms", {"pattern": r"took (?P<ms>\d+)"}),
    ],
)
def test_lines_of_logs(cluster, topic, engine, line, options):
    cluster.produce(topic, [{"value": line.format(100 + n * 7 % 21)} for n in range(21)])
    report = engine(OnlineKMeans(1), **options).run(cluster.url(topic))
    assert (report.events, list(report.clusters[0].center)) == (21, pytest.approx([107]))


def test_a_stray_first_line_does_not_decide_the_format_of_a_live_topic(cluster, engine):
    topic = cluster.topic(1)
    with closing(KafkaSource(cluster.url(topic), engine(until_end=False).options)) as source:
        for message in ({"value": "hello there"}, {"value": {"x": 1}}):
            cluster.produce(topic, [message])
            while not len(records := source.read(10)):
                pass
        assert records.parsed([0]) == [{"x": 1}]


@pytest.mark.slow
def test_plain_text_that_trickles_into_a_new_topic_is_all_judged(cluster, live, tmp_path):
    topic, output = cluster.topic(1), tmp_path / "out.jsonl"
    with live(cluster.url(topic), Detector(), output=output):
        for n in range(12):
            cluster.produce(topic, [{"value": f"the worker has finished its job number {n}"}])
            eventually(lambda n=n: len(lines(output)) == n + 1)
    assert [line["position"] for line in lines(output)] == positions(topic, 12, 1)


def change(op, before=None, after=None):
    source = {"connector": "postgresql", "lsn": 1000 + len(str(after))}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1}


def with_schema(payload):
    """As Connect's JSON converter writes by default, with a decimal's digits in base64."""
    decimal = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    fields = [decimal | {"field": "x", "parameters": {"scale": "2"}}]
    if row := payload.get("after"):
        digits = round(100 * row["x"]).to_bytes(2, signed=True)
        payload = payload | {"after": row | {"x": base64.b64encode(digits).decode()}}
    schema = {"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": fields}]}
    return {"schema": schema, "payload": payload}


def debezium(wrap=lambda payload: payload):
    rows = [{"id": n, "x": n - 1.25, "at": 1.7e9 + n} for n in range(5)]
    values = [change("r", after=row) for row in rows]
    values += [change("u", rows[0], rows[0] | {"x": 9.5, "at": 1.7e9 + 9})]
    values += [change("d", before=rows[1]), None, change("d", before={"id": 3, "x": None}), None]
    ids = [0, 1, 2, 3, 4, 0, 1, 1, 3, 3]
    return [
        {"key": json.dumps(wrap({"id": id_})), "value": value and wrap(value)}
        for id_, value in zip(ids, values, strict=True)
    ]


@pytest.mark.parametrize("wrap", [lambda payload: payload, with_schema])
@pytest.mark.parametrize("entity", ["id", "@key"])
def test_debezium_gives_its_rows_and_a_delete_removes_a_point(cluster, engine, wrap, entity):
    topic, model = cluster.topic(1), IncrementalDBSCAN(window="1m")
    cluster.produce(topic, debezium(wrap))

    report = engine(model, entity=entity, time="at", features="x").run(cluster.url(topic))

    assert sorted(model.points().X.ravel()) == [0.75, 2.75, 9.5]
    assert (report.events, report.rejected, report.late) == (10, 0, 0)


def test_without_an_entity_a_delete_is_rejected_and_the_envelope_is_no_feature(
    cluster, engine, tmp_path
):
    topic, model = cluster.topic(1), OnlineKMeans(1)
    cluster.produce(topic, [*debezium(), {"value": change("t")}])
    report = engine(model, ignore="id", rejects=tmp_path / "bad.jsonl").run(cluster.url(topic))
    assert (report.events, report.rejected, model.feature_names) == (6, 5, ("x",))
    assert "--entity" in lines(tmp_path / "bad.jsonl")[0]["reason"]


def test_an_option_that_names_part_of_the_envelope_keeps_it(cluster, engine):
    topic = cluster.topic(1)
    cluster.produce(topic, debezium()[:6])
    report = engine(OnlineKMeans(1), features="after.x", where="op=u").run(cluster.url(topic))
    assert (report.events, list(report.clusters[0].center)) == (1, [9.5])


def test_a_position_may_keep_connect_s_types_encoded(cluster, engine):
    """That of a model which learnt them so."""
    topic = cluster.topic(1)
    day = {"type": "int32", "name": "io.debezium.time.Date", "field": "day"}
    value = {"schema": {"type": "struct", "fields": [day]}, "payload": {"day": 19783}}
    cluster.produce(topic, [{"value": value}])
    with closing(KafkaSource(cluster.url(topic), engine().options)) as source:
        source.seek(source.position() | {"connect_types": False})
        while not len(records := source.read(10)):
            pass
        assert records.parsed([0]) == [{"day": 19783}]


def test_a_field_that_the_run_chose_costs_no_message(cluster, engine):
    topic, model = cluster.topic(1), IncrementalDBSCAN(1.0)
    values = [{"x": n % 7 / 2, "y": n % 3 / 2, "z": 0.5} for n in range(30)]
    values += [{"x": "A17", "y": 0.5, "z": 0.5}, {"other": "kind"}]
    cluster.produce(topic, [{"value": json.dumps(value).encode()} for value in values])
    report = engine(model).run(cluster.url(topic))
    assert (report.events, report.rejected, len(model.points().X)) == (32, 0, 31)
