"""`watch` on metrics, with no options: each series has its own past."""

import os
import threading

import numpy as np
import pytest
from metric_files import (
    SPIKE,
    START,
    STEP,
    STREAMS,
    WRITERS,
    attributes,
    export,
    lines,
    readings,
    telegraf_sample,
)
from paging import Pager, having, incidents
from reading import saved
from webhooks import Hook

from stream_cluster import Detector, Engine

B = 'cpu{core="0",host="b"}'


def opened(lines):
    return [line["key"] for line in having("open", lines)]


def through_a_pipe(folder, text):
    os.mkfifo(path := folder / "pipe")
    threading.Thread(target=path.write_text, args=(text,), daemon=True).start()
    return path


def watched(source, **options):
    """The keys that paged, the number of events, and the rejects."""
    pager, rejects = Pager(), source.with_name("rejects")
    report = Engine(Detector(), observers=[pager], rejects=rejects, **options).run(source)
    return opened(pager.lines), report.events, rejects.read_text()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("name", WRITERS)
def test_a_value_that_is_usual_for_another_series_pages(tmp_path, name):
    assert watched(saved(tmp_path, WRITERS[name](readings()))) == ([B], 1200, "")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("name", STREAMS)
def test_in_a_pipe_a_label_that_appears_late_makes_a_new_series(tmp_path, name):
    def later(time, labels, load):
        if time >= START + 300 * STEP and labels["host"] == "a":
            yield time, labels | {"shard": "7"}, load * (100 if time == START + 500 * STEP else 5)

    samples = [one for sample in readings() for one in (sample, *later(*sample))]
    paged = [B, 'cpu{core="0",host="a",shard="7"}']
    assert watched(through_a_pipe(tmp_path, STREAMS[name](samples))) == (paged, 1500, "")


@pytest.mark.slow
@pytest.mark.parametrize("is_live", [False, True])
def test_options_may_name_a_label_that_comes_late(tmp_path, is_live, caplog):
    text = 'up 1\nup{host="a"} 1\n' * 5100 + 'up{host="b",shard="7"} 1\nup{shard="8"} 1\n'
    source = through_a_pipe(tmp_path, text) if is_live else saved(tmp_path, text)
    engine = Engine(Detector(), format="prometheus", where="shard!=8", keep="shard")
    verdicts = list(engine.stream(source))
    assert (len(verdicts), verdicts[-1].fields["shard"]) == (10_201, "7")
    assert "None of the first series has a label 'shard'" in caplog.text


def test_a_series_without_a_label_of_the_key_has_an_empty_one(tmp_path):
    path = saved(tmp_path, 'up{host="a",pod="1"} 1\nup{host="a",pod="2"} 1\nup 1\n')
    verdicts = Engine(Detector(), key="__name__,host").stream(path)
    assert [verdict.key for verdict in verdicts] == ["up,a", "up,a", "up,"]


def test_telegraf_samples_may_come_from_python():
    assert opened(incidents(telegraf_sample(*one) for one in readings())) == [B]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("name", ["influx", "prometheus", "telegraf", "otlp"])
def test_labels_are_fields(tmp_path, name):
    """Host b also falls silent, when there is no record to take its labels from."""
    samples = [one for one in readings() if one[1]["host"] == "a" or one[0] < START + 520 * STEP]
    path = saved(tmp_path, WRITERS[name](samples))
    host = "tags.host" if name == "telegraf" else "host"

    assert opened(incidents(path)) == [B, B]
    assert opened(incidents(path, mute=f"{host}=b")) == []
    assert opened(incidents(path, where=f"{host}=a")) == []
    assert opened(incidents(path, key=host)) == ["b", "b"]
    assert opened(incidents(path, mute=f"{host}=b", every="1m")) == []
    verdict = next(iter(Engine(Detector(), keep=host).stream(path)))
    assert verdict.fields[host] == "a"


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("name", STREAMS)
def test_a_run_that_stops_inside_a_scrape_carries_on(tmp_path, name):
    path = saved(tmp_path, STREAMS[name](readings()))
    parts = [incidents(path, state=tmp_path / "s", limit=limit) for limit in (301, None)]
    assert parts[0] + parts[1] == incidents(path)


@pytest.mark.slow
def test_each_label_is_one_in_alertmanager(tmp_path):
    samples = [
        (time, labels | {"k8s.pod": "p"}, load) for time, labels, load in readings(SPIKE + 2)
    ]
    with Hook() as hook:
        address = f"alertmanager://127.0.0.1:{hook.server_port}"
        Engine(Detector(), notify=address).run(saved(tmp_path, STREAMS["influx"](samples)))
    own = {"metric": "cpu", "core": "0", "host": "b", "k8s_pod": "p"}
    about = {"alertname": "StreamCluster", "feature": "load", "change": "up"}
    assert hook.taken[0][0]["labels"] == own | about


