"""What each of the engine's options does."""

import csv
import json

import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from stream_cluster import Engine, IncrementalDBSCAN, OnlineKMeans, load, suggest_eps
from stream_cluster.engine import merge_states
from stream_cluster.errors import RunError, UsageError


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def points(records):
    return np.array([[row["x"], row["y"]] for row in records if row["x"] != "broken"])


def judgements(verdicts):
    return [(verdict.cluster, verdict.score, verdict.anomaly) for verdict in verdicts]


def test_a_key_equals_its_events_alone(records):
    keyed = list(Engine(OnlineKMeans(3), features="x,y", key="host").stream(records))
    alone = Engine(OnlineKMeans(3), features="x,y", where={"host": "b"}).stream(records)
    assert judgements(verdict for verdict in keyed if verdict.key == "b") == judgements(alone)


def test_silent_keys_are_forgotten_and_start_afresh():
    rows = [
        {"k": key, "t": 1.7e9 + t, "x": 1}
        for key, t in zip("abaca", [0, 1, 2, 99, 100], strict=True)
    ]
    engine = Engine(OnlineKMeans(1), features="x", key="k", time="t", forget_keys_after="1m")
    engine.run(rows)
    assert {key: model.events for key, model in engine.models.items()} == {"a": 1, "c": 1}


def test_entities_match_batch_dbscan_on_their_last_points(tmp_path):
    random, last, rows = np.random.default_rng(1), {}, []
    for _ in range(1500):
        name, (x, y) = f"v{random.integers(200)}", random.uniform(0, 12, 2).tolist()
        if random.random() < 0.1:
            rows.append({"id": name, "op": "gone"})
            last.pop(name, None)
        else:
            rows.append({"id": name, "op": "seen", "x": x, "y": y})
            last[name] = (x, y)
    options = {"features": "x,y", "entity": "id", "delete_when": "op=gone", "state": tmp_path}
    for limit in (700, None):
        model = IncrementalDBSCAN(0.9, 4)
        report = Engine(model, limit=limit, **options).run(rows)
    assert sorted(map(tuple, model.points().X.tolist())) == sorted(last.values())
    labels = DBSCAN(eps=0.9, min_samples=4).fit_predict(list(last.values()))
    assert (len(report.clusters), report.noise) == (labels.max() + 1, (labels < 0).sum())
    assert report.events == len(rows)


def test_freeze_and_two_pass_judge_with_the_final_model(records, tmp_path):
    Engine(OnlineKMeans(3), features="x,y", state=tmp_path / "s").run(records)
    learnt, model = load(tmp_path / "s"), OnlineKMeans()
    frozen = list(Engine(model, start_from=tmp_path / "s", freeze=True).stream(records))
    assert [verdict.cluster for verdict in frozen] == learnt.predict(points(records)).tolist()
    assert np.array_equal(model.centers_, learnt.centers_)

    twice = Engine(OnlineKMeans(3), features="x,y", two_pass=True)
    assert judgements(twice.stream(records)) == judgements(frozen)
    assert twice.reports.overall().events == len(frozen)
    with pytest.raises(UsageError, match="-k 3, not 4"):
        Engine(OnlineKMeans(4), start_from=tmp_path / "s").run(records)


def test_a_frozen_run_says_that_it_cannot_judge_a_new_key(tmp_path, caplog):
    Engine(OnlineKMeans(1), key="host", state=tmp_path).run([{"host": "a", "x": 1.5}])
    live = [{"host": host, "x": 2.5} for host in "abc"]
    verdicts = Engine(OnlineKMeans(1), start_from=tmp_path, freeze=True).stream(live)
    assert [verdict.cluster for verdict in verdicts] == [0, -1, -1]
    assert caplog.text.count("No model has learnt the key") == 1


def test_start_from_a_saved_model_carries_on(records, tmp_path):
    whole = judgements(Engine(OnlineKMeans(3), features="x,y").stream(records))
    model = OnlineKMeans(3)
    head = judgements(Engine(model, features="x,y").stream(records[:900]))
    model.save(tmp_path / "model.zip")
    tail = Engine(OnlineKMeans(), start_from=tmp_path / "model.zip").stream(records[900:])
    assert head + judgements(tail) == whole


