"""Young keys, snapshots of many keys, and the limit on keys."""

import json
import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest

from stream_cluster import Detector, Engine, IncrementalDBSCAN, OnlineKMeans, load, snapshot
from stream_cluster.engine import Observer, read_state
from stream_cluster.engine.checkpoints import Checkpoints
from stream_cluster.engine.key_model import KeyModel

MODELS = {
    "kmeans": lambda: OnlineKMeans(2, half_life="5m"),
    "dbscan": lambda: IncrementalDBSCAN(1, 2, window="100s"),
    "detector": Detector,
}


def frame_of(keys, count, seed=0):
    """A few keys are busy and most are rare. Some events are late, and some lack a feature."""
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, count)) * [[1], [50]]
    y[random.random(count) < 0.02] = np.nan
    late = 300 * (random.random(count) < 0.02)
    names = [f"k{int(keys * share**3)}" for share in random.random(count)]
    columns = {"t": 1_700_000_000 + np.arange(count) - late, "k": names, "x": x, "y": y}
    return pl.DataFrame(columns).fill_nan(None)


def engine_of(model, **options):
    return Engine(model, features="x,y", time="t", key="k", **options)


def set_first_keys(monkeypatch, count):
    for name in ("_FIRST_KEYS", "_FIRST_LABELLED_KEYS"):
        monkeypatch.setattr(f"stream_cluster.engine.stages.models.{name}", count)


def stored(engine):
    return {key: snapshot.dumps(model.to_state()) for key, model in engine.models.items()}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_that_is_built_late_is_the_same(kind, tmp_path, monkeypatch):
    frame, make = frame_of(40, 700), MODELS[kind]
    eager = engine_of(make(), changes=tmp_path / "eager")
    verdicts = list(eager.stream(frame))

    set_first_keys(monkeypatch, 2)
    labelled = engine_of(make(), batch_size=200, changes=tmp_path / "late")
    assert list(labelled.stream(frame)) == verdicts
    assert (tmp_path / "late").read_text() == (tmp_path / "eager").read_text()

    for limit in (333, None):
        unlabelled = engine_of(make(), batch_size=50, state=tmp_path / "s", limit=limit)
        unlabelled.run(frame)
    assert len(read_state(tmp_path / "s").models.by_key.young) > 10
    assert unlabelled.reports.lines() == eager.reports.lines()
    assert unlabelled.reports.tally == eager.reports.tally
    assert stored(unlabelled) == stored(labelled) == stored(eager)


def test_a_crowd_of_young_keys_builds_no_models_until_one_is_asked_for(tmp_path, monkeypatch):
    built = []
    monkeypatch.setattr(KeyModel, "report", recording(KeyModel.report, built))
    monkeypatch.setattr(KeyModel, "learn", recording(KeyModel.learn, built))
    values = np.arange(36_000)
    frame = pl.DataFrame({"k": values % 12_000, "x": values})
    engine = Engine(OnlineKMeans(1), features="x", key="k", state=tmp_path / "s")
    assert engine.run(frame).events == 36_000
    assert len(engine.models) == len(engine.reports.by_key) == 12_000
    assert engine.reports.by_key["11999"].clusters[0].center == [23_999]
    assert engine.models["11999"].centers_.tolist() == [[23_999]]
    assert len(set(built)) < 200


def recording(method, calls):
    def call(self, *arguments, **keywords):
        calls.append(self)
        return method(self, *arguments, **keywords)

    return call


def test_the_stream_goes_on_while_unchanged_keys_are_copied(tmp_path, monkeypatch):
    """The snapshot's thread is held up until the next batch has changed one of the keys."""
    frame = pl.DataFrame({"k": [*"abcdefghij", *"j" * 10], "x": np.arange(20.0)})
    changed, copied_by_the_stream, saves = threading.Event(), [], []
    store, copy = Checkpoints._store, KeyModel.snapshot

    def held_up(self, *arguments):
        assert changed.wait(60)
        store(self, *arguments)
        saves.append({key: model.events for key, model in load(tmp_path / "s").items()})

    def noted(self):
        if threading.current_thread() is threading.main_thread():
            copied_by_the_stream.append(self.events)
        return copy(self)

    class Changes(Observer):
        def progressed(self, status):
            changed.set() if status.tally.events == 20 else changed.clear()

    monkeypatch.setattr(Checkpoints, "_store", held_up)
    monkeypatch.setattr(KeyModel, "snapshot", noted)
    changed.set()
    options = {"state": tmp_path / "s", "snapshot_every": 10, "observers": [Changes()]}
    Engine(OnlineKMeans(1), features="x", key="k", **options).run(frame)
    assert saves[-2:] == [dict.fromkeys("abcdefghij", 1), dict.fromkeys("abcdefghi", 1) | {"j": 11}]
    assert copied_by_the_stream == [1]


def naive_lives(keys, most, silence):
    """The events that each key holds at the end, and how many keys the limit dropped."""
    lives, dropped = {}, 0
    for index, key in enumerate(keys):
        lives = {name: own for name, own in lives.items() if index - own[-1] <= silence}
        lives[key] = [*lives.pop(key, []), index]
        if len(lives) > most:
            del lives[next(iter(lives))]
            dropped += 1
    return lives, dropped


