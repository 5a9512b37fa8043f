"""Verdicts that are written while the next are judged."""

import threading
from contextlib import closing

import numpy as np
import pytest

from stream_cluster import Engine, OnlineKMeans, load
from stream_cluster.errors import RunError
from stream_cluster.sinks import FileSink

BATCH = 10  # No report is due within the first, so it is written in one piece.
X = np.random.default_rng(0).normal(size=(2 * BATCH, 2))


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr("stream_cluster.engine.stages.writing._WORTH_A_THREAD", 1)
    output, state = tmp_path / "out.jsonl", tmp_path / "state"
    return Engine(OnlineKMeans(2), output=output, state=state, batch_size=BATCH)


@pytest.fixture
def full_disk(monkeypatch):
    def write(self, lines):
        assert threading.current_thread() is not threading.main_thread()
        raise RunError("no space left")

    monkeypatch.setattr(FileSink, "write", write)


def take_one_verdict(engine, source):
    with closing(engine.stream(source)) as verdicts:
        next(verdicts)


def test_a_stream_that_is_closed_early_has_written_its_batch(engine, tmp_path):
    take_one_verdict(engine, X)
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == BATCH


@pytest.mark.parametrize("rewindable", [True, False])
@pytest.mark.parametrize("consume", [Engine.run, take_one_verdict])
@pytest.mark.usefixtures("full_disk")
def test_a_failed_write_is_raised_and_no_snapshot_claims_it(consume, rewindable, engine, tmp_path):
    np.savetxt(tmp_path / "in.csv", X, "%.3f", delimiter=",", header="x,y", comments="")
    with pytest.raises(RunError, match="no space left"):
        consume(engine, tmp_path / "in.csv" if rewindable else iter([X]))
    assert load(tmp_path / "state").events == 0