@pytest.mark.parametrize("kind", [list, iter])
def test_start_from_matches_features_by_name(kind, tmp_path):
    rows = [{"x": 1.0, "y, in  m": 100.0}, {"x": 3.0, "y, in  m": 500.0}]
    Engine(OnlineKMeans(1), state=tmp_path).run(rows)
    model = OnlineKMeans(1)
    Engine(model, start_from=tmp_path, features="Y, in m,x").run(kind(rows))
    assert model.centers_.tolist() == [[2, 300]]
    with pytest.raises(UsageError, match="was made with --features"):
        Engine(OnlineKMeans(1), start_from=tmp_path, features="x").run(kind(rows))


def test_merged_states_hold_all_events(records, tmp_path):
    for name, part in (("a", records[:1000]), ("b", records[1000:])):
        Engine(OnlineKMeans(1), features="x,y", state=tmp_path / name).run(part)
    merge_states([tmp_path / "a", tmp_path / "b"], tmp_path / "both")
    X, report = points(records), load(tmp_path / "both").report()
    assert (report.events, report.sse) == (len(X), pytest.approx(X.var(axis=0).sum() * len(X)))


def test_merging_matches_features_by_name(tmp_path):
    east = [{"host": "a", "x": 1.0, "y": 100.0}]
    west = [{"host": "a", "x": 3.0, "y": 300.0}, {"host": "b", "x": 5.0, "y": 500.0}]
    Engine(OnlineKMeans(1), features="x,y", key="host", state=tmp_path / "east").run(east)
    Engine(OnlineKMeans(1), features="y,x", key="host", state=tmp_path / "west").run(west)
    merge_states([tmp_path / "east", tmp_path / "west"], tmp_path / "both")
    engine = Engine(OnlineKMeans(1), start_from=tmp_path / "both")
    assert engine.run([{"host": "b", "x": 7.0, "y": 700.0}]).events == 4
    centres = {key: model.centers_.tolist() for key, model in engine.models.items()}
    assert centres == {"a": [[2, 200]], "b": [[6, 600]]}


def test_merging_brings_scales_together_by_name(tmp_path):
    rows = [{"x": 1.0, "y": 100.0}, {"x": 3.0, "y": 500.0}]
    swapped = [{"x": row["y"], "y": row["x"]} for row in rows]
    for name, features, part in (("a", "x,y", rows), ("b", "y,x", rows), ("c", "y,x", swapped)):
        state = tmp_path / name
        Engine(OnlineKMeans(1), features=features, scale="standard", state=state).run(part)
    merged = merge_states([tmp_path / "a", tmp_path / "b"], tmp_path / "ab")
    assert merged.reports().overall().clusters[0].center == [2, 300]
    merged = merge_states([tmp_path / "a", tmp_path / "c"], tmp_path / "ac")
    assert merged.reports().overall().clusters[0].center == pytest.approx([151, 151])


def test_a_saved_model_merges_with_a_state_in_another_order(tmp_path):
    model = OnlineKMeans(1)
    model.update_one({"x": 1.0, "y": 100.0})
    model.save(tmp_path / "model.zip")
    Engine(OnlineKMeans(1), features="y,x", state=tmp_path / "s").run([{"x": 2.0, "y": 200.0}])
    merge_states([tmp_path / "model.zip", tmp_path / "s"], tmp_path / "both")
    report = Engine(OnlineKMeans(1), state=tmp_path / "both").run([{"y": 300.0, "x": 3.0}])
    assert report.clusters[0].center == [2, 200]


def test_a_recording_replays_to_the_same_verdicts(records, tmp_path):
    options = {"features": "x,y", "scale": "robust", "record": tmp_path / "r.jsonl"}
    live = judgements(Engine(IncrementalDBSCAN("auto", window=500), **options).stream(records))
    replay = Engine(IncrementalDBSCAN("auto", window=500)).stream(tmp_path / "r.jsonl")
    assert judgements(replay) == live