@pytest.mark.parametrize("silence", [None, 14])
@pytest.mark.parametrize("batch_size", [pytest.param(1, marks=pytest.mark.slow), 7, 1000])
def test_the_longest_idle_keys_are_dropped_at_the_limit(silence, batch_size, tmp_path, caplog):
    frame = frame_of(20, 200).with_columns(x=pl.int_range(200))
    options = {"max_keys": 8, "forget_keys_after": silence, "batch_size": batch_size}
    for limit in (90, None):
        engine = Engine(
            OnlineKMeans(1), features="x", key="k", state=tmp_path / "s", limit=limit, **options
        )
        engine.run(frame)
    lives, dropped = naive_lives(frame["k"], 8, silence or 1000)
    assert {key: (model.events, model.centers_[0, 0]) for key, model in engine.models.items()} == {
        key: (len(own), pytest.approx(np.mean(own))) for key, own in lives.items()
    }
    assert engine.reports.tally.dropped_keys == dropped > 0
    assert engine.reports.overall().events == engine.reports.tally.events == 200
    assert "more keys than --max-keys 8" in caplog.text


def test_the_limit_may_be_lowered_between_runs(tmp_path):
    frame = pl.DataFrame({"k": [*"abcdef", "a"], "x": np.arange(7.0)})
    options = {"features": "x", "key": "k", "state": tmp_path / "s", "reports": tmp_path / "r"}
    Engine(OnlineKMeans(1), limit=6, **options).run(frame)
    Engine(OnlineKMeans(1), max_keys=2, **options).run(frame)
    reports = map(json.loads, (tmp_path / "r").read_text().splitlines())
    assert [(line["key"], line["events"]) for line in reports] == [("a", 2), ("f", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("features", ["x", "rate(x)", "count(),mean(x)"])
def test_dropping_keys_does_not_depend_on_batches_or_restarts(features, tmp_path, monkeypatch):
    set_first_keys(monkeypatch, 3)
    frame = frame_of(30, 1500).with_columns(x=pl.col("x") + 80 * (pl.int_range(1500) % 97 == 0))
    options = {"max_keys": 18, "forget_keys_after": "100s", "time": "t", "key": "k"}
    options |= {"features": features, "every": "20s" if "count" in features else None}
    written = []
    for batch_size, limits in ((5000, [None]), (13, [None]), (200, [777, None])):
        folder = tmp_path / str(batch_size)
        folder.mkdir()
        files = {name: folder / name for name in ("output", "incidents")}
        for limit in limits:
            run = {"state": folder / "s", "batch_size": batch_size, "limit": limit}
            engine = Engine(Detector(), **options, **files, **run)
            engine.run(frame)
        tally = engine.reports.tally
        written.append([tally, *(file.read_text().splitlines() for file in files.values())])
    assert tally.dropped_keys
    assert written[0] == written[1] == written[2]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["kmeans", "dbscan --eps 1", "watch"])
def test_a_command_builds_no_models_for_a_crowd_of_young_keys(command, tmp_path):
    values = np.arange(36_000)
    pl.DataFrame({"k": values % 12_000, "x": values % 7}).write_parquet(tmp_path / "log.parquet")
    counting = (
        "import atexit; from stream_cluster.cli import main\n"
        "from stream_cluster.engine.fitting import Fitter\n"
        "made, make = [], Fitter.model\n"
        "Fitter.model = lambda *given: made.append(1) or make(*given)\n"
        "atexit.register(lambda: print(len(made))); main()"
    )
    words = f"{command} log.parquet --key k --features x --state s".split()
    printed = subprocess.check_output([sys.executable, "-c", counting, *words], cwd=tmp_path)
    assert b"12,000 keys" in printed
    assert (b"leave out 11,900 young keys" in printed) == (command != "watch")  # It shows no SSE.
    assert int(printed.split()[-1]) < 300


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("forgetting", [{"max_keys": 3}, {"forget_keys_after": "2m"}])
def test_a_forgotten_keys_incident_ends_alike_at_any_batch_size(forgetting, tmp_path):
    """Each host ends in a spike, and is then ousted by those that follow."""
    seconds = np.arange(0, 4500, 5)
    is_spike = seconds % 1500 >= 1470
    hosts = [{"t": 1.7e9 + seconds, "k": seconds // 1500, "x": 10 + 90.0 * is_spike}]
    hosts += [{"t": 1.7e9 + seconds, "k": -1 - seconds // 300, "x": 1.0}]
    frame = pl.concat(map(pl.DataFrame, hosts)).sort("t", maintain_order=True)
    written = set()
    for batch_size in (5000, 11, 64):
        options = {"features": "mean(x)", "time": "t", "key": "k", "every": "5s", "overwrite": True}
        options |= {"incidents": tmp_path / "pages.jsonl", "batch_size": batch_size}
        Engine(Detector(), **options, **forgetting).run(frame)
        written.add((tmp_path / "pages.jsonl").read_text())
    (text,) = written
    assert '"forgotten"' in text
