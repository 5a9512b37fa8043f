"""Texts into vectors, by a model in the ONNX format from Hugging Face or a folder."""

import hashlib
import json
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from stream_cluster.common.arrays import SingleMatrix
from stream_cluster.common.extras import needed
from stream_cluster.errors import UsageError

_NETWORKS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_OUTPUTS = ("sentence_embedding", "last_hidden_state", "token_embeddings")  # the best first
_MOST_TOKENS = 256  # unless the tokenizer has a limit of its own
_TOKENS_AT_ONCE = 1024
_PROBES = ["one two three", "four five six", "seven eight nine", "one " * 1024]


class Embedder:
    """A text's vector does not depend on the texts that are embedded with it.

    Only texts of equal length share a batch, so nothing is padded.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        with needed("embed", UsageError):
            import huggingface_hub  # noqa: F401
            import onnxruntime
            import tokenizers

        is_local = Path(name).is_dir()
        folder = Path(name) if is_local else _download(name, revision)
        self.revision = None if is_local else folder.name
        network = next((folder / one for one in _NETWORKS if (folder / one).is_file()), None)
        if network is None or not (folder / _TOKENIZER).is_file():
            raise UsageError(
                f"the embedding model {name} lacks {_TOKENIZER if network else _NETWORKS[0]}. Name "
                "one that has been exported to ONNX, such as Xenova/all-MiniLM-L6-v2"
            )
        try:
            self._tokenizer = _load_tokenizer(tokenizers, folder / _TOKENIZER)
            self._session = _load_network(onnxruntime, network)
            self._inputs = {one.name for one in self._session.get_inputs()}
            self._output = _choose_output(self._session)
            pooling = folder / _POOLING
            self._pooling = json.loads(pooling.read_bytes()) if pooling.is_file() else {}
            self.dimensions = self._check_batches()
        except Exception as error:  # Neither library has a common class for its errors.
            raise UsageError(f"{name} is not fit to embed texts: {_first_line(error)}") from None
        self.digest = _digest(network, folder / _TOKENIZER)

    def embed(self, texts: Sequence[str]) -> SingleMatrix:
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        tokens = [one.ids or [0] for one in self._tokenizer.encode_batch(list(places))]
        by_length = defaultdict(list)
        for place, own in enumerate(tokens):
            by_length[len(own)].append(place)
        order, parts = [], []
        for length, alike in by_length.items():
            step = max(self._tokens_at_once // length, 1)
            for start in range(0, len(alike), step):
                parts.append(self._run([tokens[place] for place in alike[start : start + step]]))
            order += alike
        return np.concatenate(parts)[np.argsort(order)[[places[text] for text in texts]]]

    def _run(self, tokens: list[list[int]]) -> SingleMatrix:
        ids = np.array(tokens, np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        inputs = {name: one for name, one in given.items() if name in self._inputs}
        states: SingleMatrix = self._session.run([self._output], inputs)[0].astype(
            np.float32, copy=False
        )
        if states.ndim == 2:
            return states
        if self._pooling.get("pooling_mode_cls_token"):
            return states[:, 0].copy()
        if self._pooling.get("pooling_mode_lasttoken"):
            return states[:, -1].copy()
        return np.asarray(states.mean(axis=1))

    def _check_batches(self) -> int:
        """Quantised networks scale by a whole batch, so they must be given one text at a time."""
        self._tokens_at_once = 1
        alone = self.embed(_PROBES)
        self._tokens_at_once = _TOKENS_AT_ONCE
        if not np.array_equal(self.embed(_PROBES[:-1]), alone[:-1]):
            self._tokens_at_once = 1
        if not np.isfinite(alone).all() or np.array_equal(alone[0], alone[1]):
            raise ValueError("its vectors do not tell texts apart")
        return int(alone.shape[1])


@lru_cache(maxsize=4)
def load_embedder(name: str, revision: str | None) -> Embedder:
    """The models of all keys share one."""
    return Embedder(name, revision)


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download, utils

    wanted = [_TOKENIZER, _POOLING, *(f"{network}*" for network in _NETWORKS)]
    hides_progress = not (sys.stderr.isatty() or utils.are_progress_bars_disabled())
    try:
        if hides_progress:  # It would litter a service's log.
            utils.disable_progress_bars()
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # They come from the hub's client, its HTTP library or the disk.
        raise UsageError(
            f"the embedding model {name} is no folder here, and could not be fetched from "
            f"Hugging Face: {_first_line(error)}"
        ) from None
    finally:
        if hides_progress:
            utils.enable_progress_bars()


def _load_tokenizer(tokenizers: Any, path: Path) -> Any:
    settings = json.loads(path.read_bytes())
    limit = {
        "max_length": _MOST_TOKENS,
        "direction": "Right",
        "strategy": "LongestFirst",
        "stride": 0,
    }
    settings |= {"padding": None, "truncation": settings.get("truncation") or limit}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
    # Version 1 must be compiled. Older ones stay, since `transformers` may ask for one.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _load_network(onnxruntime: Any, path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised too.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _choose_output(session: Any) -> str:
    present = [one.name for one in session.get_outputs()]
    for name in _OUTPUTS:
        if name in present:
            return name
    raise ValueError(f"it gives {', '.join(present[:3])}, and no {_OUTPUTS[1]}")


def _digest(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