def test_auto_eps_samples_one_window(records):
    model = IncrementalDBSCAN("auto", window=500)
    Engine(model, features="x,y").run(records)
    assert model.settings()["eps"] == suggest_eps(points(records)[:500], 5, "euclidean")
    live = IncrementalDBSCAN("auto", window=500)
    Engine(live, features="x,y").run(iter(records))
    assert live.eps == model.eps
    assert live.points().labels.tolist() == model.points().labels.tolist()


@pytest.mark.parametrize(("eps", "advice"), [(0.001, "larger --eps"), (30, "smaller --eps")])
def test_a_poor_eps_gets_advice(eps, advice, records, caplog):
    Engine(IncrementalDBSCAN(eps), features="x,y").run(records)
    assert advice in caplog.text


def test_anomaly_lines_say_why_in_original_units(records, tmp_path):
    options = {"features": "x,y", "scale": "standard", "anomalies": tmp_path / "a.jsonl"}
    report = Engine(OnlineKMeans(3), **options).run(records)
    line = next(line for line in lines(tmp_path / "a.jsonl") if line["position"] == 2000)
    assert line["record"] == records[2000]
    assert line["score"] > line["threshold"]
    assert line["nearest_cluster"] in [cluster.id for cluster in report.clusters]
    strangest = line["features"][0]
    assert (strangest["name"], strangest["value"]) == ("y", records[2000]["y"])
    assert 5 < strangest["expected"] < 30


def test_max_gap_rejects_a_time_far_ahead(records, tmp_path):
    records[1500]["t"] += 10**8
    options = {"features": "x,y", "time": "t", "max_gap": "1d", "rejects": tmp_path / "r.jsonl"}
    report = Engine(IncrementalDBSCAN(0.5, window="10m"), **options).run(records)
    reasons = {line["position"]: line["reason"] for line in lines(tmp_path / "r.jsonl")}
    assert "--max-gap" in reasons[1500]
    assert (report.late, report.rejected) == (0, 13)


@pytest.mark.parametrize(("fault", "word"), [({"x": "?"}, "rejected"), ({"t": 1.6e9}, "late")])
def test_a_run_of_mostly_useless_records_warns_and_fails(fault, word, caplog):
    rows = [{"t": 1.7e9 + i, "x": i % 7} for i in range(30_000)]
    rows[12_000:] = [row | fault for row in rows[12_000:]]
    with pytest.raises(RunError, match=word):
        Engine(IncrementalDBSCAN(1, window="1m"), features="x", time="t").run(rows)
    assert word.upper() in caplog.text


def test_speed_holds_back_events_until_their_time():
    rows = [{"t": 1.7e9 + t, "x": 1} for t in (0, 0, 86_400)]
    engine, positions = Engine(OnlineKMeans(1), features="x", time="t", speed=1), []
    for verdict in engine.stream(rows):
        positions.append(verdict.position)
        engine.stop()
    assert positions == [0, 1]
    assert Engine(OnlineKMeans(1), features="x", time="t", speed=1e6).run(rows).events == 3


def test_default_reports_draw_a_curve(records, tmp_path):
    Engine(OnlineKMeans(3), features="x,y", reports=tmp_path / "r.jsonl").run(records)
    counts = [line["events"] for line in lines(tmp_path / "r.jsonl")]
    assert counts == [*range(20, 1000, 20), *range(1000, 2388, 200), 2388]


def test_csv_cells_are_never_formulas(tmp_path):
    notes = ["=1+1", "@x", "-5", 'a,"b"\n']
    rows = [{"x": 1, "score": note} for note in notes]
    Engine(OnlineKMeans(1), features="x", keep="score", output=tmp_path / "v.csv").run(rows)
    with (tmp_path / "v.csv").open(newline="") as file:
        assert [row["input_score"] for row in csv.DictReader(file)] == ["'=1+1", "'@x", *notes[2:]]


def test_options_come_from_a_file_and_typos_get_a_hint(records, tmp_path):
    (tmp_path / "c.toml").write_text('features = ["x", "y"]\n[reading]\nlimit = 10\n')
    assert Engine(OnlineKMeans(1), config=tmp_path / "c.toml").run(records).events == 10
    with pytest.raises(UsageError, match="Did you mean 'features'"):
        Engine(OnlineKMeans(1), featurs="x")
