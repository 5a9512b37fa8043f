"""`embed`, with a small real model, which is downloaded from Hugging Face."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from stream_cluster import Engine, Topics, load
from stream_cluster.errors import UsageError
from stream_cluster.models.topics.embedding import load_embedder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("embed")]

MODEL = "Xenova/all-MiniLM-L6-v2"
# No two of a topic share a word.
TEXTS = [
    *("my parcel never arrived", "I forgot the password", "which recipe makes good pancakes"),
    *("package delivery is late", "cannot reset login credentials", "how to cook a fluffy pancake"),
]


@pytest.fixture(scope="module")
def downloaded():
    return Path(snapshot_download(MODEL, allow_patterns=["tokenizer.json", "onnx/model.onnx"]))


@pytest.fixture
def folder(downloaded, tmp_path):
    (own := tmp_path / "model").mkdir()
    shutil.copy(downloaded / "tokenizer.json", own)
    (own / "model.onnx").symlink_to(downloaded / "onnx/model.onnx")
    return own


@pytest.fixture
def quantised(folder):
    name = "onnx/model_quantized.onnx"
    (folder / "model.onnx").unlink()
    (folder / "model.onnx").symlink_to(Path(snapshot_download(MODEL, allow_patterns=name)) / name)
    return folder


def test_meanings_are_compared_and_topics_have_words():
    model = Topics(similarity=0.25, embed=MODEL)
    assert model.update(TEXTS).labels.tolist() == [0, 1, 2, 0, 1, 2]
    assert model.predict(["where is the shipment"]).tolist() == [0]
    assert "parcel" in model.report().clusters[0].description
    assert len(set(Topics(similarity=0.25).update(TEXTS).labels)) == 6


@pytest.mark.parametrize("which", ["folder", "quantised"])
def test_results_do_not_depend_on_batches(which, request):
    words = " ".join(TEXTS).split()
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(words, random.integers(1, 7))) for _ in range(150)]
    texts += ["", "語 " * 3000]
    whole, single = (Topics(embed=request.getfixturevalue(which)) for _ in range(2))
    assert whole.update(texts).labels.tolist() == [single.update_one(one).label for one in texts]
    assert whole.anomaly_scores(TEXTS).tolist() == single.anomaly_scores(TEXTS).tolist()
    assert np.array_equal(*(one.to_state()["learnt"]["sums"] for one in (whole, single)))


def test_a_state_remembers_its_model_and_refuses_another(folder, tmp_path):
    state, source = tmp_path / "state", tmp_path / "texts.jsonl"
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    Engine(Topics(0.25, folder), state=state, limit=3).run(source)
    with pytest.raises(UsageError, match="--embed"):
        Engine(Topics(0.25, MODEL), state=state).run(source)
    assert [one.size for one in Engine(Topics(0.25, folder), state=state).run(source).clusters] == [
        2,
        2,
        2,
    ]

    with (folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    load_embedder.cache_clear()  # as in a new process
    with pytest.raises(UsageError, match="has changed since"):
        load(state).predict(TEXTS)
    shutil.rmtree(folder)
    assert len(load(state).report().clusters) == 3


def test_a_model_from_the_hub_is_resumed_at_its_revision(tmp_path):
    model = Topics(0.25, MODEL)
    model.update(TEXTS[:3])
    model.save(tmp_path / "model.zip")
    assert len(model.to_state()["learnt"]["embedded_by"]["revision"]) == 40
    assert load(tmp_path / "model.zip").update(TEXTS[3:]).labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.onnx", None, "lacks onnx/model.onnx"),
        ("tokenizer.json", None, "lacks tokenizer.json"),
        ("model.onnx", "not a network", "not fit to embed"),
        ("tokenizer.json", "{}", "not fit to embed"),
    ],
)
def test_an_unfit_model_gets_a_clear_error(folder, file, content, message):
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    model = Topics(embed=folder)
    with pytest.raises(UsageError, match=message):
        model.update(TEXTS)
    assert model.events == 0


def test_a_missing_model_or_extra_gets_a_clear_error(monkeypatch, tmp_path):
    with pytest.raises(UsageError, match="is no folder here, and could not be fetched"):
        Topics(embed=tmp_path / "nothing").update(TEXTS)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"\[embed\] extra"):
        Topics(embed=tmp_path).update(TEXTS)
