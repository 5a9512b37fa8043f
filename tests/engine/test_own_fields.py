"""Under a detector each key has its own fields, which may come late or change with a restart."""

import json
import logging

import numpy as np
import polars as pl
import pytest
from toy_models import Powers

from stream_cluster import Detector, Engine, load, snapshot
from stream_cluster.engine import read_state
from stream_cluster.errors import UsageError

START = 1_700_000_000
MEASUREMENTS = {"cpu": ["idle", "user"], "mem": ["used"], "disk": ["free", "reads", "used"]}


def noise(count, seed):
    return (50 + np.random.default_rng(seed).normal(size=count)).round(3).tolist()


def telegraf(rounds):
    """Near the end, the disk of host b jumps."""
    values = iter(noise(12 * rounds, 0))
    rows = [
        {
            "fields": {field: next(values) for field in fields},
            "name": name,
            "tags": {"host": host, "slot": "1"},
            "timestamp": START + 10 * step,
        }
        for step in range(rounds)
        for host in "ab"
        for name, fields in MEASUREMENTS.items()
    ]
    rows[-7]["fields"]["reads"] = 500
    return rows


def with_late_field(first, count=None):
    """`queue` begins at record `first`, and jumps 20 records before the end."""
    count = count or first + 400
    rows = [{"t": START + 10 * at, "cpu": cpu} for at, cpu in enumerate(noise(count, 1))]
    for row, value in zip(rows[first:], noise(count, 2), strict=False):
        row["queue"] = value
    rows[-20]["queue"] = 500
    return rows


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def blamed(path):
    return [(line["position"], line["features"][0]["name"]) for line in lines_of(path)]


def names_of(engine):
    return {key: model.feature_names for key, model in engine.models.items()}


def judged(source, **options):
    verdicts = Engine(Detector(), **options).stream(source)
    return [(one.score, one.anomaly, list(one.missing)) for one in verdicts]


@pytest.mark.parametrize("key", ["name,tags.host", None])
def test_each_key_is_judged_as_if_it_were_alone(key, write_log, tmp_path):
    rows = telegraf(120)
    engine = Engine(Detector(), key=key, incidents=tmp_path / "incidents")
    verdicts = list(engine.stream(write_log(rows)))
    assert len(verdicts) == len(rows)
    assert not any(one.missing for one in verdicts)
    for place, fields in enumerate([*MEASUREMENTS.values()] * 2):
        own, model = rows[place::6], engine.models[verdicts[place].key]
        names = [name.removeprefix("fields.") for name in model.feature_names]
        assert sorted(names) == fields
        values = [[row["fields"][name] for name in names] for row in own]
        alone = Detector().update(values, times=[row["timestamp"] for row in own])
        scores = np.array([one.score for one in verdicts[place::6]], float)
        np.testing.assert_array_equal(scores, alone.scores)
    opened = [line for line in lines_of(tmp_path / "incidents") if line["status"] == "open"]
    assert [line["key"] for line in opened] == [verdicts[-7].key]
    assert "fields.reads is 500" in opened[0]["text"]


def test_named_features_are_all_that_any_key_has():
    options = {"key": "name,tags.host", "features": "fields.user,fields.used,fields.free"}
    engine = Engine(Detector(), **options)
    assert engine.run(telegraf(20)).rejected == 0
    assert {key: names for key, names in names_of(engine).items() if key.endswith("a")} == {
        "cpu,a": ("fields.user",),
        "mem,a": ("fields.used",),
        "disk,a": ("fields.used", "fields.free"),
    }
    engine = Engine(Detector(), features="cpu")
    engine.run(with_late_field(600))
    assert engine.model.feature_names == ("cpu",)


def as_logfmt(rows):
    return "".join(" ".join(f"{n}={value}" for n, value in row.items()) + "\n" for row in rows)


def as_frame(rows):
    return pl.DataFrame(rows, infer_schema_length=None)


