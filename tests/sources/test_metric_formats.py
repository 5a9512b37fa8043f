"""What each line or message of a format of metrics is read as."""

import json
import math
import random

import pytest
from metric_files import START, STREAMS, WRITERS, attributes, export, lines, readings
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Summary, generate_latest
from prometheus_client import parser as text_parser
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.openmetrics import parser as openmetrics_parser
from reading import opened, saved
from running import run

from stream_cluster import Detector, Engine
from stream_cluster.errors import UsageError
from stream_cluster.formats import streams
from stream_cluster.formats.records import Wanted

ODD = ["a", "é", "日", " ", ",", "=", '"', "\\", "{", "}", "#", "n", "1"]


def records_of(path, **options):
    """Each record whole, having checked that its fields read the same in columns."""
    source, found = opened(path, **options)[0], []
    while (batch := source.read(1000)) is not None:
        records = batch.parsed(range(len(batch)))
        for name in {name for record in records for name in record or ()}:
            numbers, texts, _ = batch.columns(Wanted({name: None}, [name]))
            for record, number, text in zip(records, numbers[:, 0], texts[name], strict=True):
                value = (record or {}).get(name)
                if isinstance(value, int | float):
                    assert number == pytest.approx(float(value), rel=1e-15)
                elif record and isinstance(value, str | None):
                    assert (text or "").replace("NaN", "") == (value or "")
        found += records
    source.close()
    return found


def read(folder, text, **options):
    return records_of(saved(folder, text), **options)


def odd_text(chance):
    return "x" + "".join(chance.choices(ODD, k=4)) + "y"


@pytest.mark.parametrize(
    ("write", "parser"),
    [
        (generate_latest, text_parser),
        (openmetrics.generate_latest, openmetrics_parser),
    ],
    ids=["text", "openmetrics"],
)
def test_an_exposition_is_read_as_prometheus_client_reads_it(tmp_path, write, parser):
    chance, registry = random.Random(0), CollectorRegistry()
    counter = Counter("requests", "With a\nbreak.", ["path", "code"], registry=registry)
    gauge = Gauge("queue.größe", "Its name needs quotes.", ["k8s.pod"], registry=registry)
    histogram = Histogram("wait_seconds", "", ["path"], registry=registry, buckets=[1, 2])
    Summary("size_bytes", "", registry=registry).observe(7)
    for value in (0, -1.5, 1e300, 2.5e-9, math.inf, -math.inf, math.nan):
        counter.labels(odd_text(chance) + "\n", "200").inc(3, {"trace": "a} 5"})
        gauge.labels(odd_text(chance)).set(value)
        histogram.labels(odd_text(chance)).observe(1.5)
    text = write(registry, "allow-utf-8").decode()

    found = read(tmp_path, text * 2)

    families = parser.text_string_to_metric_families(text)
    expected = [
        {"__name__": one.name, **one.labels, "value": spelled(one.value)}
        for family in families
        for one in family.samples
    ]
    assert "queue.größe" in text
    assert [{n: v for n, v in one.items() if n[0] != "@"} for one in found] == expected * 2
    assert len({one["@series"] for one in found}) == len(expected)


def spelled(value):
    return value if math.isfinite(value) else None if math.isnan(value) else str(value)


@pytest.mark.parametrize("block_bytes", [16, 2**20])
def test_only_a_declaration_makes_a_counter(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    families = {
        "a counter": ["a", "a_total", "other_total"],
        "b summary": ['b{quantile="1"}', "b_sum", "b_count"],
        "c_total gauge": ["c_total"],
        '"d.e" counter': ['{"d.e_total"}'],
    }
    text = "".join(
        f"# TYPE {family}\n# HELP x y\n" + "".join(f"{name} 1\n" for name in names)
        for family, names in families.items()
    )
    counters = [one["__name__"] for one in read(tmp_path, text * 20) if "@type" in one]
    assert counters == ["a", "a_total", "b_sum", "b_count", "d.e_total"] * 20


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("up 1 1772409600500", {"@series": "up", "time": START + 0.5}),
        ("up 1 1772409600.5", {"time": START + 0.5}),
        ("up 1 15000", {"time": 15}),
        ("up 1 -3000", {"time": -3}),
        ('  up { b = "2" ,\ta="1", }\t+1e0  1772409600000 ', {"@series": 'up{a="1",b="2"}'}),
        ('up{a=""}1', {"@series": "up"}),
        ('{a="1","up"} 1', {"@series": 'up{a="1"}'}),
        ('up 1 # {id="7"} 5 1772409600', {"@series": "up", "time": None}),
        ('up{time="x",value="y"} 1', {"exported_time": "x", "exported_value": "y", "time": None}),
        ('up_bucket{le="5"} 1', {"@type": "bucket"}),
        ("jobs_created 1", {"@type": None}),
    ],
)
def test_lines_of_prometheus(tmp_path, line, expected):
    (record,) = read(tmp_path, f"# TYPE up gauge\n{line}\n")
    assert {name: record.get(name) for name in [*expected, "value"]} == expected | {"value": 1}


