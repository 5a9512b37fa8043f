"""Every model under signals, forks, threads, damaged states and subclassing."""

import contextlib
import copy
import itertools
import os
import pickle
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stream_cluster import (
    Detector,
    IncrementalDBSCAN,
    IncrementalHDBSCAN,
    OnlineKMeans,
    load,
    snapshot,
)

MODELS = {
    "k-means": (lambda: OnlineKMeans(5), 3),
    "automatic k": (lambda: OnlineKMeans("auto", half_life="300s"), 2),
    "dbscan": (lambda: IncrementalDBSCAN(0.5, 4, window=400), 2),
    "long dbscan": (lambda: IncrementalDBSCAN(3.5, 4, window="500s"), 10),
    "hdbscan": (lambda: IncrementalHDBSCAN(window=400), 2),
    "long hdbscan": (lambda: IncrementalHDBSCAN(10, window="500s"), 10),
    "detector": (Detector, 1),
    "wide detector": (Detector, 5),
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param][0]()


@pytest.fixture
def X(request):
    dimensions = MODELS[request.node.callspec.params["model"]][1]
    random = np.random.default_rng(0)
    return random.normal(size=(900, dimensions)) + 8 * random.integers(4, size=(900, 1))


def learn(model, X):
    """The rows that it has not learnt yet."""
    return model.update(X[model.next_id :], times=np.arange(model.next_id, len(X)))


def state(model):
    return snapshot.dumps(model.to_state())