WRITERS = {
    "jsonl": lambda rows, path: path.write_text("\n".join(map(json.dumps, rows))),
    "csv": lambda rows, path: as_frame(rows).write_csv(path),
    "parquet": lambda rows, path: as_frame(rows).write_parquet(path),
    "log": lambda rows, path: path.write_text(as_logfmt(rows)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_field_that_comes_after_the_sample_pages(kind, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    WRITERS[kind](with_late_field(11_000), path := tmp_path / f"input.{kind}")
    engine = Engine(Detector(), incidents=tmp_path / "incidents")
    assert engine.run(path).events == 11_400
    assert [line["text"][:12] for line in lines_of(tmp_path / "incidents")] == ["queue is 500"]
    assert caplog.text.count("Also watching: queue") == 1


@pytest.mark.slow
def test_a_late_field_is_watched_in_buckets(tmp_path):
    rows = with_late_field(600, 3000)
    for at in range(900, 3000, 5):
        rows[at] = {"age": 1.5} | rows[at]
    last = list(Engine(Detector(), time="t", every="1m").stream(rows))[-2]
    assert list(last.values) == ["count()", "mean(cpu)", "mean(age)", "mean(queue)"]
    for batch_size in (7, 4096):
        path = tmp_path / f"{batch_size}"
        for limit in (1003, None):
            options = {"batch_size": batch_size, "limit": limit, "state": f"{path}.state"}
            Engine(Detector(), time="t", every="1m", anomalies=path, **options).run(rows)
    first = lines_of(path)[0]["features"][0]
    bucket = [row["queue"] for row in rows if row["t"] // 60 == rows[-20]["t"] // 60]
    assert (first["name"], first["value"]) == ("mean(queue)", pytest.approx(np.mean(bucket)))
    assert lines_of(path)[0]["values"]["mean(queue)"] == first["value"]
    assert lines_of(path)[0]["record"]["mean(queue)"] == first["value"]
    assert path.read_text() == (tmp_path / "7").read_text()


def shifting(count, keys):
    """Keys gain fields at different times, and some records have none."""
    random, rows = np.random.default_rng(3), []
    for at in range(count):
        key = int(keys * random.random() ** 2)
        fields = [f"f{(key + n) % 7}" for n in range(1 + 4 * at // count) if random.random() < 0.9]
        values = {
            name: round(random.normal(50 + 400 * (random.random() < 0.005)), 3) for name in fields
        }
        rows.append({"t": START + at, "host": f"h{key}"} | values)
    return rows


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("key", ["host", None])
def test_batches_restarts_and_replays_change_nothing(key, write_log, tmp_path):
    path = write_log(shifting(900, 4))

    def run(name, source=path, **options):
        files = {kind: tmp_path / f"{name}.{kind}" for kind in ("output", "anomalies", "incidents")}
        Engine(Detector(), key=key, **files, **options).run(source)
        return [file.read_text() for file in files.values()]

    whole = run("whole", record=tmp_path / "recording")
    assert all(whole)
    assert '"missing"' in whole[0]
    for limit in (5, 230, 460, None):
        resumed = run("resumed", batch_size=37, limit=limit, state=tmp_path / "state")
    assert resumed == whole
    assert run("replayed", tmp_path / "recording")[0] == whole[0]


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("first", [100, 300, 499, 500, 2000])
def test_a_pipe_gives_what_a_file_does_once_its_schema_is_final(first):
    rows = with_late_field(first, 2400)
    for at, row in enumerate(rows[first:]):
        row["line"] = at
    assert judged(iter(rows))[500:] == judged(rows)[500:]


@pytest.mark.slow
def test_a_young_key_gains_its_fields_as_a_model_would(tmp_path, monkeypatch):
    rows = shifting(700, 60)
    eager = Engine(Detector(), key="host")
    verdicts = list(eager.stream(rows))
    for name in ("_FIRST_KEYS", "_FIRST_LABELLED_KEYS"):
        monkeypatch.setattr(f"stream_cluster.engine.stages.models.{name}", 2)
    assert list(Engine(Detector(), key="host", batch_size=100).stream(rows)) == verdicts
    for limit in (333, None):
        lazy = Engine(Detector(), key="host", batch_size=50, state=tmp_path, limit=limit)
        lazy.run(rows)
    assert len(read_state(tmp_path).models.by_key.young) > 10
    for key, model in eager.models.items():
        assert snapshot.dumps(lazy.models[key].to_state()) == snapshot.dumps(model.to_state())


def test_a_late_field_is_chosen_by_the_usual_rules(caplog):
    caplog.set_level(logging.INFO)
    rows = with_late_field(600)
    rows[0]["debug"] = {"on": None}
    for at, row in enumerate(rows[600:]):
        row |= {"user_id": 7 * at, "status": 200, "created_at": START + at, "note": "ok"}
        row |= {"debug": {"depth": at % 3}, "io": {"wait": 0.5}, "tries": 1}
    engine = Engine(Detector(), ignore="debug")
    engine.run(iter(rows))
    assert engine.model.feature_names == ("cpu", "io.wait", "queue", "tries")
    assert "Left out: user_id (an id), status (a code), created_at (a timestamp)" in caplog.text


def test_a_key_that_is_forgotten_loses_its_fields():
    rows = [{"host": host, field: 1.5} for host, field in ["ax", "by", "cy", "az"]]
    engine = Engine(Detector(), key="host", max_keys=2)
    engine.run(rows)
    assert names_of(engine) == {"a": ("z",), "c": ("y",)}


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "limit"), [(1, "512 new ones"), (20, "4,096 new ones")])
def test_ever_new_names_are_watched_up_to_a_limit_that_is_said(keys, limit, caplog):
    rows = [
        {"host": f"h{at % keys}", "v": at % 7} | {f"own{at}_{n}": 0.5 for n in range(10)}
        for at in range(600)
    ]
    engine = Engine(Detector(), key="host")
    assert engine.run(rows).events == 600
    others = [len(names) - 1 for names in names_of(engine).values()]
    assert sum(others) == (512 if keys == 1 else 4096)
    assert caplog.text.count(limit) == 1


def test_a_saved_model_knows_its_late_fields(tmp_path):
    Engine(Detector(), state=tmp_path).run(with_late_field(600, 2000)[:-50])
    verdicts = load(tmp_path).judge([{"cpu": 50, "queue": 50}, {"queue": 900, "cpu": 50}])
    assert verdicts.anomalies.tolist() == [False, True]


def test_a_key_without_any_value_has_a_blank_model(tmp_path):
    rows = [{"host": "a", "x": x} for x in noise(50, 0)] + [{"host": "b"}]
    assert Engine(Detector(), key="host", state=tmp_path).run(rows).events == 51
    assert np.isnan(load(tmp_path)["b"].anomaly_scores([{"x": 1}])).all()


def test_a_later_input_may_lack_a_field_that_came_late(tmp_path):
    rows, engine = with_late_field(600, 2000), Engine(Detector())
    engine.run(rows[:-50])
    assert not engine.model.judge(as_frame(rows[:5])).anomalies.any()
    assert sum(1 for _ in engine.stream([row | {"t": row["t"] + 10**5} for row in rows[:5]])) == 5


def test_a_frozen_key_gains_no_field(tmp_path, caplog):
    rows = [
        {"host": "ab"[at % 2], "x": x, "message": "all is well"}
        for at, x in enumerate(noise(1400, 0))
    ]
    for row in rows[1::2]:
        del row["message"]
    Engine(Detector(), key="host", state=tmp_path).run(rows)
    caplog.set_level(logging.INFO)
    later = [
        rows[0],
        {"host": "b", "x": 50, "y": 1.5, "message": "FATAL no disk"},
        rows[1] | {"x": 500},
    ]
    verdicts = Engine(Detector(), start_from=tmp_path, freeze=True).stream(later)
    assert [one.anomaly for one in verdicts] == [False, False, True]
    assert "Also watching" not in caplog.text


def test_open_buckets_keep_their_sketches_when_the_features_change(tmp_path):
    rows, options = three_gauges(), {"time": "t", "every": "1h"}
    features = "max(cpu),p95(disk)"
    whole = [one.values for one in Engine(Detector(), features=features, **options).stream(rows)]
    options["state"] = tmp_path
    Engine(Detector(), features="distinct(host),p95(disk),max(cpu)", limit=100, **options).run(rows)
    resumed = Engine(Detector(), features=features, **options).stream(rows)
    assert [one.values for one in resumed] == whole


# Restarts with other features


def three_gauges(count=1600):
    """`disk` jumps just after the restart, where only what was learnt before can flag it."""
    columns = zip(*(noise(count, seed) for seed in range(3)), strict=True)
    rows = [
        {"t": START + 10 * at, "host": "ab"[at % 2], "cpu": cpu, "mem": mem, "disk": disk}
        for at, (cpu, mem, disk) in enumerate(columns)
    ]
    rows[1004]["disk"] = rows[1400]["cpu"] = 500
    return rows


@pytest.mark.parametrize("more", [{}, {"key": "host"}, {"every": "30s", "time": "t"}])
@pytest.mark.parametrize(
    ("before", "after", "watches_cpu"),
    [
        ({}, {"ignore": "cpu"}, False),
        ({"ignore": "cpu"}, {}, True),
        ({"features": "cpu,disk"}, {"features": "disk,mem"}, False),
        ({"features": "disk"}, {"features": "cpu,disk"}, True),
        ({"features": "disk"}, {}, True),
        ({}, {"features": "disk"}, False),
    ],
)
@pytest.mark.quick_cases(6)
def test_the_other_features_carry_on_after_a_restart(before, after, watches_cpu, more, tmp_path):
    rows, options = three_gauges(), {"state": tmp_path / "s", "anomalies": tmp_path / "a"} | more
    Engine(Detector(), limit=1000, **before, **options).run(rows)
    Engine(Detector(), limit=1200, **after, **options).run(rows)
    assert Engine(Detector(), **after, **options).run(rows).rejected == 0
    flags = [(at, name.removeprefix("mean(").rstrip(")")) for at, name in blamed(tmp_path / "a")]
    assert flags[0] in [(at, "disk") for at in range(1004, 1007)]  # A bucket ends a little later.
    assert [at < 1403 for at, name in flags if name == "cpu"][:1] == ([True] if watches_cpu else [])


def test_a_late_field_can_be_ignored_and_watched_again(tmp_path):
    rows, seen = with_late_field(600, 1200), []
    for limit, ignore in (800, None), (900, "queue"), (None, None):
        options = {"ignore": ignore} if ignore else {}
        engine = Engine(Detector(), state=tmp_path, limit=limit, **options)
        seen.append((engine.run(rows).anomalies > 0, engine.model.feature_names))
    assert seen == [(False, ("cpu", "queue")), (False, ("cpu",)), (True, ("cpu", "queue"))]


def test_text_and_counters_can_come_and_go(tmp_path):
    rows = [
        {"t": START + at, "x": x, "sent": 10 * at + at % 3, "level": "ab"[at % 2]}
        for at, x in enumerate(noise(900, 0))
    ]
    rows[610]["level"], rows[850]["sent"] = "fatal", 10**6
    options = {"state": tmp_path / "s", "anomalies": tmp_path / "a", "time": "t"}
    Engine(Detector(), features="x,level", limit=600, **options).run(rows)
    Engine(Detector(), features="level,rate(sent)", **options).run(rows)
    assert blamed(tmp_path / "a")[:2] == [(610, "level"), (850, "rate(sent)")]


def test_clusters_and_recordings_cannot_change_their_features(tmp_path):
    rows = three_gauges()[:50]
    for name, make, more in [
        ("clusters", Powers, {}),
        ("recorded", Detector, {"record": tmp_path / "recording"}),
    ]:
        Engine(make(), state=tmp_path / name, limit=20, **more).run(rows)
        with pytest.raises(UsageError, match="was made with --ignore left out, not cpu"):
            Engine(make(), state=tmp_path / name, ignore="cpu", **more).run(rows)