def test_points_of_influx_come_back_as_they_were_written(tmp_path):
    def escaped(text, special):
        return "".join("\\" * (letter in special + "\\") + letter for letter in text)

    def written(value):
        if isinstance(value, str):
            return '"' + escaped(value, '"') + '"'
        return f"{value}i" if type(value) is int else str(value)

    chance, points, expected = random.Random(0), [], []
    keys = [odd_text(chance) for _ in range(8)]
    for step in range(40):
        name, tags = odd_text(chance), {key: odd_text(chance) for key in chance.sample(keys[:4], 2)}
        values = [chance.gauss(0, 1e9), -step, step % 2 == 0, odd_text(chance) + ",a=1 2"]
        fields = dict(zip(keys[4:], values, strict=True))
        head = [escaped(name, ", ")]
        head += (f"{escaped(key, ',= ')}={escaped(tag, ',= ')}" for key, tag in tags.items())
        body = (f"{escaped(key, ',= ')}={written(value)}" for key, value in fields.items())
        points.append(f"{','.join(head)} {','.join(body)} {START + step}250000000\n")
        expected.append({"__name__": name, "time": pytest.approx(START + step + 0.25, abs=1e-6)})
        expected[-1] |= tags | fields

    found = read(tmp_path, "".join(points), format="influx")

    assert [{n: v for n, v in one.items() if n != "@series"} for one in found] == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((f"m,a=b v=1 {START * 10**power}", {"time": START}) for power in (0, 3, 6, 9)),
        ("m,a=b v=1 -2000000000", {"time": -2}),
        ("m v=1", {"@series": "m", "v": 1, "time": None}),
        ("m,b=2,a=1 v=1", {"@series": 'm{a="1",b="2"}', "a": "1"}),
        ("m,a=b u=18446744073709551615u,t=T,f=f", {"u": 2**64 - 1, "t": True, "f": False}),
        ('m,a=b s="t",n="5i",e=""', {"s": "t", "n": "5i", "e": ""}),
        (r"m,path=C:\temp v=1.e+3", {"path": r"C:\temp", "v": 1000}),
    ],
)
def test_lines_of_influx(tmp_path, line, expected):
    (record,) = read(tmp_path, f"# a comment\n\n{line}\r\n")
    assert {name: record.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (
            "m,a=b value=1",
            ["m,a=b", "m value=NaN", 'm value="open', "m,a=1,a=2 value=1", "m v=1 x"],
        ),
        ('m{a="b"} 1', ["m", 'm{a="b} 1', 'm{a="1",a="2"} 1', '{a="b"} 1', "m one", "m 1 2 3"]),
    ],
)
def test_a_bad_line_of_metrics_spoils_only_itself(tmp_path, good, bad):
    text = "".join(f"{good}\n{good}\n{line}\n" for line in bad).encode() + b"\xff 1\n"
    result = run(saved(tmp_path, text), features="value")
    assert len(result.rows) == 2 * len(bad)
    assert [one["position"] for one in result.rejects][:-1] == list(range(2, 3 * len(bad), 3))
    assert all("such as name" in one["reason"] for one in result.rejects[:-1])


@pytest.mark.parametrize(
    "text",
    [
        'INFO user="ann"\nWARN user="bob"\n',
        "level=1 took=2\nlevel=1 took=3\n",
        "2026-03-02T00:00:00Z took=2\n2026-03-02T00:00:01Z took=3\n",
        "ann 1\nbob 2\n",
        "sensor reading\nroom_a 1\nroom_b 2\n",
        '{"metric":{"a":"b"},"value":1}\n{"metric":{"a":"b"},"value":2}\n',
        '{"name":"a","fields":{"x":1},"timestamp":1,"user":"ann"}\n' * 2,
    ],
)
def test_what_only_looks_like_metrics_is_not(tmp_path, text):
    assert [name for one in read(tmp_path, text) for name in one if name == "@series"] == []


