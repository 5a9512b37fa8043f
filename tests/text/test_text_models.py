"""What both models of text promise: the usual calls, and the same results however they are run."""

import json
import pickle
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from texts import embeddings, log, mixed, noise, stories, words_of_story

from stream_cluster import Engine, OnlineKMeans, Patterns, Topics, load
from stream_cluster.errors import UsageError
from stream_cluster.snapshot.container import DamagedSnapshotError

COUNT = 1800
TOPICS = [topic + row // 100 for row, topic in enumerate(mixed(COUNT, 8))]
CASES = {
    "patterns": (Patterns, lambda: [*log(COUNT - 5)[0], *noise(5)]),
    "words": (lambda: Topics(half_life=60), lambda: stories(TOPICS)),
    "embeddings": (lambda: Topics(half_life="1m"), lambda: embeddings(TOPICS)),
}
TIMES = 1_800_000_000.0 + np.arange(COUNT)


@pytest.fixture(params=CASES)
def case(request):
    make, events = CASES[request.param]
    return make, events()


def as_plain(parts):
    columns = (
        np.concatenate([getattr(part, name) for part in parts]).tobytes()
        for name in ("ids", "labels", "scores", "anomalies", "thresholds")
    )
    return *columns, [(*one, one.description) for part in parts for one in part.changes]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def command(*arguments, **options):
    arguments = [sys.executable, "-m", "stream_cluster", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def test_batches_restarts_and_questions_change_nothing(case, tmp_path):
    make, events = case
    whole, model, parts = make(), make(), []
    expected = whole.update(events, times=TIMES)
    for start, stop in pairwise([0, 0, 1, 2, 5, 40, 41, 600, 1234, COUNT]):
        parts.append(model.update(events[start:stop], times=TIMES[start:stop]))
        model.predict(events[-50:])
        model.report()
        model.save(tmp_path / "model.zip")
        model = pickle.loads(pickle.dumps(load(tmp_path / "model.zip")))
    assert as_plain(parts) == as_plain([expected]) and model.report() == whole.report()
    assert expected.anomalies.any() and np.isnan(expected.scores[:500]).all()


def test_single_events_and_rivers_calls(case):
    make, events = case
    model, expected = make(), make().update(events[:60], times=TIMES[:60])
    assert model.predict_one(events[0]) == -1 and model.score_one(events[0]) == 0
    labels = [model.update_one(x, time=t).label for x, t in zip(events[:60], TIMES, strict=False)]
    assert labels == expected.labels.tolist()
    assert model.predict_one(events[59]) == labels[-1] and 0 <= model.score_one(events[0]) <= 1
    assert (model.events, model.clone().events, model.clone().settings()) == (
        60,
        0,
        model.settings(),
    )


@pytest.mark.parametrize("make", [Patterns, Topics])
def test_texts_come_in_any_container(make):
    texts = stories(mixed(30, 3))
    expected = make().update(texts).labels.tolist()
    frame = {"n": range(30), "body": texts}
    for X in (
        *(tuple(texts), iter(texts), np.array(texts), np.array(texts, object)[:, None]),
        *(pl.Series(texts), pd.Series(texts), pl.Series(texts, dtype=pl.Categorical)),
        *(pl.DataFrame(frame), pd.DataFrame(frame), pl.DataFrame(frame).to_dicts()),
    ):
        assert make().update(X).labels.tolist() == expected


@pytest.mark.parametrize("make", [Patterns, Topics])
def test_what_is_no_text_is_refused(make, tmp_path):
    model = make()
    assert model.bad_rows(["a", None, 3]) == {1: "it has no text", 2: "it is no text but int"}
    for X, message in (
        ("a b", "update_one"),
        (["a", None], "row 1"),
        ([{"a": "x", "b": "y"}], "one"),
    ):
        with pytest.raises(ValueError, match=message):
            model.update(X)
    model.update(["half a pair \ud800", "nul \0 byte"])
    model.save(tmp_path / "model.zip")
    assert load(tmp_path / "model.zip").events == 2


def test_a_damaged_state_is_refused(case):
    make, events = case
    model = make()
    model.update(events[:200], times=TIMES[:200])
    for name, value in model.to_state()["learnt"].items():
        if isinstance(value, np.ndarray):
            state = model.to_state()
            state["learnt"][name] = value[2:]
            with pytest.raises(DamagedSnapshotError):
                type(model).from_state(state)


@pytest.mark.parametrize("make", [Patterns, Topics])
@pytest.mark.parametrize("wrap", [list, tuple, iter, pl.Series, pd.Series, np.array])
def test_an_engine_takes_strings_for_texts(make, wrap):
    texts = ["app.log", "kafka://a b/c", '{"a": 1}', *stories(mixed(50, 3))]
    engine = Engine(make())
    labels = [verdict.cluster for verdict in engine.stream(wrap(texts))]
    assert labels == make().update(texts).labels.tolist()
    assert engine.model.predict(texts[-1:]) == engine.model.predict([{"text": texts[-1]}])


def frame_of(events):
    columns = {
        "time": pl.from_epoch(pl.Series(TIMES.astype(int))),
        "host": list("abc") * (COUNT // 3),
        "line": range(COUNT),
        "agent": "a long text that is the same in each and every record of this stream",
    }
    if isinstance(events, np.ndarray):
        return pl.DataFrame(columns | {"vector": events.round(3), "said": stories(TOPICS)})
    return pl.DataFrame(columns | {"said": events})


def run(model, source, folder, **options):
    folder.mkdir(exist_ok=True)
    outputs = {name: folder / f"{name}.jsonl" for name in ("output", "anomalies", "changes")}
    return Engine(model, state=folder / "state", time="time", **outputs | options).run(source)


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("key", [(), "host"])
def test_a_resumed_run_writes_what_a_whole_one_does(case, key, tmp_path):
    make, events = case
    frame_of(events).write_ndjson(source := tmp_path / "events.jsonl")
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    report = run(make(), source, whole, key=key)
    for limit in 7, 1000:
        run(make(), source, parts, key=key, limit=limit, batch_size=333)
    assert run(make(), source, parts, key=key) == report and report.events == COUNT
    for name in "output", "anomalies", "changes":
        assert lines(parts / f"{name}.jsonl") == lines(whole / f"{name}.jsonl") != []
    assert all(line["description"] for line in lines(whole / "changes.jsonl"))

    rows, alone = slice(None, None, 3 if key else 1), make()
    own = events.round(3)[rows] if isinstance(events, np.ndarray) else events[rows]
    labels = alone.update(own, times=TIMES[rows]).labels.tolist()
    assert [line["cluster"] for line in lines(whole / "output.jsonl")][rows] == labels
    model = load(parts / "state")["a"] if key else load(parts / "state")
    assert all(
        one.description and one.examples and one.last_seen for one in model.report().clusters
    )


@pytest.mark.quick_cases(1)
def test_a_recording_replays_to_the_same_verdicts(case, tmp_path):
    make, events = case
    first, again = tmp_path / "first", tmp_path / "again"
    report = run(make(), frame_of(events), first, record=tmp_path / "recording.jsonl")
    assert run(make(), tmp_path / "recording.jsonl", again) == report
    assert lines(again / "output.jsonl") == lines(first / "output.jsonl")


def test_a_frame_is_labelled_by_the_final_model():
    texts, kinds = log(600, kinds=["name", "json", "first word"])
    labels = Engine(Patterns()).label(pl.DataFrame({"message": [*texts, None]}))
    assert len(set(zip(kinds, labels["cluster"], strict=False))) == 3
    assert (
        labels["rejected"].is_null().all() and labels["cluster"][-1] not in labels["cluster"][:-1]
    )


def test_a_model_from_strings_reads_a_field_of_any_name_and_frozen_keys_keep_their_columns(
    tmp_path,
):
    model = Patterns()
    model.update(log(100, kinds=["name"])[0])
    records = [{"msg": "Failed password for zed from 1.2.3.4 port 5", "host": "a"}]
    (verdict,) = Engine(model, freeze=True).stream(records)
    assert verdict.details["parameters"] == ["zed", "1.2.3.4", "5"]

    Engine(Patterns(), key="host", state=tmp_path / "state").run(records)
    options = {"start_from": tmp_path / "state", "output": tmp_path / "out.csv", "batch_size": 1}
    Engine(Patterns(), key="host", freeze=True, **options).run(
        [{"msg": "x", "host": "b"}, *records]
    )
    assert pl.read_csv(tmp_path / "out.csv")["parameters"].to_list() == ["[]", '["1.2.3.4","5"]']


def test_named_fields_are_joined_and_other_features_are_refused():
    records = [{"status": 500 + n, "path": "oops", "v": [1, 2], "t": n} for n in range(3)]
    report = Engine(Patterns(), features=["path", "status"]).run(records)
    assert [one.description for one in report.clusters] == ["oops <*>"]
    for options, message in [
        ({"features": ["v"]}, "needs text"),
        ({"ignore": ["path"]}, "no text among"),
        ({"time": "t", "every": "1m"}, "cannot go with --every"),
    ]:
        with pytest.raises(UsageError, match=message):
            Engine(Patterns(), **options).run(records)


def test_kmeans_on_text_points_to_the_models_of_text(caplog):
    with caplog.at_level("INFO", "stream_cluster"):
        Engine(OnlineKMeans(2)).run([{"message": text} for text in stories(mixed(30, 2))])
    assert "patterns" in caplog.text and "topics" in caplog.text


def test_dropping_is_said(caplog, monkeypatch):
    monkeypatch.setattr(Patterns, "most_clusters", 50)
    report = Engine(Patterns()).run(noise(200))
    assert f"were dropped. Their {report.noise} events" in caplog.text and report.noise >= 150


@pytest.mark.slow
def test_the_patterns_command_on_files_and_on_a_pipe(tmp_path):
    texts = log(700, kinds=["name", "first word"])[0]
    trace = "ERROR request failed\njava.lang.IllegalStateException: closed\n\tat a.B.c(B.java:1)"
    text = "".join(
        f"2026-03-01 10:{n // 60:02}:{n % 60:02} {line}\n" for n, line in enumerate([*texts, trace])
    )
    cut = text.index("2026-03-01 10:05")
    (tmp_path / "1.log").write_text(text[:cut])
    (tmp_path / "2.log").write_text(text[cut:])
    done = command("patterns", "1.log", "2.log", "--output", "files.jsonl", cwd=tmp_path)
    assert "Failed password for <*> from <*> port <*>" in done.stdout and "SSE" not in done.stdout
    command("patterns", "-", "--output", "pipe.jsonl", cwd=tmp_path, input=text)
    files, pipe = (lines(tmp_path / name) for name in ("files.jsonl", "pipe.jsonl"))
    for name in "cluster", "parameters", "anomaly":
        assert [line[name] for line in files] == [line[name] for line in pipe]
    assert [(line["anomaly"], line["template"]) for line in files[-3:]] == [
        (True, "ERROR request failed"),
        (True, "java.lang.IllegalStateException: closed"),
        (True, "at <*>"),
    ]


@pytest.mark.slow
def test_the_topics_command_on_words_and_on_an_array(tmp_path):
    topics = mixed(300, 3)
    pl.DataFrame({"id": range(300), "review": stories(topics)}).write_csv(tmp_path / "texts.csv")
    np.save(tmp_path / "vectors.npy", embeddings(topics))
    done = command("topics", "texts.csv", "--similarity", "0.1", "--half-life", "500", cwd=tmp_path)
    assert "3 clusters" in done.stdout and any(word in done.stdout for word in words_of_story(0))
    assert "3 clusters" in command("topics", "vectors.npy", cwd=tmp_path).stdout
    done = command("topics", "texts.csv", "--similarity", "2", cwd=tmp_path)
    assert done.returncode == 2 and "--similarity must be" in done.stderr


@pytest.mark.parametrize("make", [Patterns, lambda: Topics(half_life="10m")])
def test_a_wrong_time_spoils_nothing_and_the_first_event_after_a_pause_keeps_its_own(make):
    times = [*TIMES[:300], *(TIMES[:20] + 86_400)]
    times[150] += 1e9
    texts = [*["disk is full"] * 300, *["link went down"] * 20]
    engine = Engine(make(), time="time", time_format="s")
    labels = [one.cluster for one in engine.stream(pl.DataFrame({"time": times, "text": texts}))]
    assert labels == [0] * 300 + [1] * 20
    clusters = engine.model.report().clusters
    assert (clusters[-1].first_seen, clusters[-1].last_seen) == (times[300], times[-1])
    assert clusters[0].last_seen in (times[299], times[-1])