@contextlib.contextmanager
def signal_at(line, number=signal.SIGINT):
    """Raise a signal at that line of Python from now. Yields the counter of lines."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and frame.f_globals is not globals() and next(lines) == line:
            signal.raise_signal(number)
        return trace if frame.f_code.co_filename != contextlib.__file__ else None

    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(None)


def sample_of_lines(work, count):
    with signal_at(None) as lines:
        work()
    return np.linspace(0, 0.99 * next(lines), count).astype(int).tolist()


@pytest.fixture
def handlers():
    """As a program has them that stops on SIGINT and on SIGTERM."""
    own = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: lambda *_: sys.exit()}
    before = {number: signal.signal(number, handler) for number, handler in own.items()}
    yield own
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("places", [15, pytest.param(200, marks=pytest.mark.slow)])
def test_an_interrupted_update_can_be_carried_on(model, X, handlers, places):
    learn(model, X)
    assert {number: signal.getsignal(number) for number in handlers} == handlers
    twin, most = model.clone(), X[:-20]  # Upkeep that a signal puts off is done at the next event.
    lines = sample_of_lines(lambda: learn(twin, most), places)
    for line, number in zip(lines, itertools.cycle(handlers)):
        twin = model.clone()
        with pytest.raises((KeyboardInterrupt, SystemExit)), signal_at(line, number):
            learn(twin, most)
        learn(twin, X)
        assert state(twin) == state(model), line


@pytest.mark.parametrize("call", ["merge", "fit", "_redate"])
def test_other_interrupted_calls_happen_whole_or_not_at_all(call, handlers):
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = IncrementalDBSCAN(window="1h") if call == "_redate" else OnlineKMeans(3)
    learn(model, X)
    argument = {"merge": copy.copy(model), "fit": X[:50], "_redate": 100.0}[call]
    done = copy.copy(model)
    getattr(done, call)(argument)
    spare = copy.copy(model)
    for line in sample_of_lines(lambda: getattr(spare, call)(argument), 25):
        twin = copy.copy(model)
        with pytest.raises(KeyboardInterrupt), signal_at(line):
            getattr(twin, call)(argument)
        assert state(twin) in (state(model), state(done)), line


def in_child(work):
    """The exit status of a forked child that returns what `work` does."""
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os._exit(work())
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_an_update_is_told_so(model, X):
    learn(model, X)
    idle, inside, go_on = copy.copy(model), threading.Event(), threading.Event()
    expected = model.predict(X).tolist()

    def slow_rows():
        inside.set()
        go_on.wait()
        yield X[0]

    def use_both():
        with pytest.raises(RuntimeError, match="when the process forked"):
            model.predict(X)
        return idle.predict(X).tolist() != expected

    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(model.update, slow_rows(), times=[1000])
        inside.wait()
        status = in_child(use_both)
        go_on.set()
    assert (status, len(updating.result())) == (0, 1)


def test_threads_that_save_to_one_path_leave_a_whole_private_file(tmp_path):
    models, path = [IncrementalDBSCAN(), IncrementalDBSCAN()], tmp_path / "model.zip"
    for model, rows in zip(models, (300, 3000), strict=True):
        model.insert(np.arange(20.0 * rows).reshape(rows, 20))
    (tmp_path / ".model.zip.tmp").write_bytes(bytes(10**6))  # as a crash leaves it

    def save_and_read(model):
        model.save(path)
        return snapshot.read(path)["model"]["next_id"], stat.S_IMODE(path.stat().st_mode)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_read, models * 20)) <= {(300, 0o600), (3000, 0o600)}
    assert list(tmp_path.iterdir()) == [path]


def damaged(value):
    """Copies of a state, each with one part out of range or of the wrong size, and where."""
    if isinstance(value, dict):
        for name, part in value.items():
            for where, other in damaged(part):
                yield f"{name} {where}", value | {name: other}
    elif isinstance(value, np.ndarray) and value.size:
        yield "cut", value[:1]
        yield "doubled", np.concatenate([value, value])
        yield "stacked", np.stack([value, value], axis=-1)
        for wild in {"i": (-(10**9), 10**9), "f": (np.nan,)}.get(value.dtype.kind, ()):
            other = value.copy()
            other.flat[value.size // 2] = wild
            yield wild, other
    elif type(value) is int:
        yield from ((wild, wild) for wild in (-(10**9), 10**12, 10**30, "text"))


def use_if_accepted(model_class, stored, X):
    """Whether the state is refused. If not, it must make a model that works."""
    try:
        model = model_class.from_state(copy.deepcopy(stored))
    except snapshot.DamagedSnapshotError:
        return True
    with np.errstate(all="ignore"):
        model.update(X[:300], times=np.arange(1000, 1300))
        model.predict(X[:10]), model.report()
    return False


@pytest.mark.quick_cases(4)
def test_a_state_out_of_range_is_refused_or_harmless(model, X):
    learn(model, X[:600])
    refused = {
        where: use_if_accepted(type(model), other, X) for where, other in damaged(model.to_state())
    }
    shapes = [where for where in refused if where.endswith(("doubled", "stacked"))]
    assert shapes and [where for where in shapes if not refused[where]] == []


def test_an_index_out_of_range_is_refused_by_load(tmp_path):
    model = IncrementalDBSCAN(1, 2)
    model.update([[0], [1], [5]])
    stored = model.to_state()
    stored["learnt"]["points"]["core_of"][0] = 7
    snapshot.write(tmp_path / "model.zip", {"model": stored})
    with pytest.raises(snapshot.DamagedSnapshotError):
        load(tmp_path / "model.zip")


OTHER_SETTINGS = {
    "n_clusters": 2,
    "half_life": 10,
    "metric": "cosine",
    "init": "random",
    "random_state": 1,
    "eps": 9.0,
    "min_samples": 9,
    "min_cluster_size": 9,
    "borders": False,
    "window": 9,
    "alert_rate": 0.2,
    "sensitivity": 3.0,
}


def test_an_assigned_setting_takes_effect_or_raises(model, X):
    for name, old in model.settings().items():
        twin, new = model.clone(), OTHER_SETTINGS[name]
        setattr(twin, name, getattr(twin, name))
        try:
            setattr(twin, name, new)
        except AttributeError:
            assert twin.settings()[name] == old
            continue
        made_so = model.clone({name: new})
        assert learn(twin, X).anomalies.tolist() == learn(made_so, X).anomalies.tolist()
        assert state(twin) == state(made_so)


class Named(IncrementalDBSCAN):
    def __init__(self, name, **settings):
        super().__init__(**settings)
        self.name, self.notes = name, []


class Sized(OnlineKMeans):
    def __init__(self, k):
        super().__init__(k, half_life=100)


def test_a_subclass_with_a_required_argument_clones_pickles_and_saves(tmp_path):
    named, sized = Named("north", eps=2, min_samples=1), Sized(2)
    named.notes.append("its own")
    for model in (named, sized):
        model.alert_rate = 0.01
        model.update([[0], [1], [9]])
        model.save(tmp_path / "model.zip")
        clone, restored = model.clone(), pickle.loads(pickle.dumps(model))
        assert type(clone) is type(restored) is type(model)
        assert (clone.events, clone.settings()) == (0, model.settings())
        assert state(restored) == state(load(tmp_path / "model.zip")) == state(model)
        assert repr(clone) == repr(model)
    wider = named.clone({"eps": 3})
    assert (wider.name, wider.notes, wider.eps, wider.min_samples) == ("north", [], 3, 1)
    assert (named.clone({"name": "south"}).name, sized.clone({"k": 4}).n_clusters) == ("south", 4)
    assert (named._become(wider).eps, named.events, named.notes) == (3, 0, ["its own"])