AT = {"timeUnixNano": f"{START}000000000"}


@pytest.mark.parametrize(
    ("kind", "temporality", "point", "expected"),
    [
        ("gauge", None, {"asInt": "-7"}, {"value": -7}),
        ("gauge", None, {"asDouble": "NaN"}, {"value": None}),
        ("gauge", None, {"asDouble": "-Infinity"}, {"value": "-Infinity"}),
        ("sum", 2, {"asInt": 7, "flags": 1}, {"value": None}),
        ("sum", 1, {"asDouble": 0}, {"value": 0}),
        (
            "histogram",
            2,
            {"count": "4", "sum": 6, "max": 3},
            {"count": 4, "sum": 6, "@type": "counter"},
        ),
        ("histogram", 1, {"count": "4", "sum": 6}, {"count": 4, "sum": 6, "mean": 1.5}),
        ("exponentialHistogram", "AGGREGATION_TEMPORALITY_DELTA", {}, {"count": 0, "sum": 0}),
        (
            "summary",
            None,
            {"count": 1, "sum": 2, "quantileValues": [{}, {"quantile": 0.99, "value": 5}]},
            {"count": 1, "sum": 2, "p0": 0, "p99": 5},
        ),
    ],
)
def test_points_of_otlp(tmp_path, kind, temporality, point, expected):
    data = {"dataPoints": [point | AT], "aggregationTemporality": temporality}
    found = read(tmp_path, lines([export({"name": "m", kind: data})]), format="otlp")
    assert found == [{"@series": "m", "__name__": "m", "time": START} | expected]


def test_the_resource_and_the_scope_are_part_of_a_series(tmp_path):
    own = [*attributes({"zone": "x"}), {"key": "code", "value": {"intValue": "200"}}]
    metric = {"name": "a.b", "gauge": {"dataPoints": [{"attributes": own, "asInt": "1"}]}}
    message = export(metric, resource={"service.name": "shop", "zone": "y"})
    message["resourceMetrics"][0]["scopeMetrics"][0]["scope"]["name"] = "lib"
    (record,) = read(tmp_path, lines([message]))
    labels = 'code="200",zone="x",service.name="shop",exported_zone="y",otel.scope.name="lib"'
    assert (record["@series"], record["service.name"]) == (f"a.b{{{labels}}}", "shop")