def requests(steps=600):
    """For each step, the seconds that its requests took. They are slow from SPIKE for a while."""
    random = np.random.default_rng(1)
    for step in range(steps):
        slowness = 10 if SPIKE <= step < SPIKE + 5 else 1
        yield step, slowness * random.uniform(0.05, 0.15, random.integers(90, 110))


def test_a_slow_histogram_pages_once_and_a_restart_never(tmp_path):
    text, taken, created = "", np.empty(0), START
    for step, seconds in requests():
        if step == 200:
            taken, created = np.empty(0), START + STEP * step
        taken = np.append(taken, seconds)
        values = {f'bucket{{le="{edge}"}}': np.sum(taken <= edge) for edge in (0.1, 0.2, np.inf)}
        values |= {"sum": taken.sum(), "count": len(taken), "created": created}
        text += "".join(f"wait_{n} {v} {START + STEP * step}000\n" for n, v in values.items())
    path = saved(tmp_path, text)

    assert watched(path) == (["wait_sum"], 1200, "")
    assert 'wait_bucket{le="0.2"}' in opened(incidents(path, where="@type=bucket"))


@pytest.mark.parametrize("temporality", [1, 2], ids=["delta", "cumulative"])
def test_a_slow_histogram_of_otlp_pages_once(tmp_path, temporality):
    messages, count, total = [], 0, 0.0
    for step, seconds in requests():
        if temporality == 1 or step == 200:
            count, total = 0, 0.0
        count, total = count + len(seconds), total + seconds.sum()
        point = {"count": str(count), "sum": total, "timeUnixNano": (START + STEP * step) * 10**9}
        data = {"aggregationTemporality": temporality, "dataPoints": [point]}
        messages.append(export({"name": "wait", "histogram": data}))
    assert watched(saved(tmp_path, lines(messages))) == (["wait"], 600, "")


def scrapes(kind, values):
    """Among enough series that a new one would wait for its model."""
    others = "".join(f'up{{n="{n}"}} 1\n' for n in range(100))
    return others + "".join(f"# TYPE a_total {kind}\na_total {value}\n" for value in values)


def sums(kind, values):
    def message(value):
        data = {"aggregationTemporality": 2, "isMonotonic": kind == "counter"}
        return export({"name": "a_total", "sum": data | {"dataPoints": [{"asInt": value}]}})

    return lines(map(message, values))


@pytest.mark.parametrize("write", [scrapes, sums])
@pytest.mark.parametrize("batch_size", [pytest.param(5, marks=pytest.mark.slow), 10_000])
@pytest.mark.parametrize(("kind", "paged_at"), [("counter", 450), ("gauge", 300)])
def test_a_declared_counter_may_be_reset_before_it_ever_rose(
    tmp_path, write, batch_size, kind, paged_at
):
    values = [40] * 300 + [0] * 150 + [500] * 10
    path = saved(tmp_path, write(kind, values))
    first = incidents(path, batch_size=batch_size, format=None if write is sums else "prometheus")[
        0
    ]
    assert first["position"] == paged_at + (100 if write is scrapes else 0)


def test_a_new_line_in_the_logs_of_otlp_pages(tmp_path):
    def message(step):
        text = "database connection refused" if step == 1500 else f"served item {step} in 5 ms"
        line = {"timeUnixNano": (START + step) * 10**9, "body": {"stringValue": text}}
        resource = {"attributes": attributes({"service.name": "shop"})}
        return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [line]}]}]}

    (line,) = having("open", incidents(saved(tmp_path, lines(map(message, range(1600))))))
    assert line["text"].startswith('logs{service.name="shop"}: message is "database connection')


@pytest.mark.parametrize("is_live", [False, True])
def test_no_sample_is_rejected_for_a_missing_time_or_reading(tmp_path, is_live):
    others = 'wait{quantile="0.5"} NaN\nlimit 1.8e19\nstatus 200\n'
    text = STREAMS["prometheus"](readings()).replace("# HELP", others + "# HELP")
    source = through_a_pipe(tmp_path, text) if is_live else saved(tmp_path, text)
    assert watched(source) == ([B], 3000, "")


@pytest.mark.parametrize("is_live", [False, True])
def test_each_measurement_has_its_own_fields_even_over_several_lines(tmp_path, is_live):
    """As Telegraf writes them. The disk's tag is a number that never changes."""
    random, text = np.random.default_rng(2), ""
    for step in range(600):
        load, used, free = random.uniform(0.9, 1.1, 3) * [50 if step == 500 else 1, 70, 900]
        points = [
            f"system,host=a load1={load},n_cpus=4i",
            f"system,host=a uptime={STEP * step}i",
            f'system,host=a uptime_format="{step // 60}:{step % 60:02}"',
            f"mem,host=a used={used}",
            f"disk,host=a,slot=2 used={free},ok={step != SPIKE}",
        ]
        text += "".join(f"{point} {START + STEP * step}000000000\n" for point in points)
    source = through_a_pipe(tmp_path, text) if is_live else saved(tmp_path, text)
    assert watched(source) == (['disk{host="a",slot="2"}', 'system{host="a"}'], 3000, "")