def test_logs_of_otlp_may_come_among_its_metrics_and_damage(tmp_path):
    logs = [
        AT | {"severityNumber": 17, "body": {"stringValue": "disk full"}, "traceId": "ab"},
        {
            "observedTimeUnixNano": START * 10**9,
            "severityText": "Notice",
            "body": {"kvlistValue": {"values": attributes({"a": "b"})}},
            "attributes": [{"key": "n", "value": {"arrayValue": {"values": [{"intValue": "1"}]}}}],
        },
    ]
    resource = {"attributes": attributes({"service.name": "shop", "host.name": "a"})}
    messages = [
        {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": logs}]}]},
        {"resourceMetrics": [{"scopeMetrics": 5}]},
        export(),
        export(*({"name": "m", "gauge": {"dataPoints": [{"asInt": n}]}} for n in ("x", "1"))),
    ]

    cut, first, second, *damaged, sample = read(tmp_path, '"a":1}]}\n' + lines(messages))

    shared = {"@series": 'logs{service.name="shop"}', "__name__": "logs", "time": START}
    shared |= {"service.name": "shop", "host.name": "a"}
    assert first == shared | {"level": "ERROR", "message": "disk full", "trace_id": "ab"}
    assert second == shared | {"level": "Notice", "body": {"a": "b"}, "n": [1]}
    assert (cut, damaged, sample["value"]) == (None, [None, None], 1)


def test_an_instant_query_gives_numbers_and_native_histograms(tmp_path):
    result = [
        {"metric": {}, "value": [START, "2"]},
        {"metric": {"a": "b"}, "histogram": [START, {"count": "3", "sum": "4", "buckets": []}]},
    ]
    assert read(tmp_path, json.dumps({"data": {"result": result}}), format="prometheus") == [
        {"@series": "{}", "time": START, "value": "2"},
        {"@series": '{a="b"}', "a": "b", "time": START, "count": "3", "sum": "4"},
    ]


@pytest.mark.parametrize(
    "message",
    [
        '{"other":DEEP}',
        '{"resourceMetrics":[{"resource":{"attributes":DEEP},"scopeMetrics":[{}]}]}',
        '{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"stringValue":DEEP}}]}]}]}',
    ],
)
def test_a_very_deep_message_is_one_reject(tmp_path, message):
    deep = message.replace("DEEP", "[" * 900 + "]" * 900)
    result = run(saved(tmp_path, STREAMS["otlp"](readings(2)) + deep))
    assert (len(result.rows), len(result.rejects)) == (4, 1)


def test_answers_may_follow_one_that_was_empty(tmp_path):
    results = [[], [{"metric": {"a": "b"}, "value": [START, "2"]}]]
    text = lines({"data": {"resultType": "vector", "result": one}} for one in results)
    assert [one["@series"] for one in read(tmp_path, text)] == ['{a="b"}']


def test_a_resource_that_is_too_long_to_copy_is_one_reject(tmp_path):
    metric = {"name": "m", "gauge": {"dataPoints": [{"asInt": "1"}] * 3}}
    text = lines([export(metric), export(metric, metric, resource={"a": "b" * 20_000})])
    result = run(saved(tmp_path, text))
    assert (len(result.rows), len(result.rejects)) == (3, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAMS)
def test_mangled_metrics_spoil_no_other_line(tmp_path, name):
    chance, good = random.Random(0), STREAMS[name](list(readings())).encode()
    signs = [one.encode() for one in (*ODD, "\r", "\0", "\t", "[", "]", "null", "1e999", "9" * 40)]
    mangled = [bytearray(chance.choice(good.splitlines())) for _ in range(1500)]
    for line in mangled:
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(line) + 1)
            line[at : at + chance.randint(0, 3)] = chance.choice([*signs, b"\xff", b""])
    path = saved(tmp_path, good + b"\n".join([*mangled, good]))

    found = [
        [(one.key, one.position) for one in Engine(Detector(), batch_size=size).stream(path)]
        for size in (100_000, 400)
    ]

    assert found[0] == found[1]
    assert [key for key, _ in found[0][-200:]] == [key for key, _ in found[0][:200]]


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("name", WRITERS)
def test_a_clusterer_takes_the_values_and_no_label(tmp_path, name):
    samples = list(readings(30))
    result = run(saved(tmp_path, WRITERS[name](samples)))
    assert result.centre == pytest.approx([sum(load for *_, load in samples) / len(samples)])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("servers.web1.load 0.5 1772409600\n" * 3, "Graphite"),
        ("load;host=a 0.5 1772409600\n", "Graphite"),
        ("api.requests:1|c|#host:a\n", "StatsD"),
        ("put sys.load 1772409600 0.5 host=a\n", "OpenTSDB"),
        ("PUTVAL web1/load/load interval=10 N:0.5\n", "collectd"),
        (b"ZBXD\x01\x02\0\0\0\0\0\0\0{}", "Zabbix"),
        (b"\0\0\0\x1c\n\x1a\n\x18\n\x16\n\x0cservice.name\x12\x06\n\x04shop", "OTLP in protobuf"),
        (b"\x24\x8c\n\x22\n\x0e\n\x08__name__\x12\x02up", "remote write"),
        (b'\x1b\n\x02up\x12\x06Is up.\x18\x01"\x0b\x12\t\t\0\0\0\0\0\0\xf0?', "in protobuf"),
        ('{"resourceSpans":[{"scopeSpans":[]}]}\n', "traces"),
        ('{"status":"error","errorType":"bad_data","error":"parse"}', "query that failed"),
    ],
)
def test_other_formats_of_metrics_are_refused_by_name(tmp_path, content, name):
    with pytest.raises(UsageError, match=f"this is .*{name}"):
        run(saved(tmp_path, content))


def test_other_json_is_refused_as_otlp(tmp_path):
    with pytest.raises(UsageError, match="not OTLP"):
        run(saved(tmp_path, '{"x":1}\n{"x":2}\n'), format="otlp")
