"""The model: what it reads, how that reaches the kernels, and what it stores."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stream_cluster.common.arrays import Floats, Matrix
from stream_cluster.common.interrupts import uninterrupted
from stream_cluster.common.spans import SpanLike, parse_span, spell_span
from stream_cluster.compiled import NONE
from stream_cluster.errors import UsageError
from stream_cluster.models import metrics
from stream_cluster.models.base import Model
from stream_cluster.models.results import Change, ChangeKind, ClusterReport, Verdicts
from stream_cluster.models.text import LONGEST_TEXT, as_series
from stream_cluster.models.text_clusterer import TextClusterer, as_list
from stream_cluster.models.topics import learning, stored
from stream_cluster.models.topics.dense import Dense, new_dense
from stream_cluster.models.topics.embedding import Embedder, load_embedder
from stream_cluster.models.topics.examples import Exemplars
from stream_cluster.models.topics.learning import CHANGE, VERDICT, Arrivals, Results
from stream_cluster.models.topics.sparse import Sparse
from stream_cluster.models.topics.state import State, make_room
from stream_cluster.models.topics.vocabulary import Vocabulary
from stream_cluster.models.validation import Names, read_only
from stream_cluster.snapshot import State as Stored

_FIRST_TOPICS = 4
_BLOCK = 2048  # events, counted from the stream's start, between which words may be forgotten
_KINDS: dict[int, ChangeKind] = {
    learning.BORN: "born",
    learning.MERGED: "merged",
    learning.DIED: "died",
}
_NO_VECTORS, _NO_NUMBERS = read_only(np.empty((0, 0), np.float32)), np.empty(0, np.int64)


class Topics(TextClusterer):
    """Texts or embeddings, grouped by what they are about. See `learning` for the method.

    Texts are compared by their words, unless `embed` names a model on Hugging Face or in a folder.
    `similarity` is the cosine that an event needs to join a topic, so a higher one gives narrower
    topics. With a `half_life`, in events or as a duration, old topics fade and die.

    >>> texts = ["my parcel is late", "reset password", "parcel late again", "password expired"]
    >>> Topics(similarity=0.1).update(texts).labels
    array([0, 1, 0, 1])
    """

    kind = "topics"
    needs = replace(TextClusterer.needs, takes_embeddings=True)
    most_clusters = 2000
    _metric = metrics.COSINE
    _reads_float32 = True

    def __init__(
        self,
        similarity: float | Literal["auto"] = "auto",
        embed: str | os.PathLike[str] | None = None,
        half_life: SpanLike | None = None,
    ) -> None:
        if similarity != "auto" and not (isinstance(similarity, Real) and 0 < similarity < 1):
            raise ValueError(f"similarity must be auto or between 0 and 1, not {similarity!r}")
        if embed is not None and not (isinstance(embed, str | os.PathLike) and os.fspath(embed)):
            raise ValueError(f"embed must name a model or its folder, not {embed!r}")
        horizon = None if half_life is None else parse_span(half_life, "half_life")
        self.similarity, self.half_life = similarity, spell_span(horizon)
        # A state may be resumed from another working directory.
        self.embed = embed and str(Path(embed).absolute() if Path(embed).is_dir() else embed)
        super().__init__(horizon)
        if embed:
            self.needs = replace(self.needs, takes_embeddings=False, largest_batch=_BLOCK)
        self._embedded_by: Stored | None = None  # what tells that model from any other
        self._revision: str | None = None  # of a restored model, as the hub may have moved on

    @property
    def similarity_(self) -> float | None:
        """The similarity in use. None if it is auto and nothing has been learnt."""
        with self._lock:
            if self._dimensions:
                return learning.similarity_of(self._state)
            return None if self.similarity == "auto" else self.similarity

    def update(self, X: Any, *, times: Any = None, texts: Any = None) -> Verdicts:
        """Judge and learn each text or embedding. The `texts` of embeddings describe the topics."""
        with self._lock:
            rows, names = self._checked(X)
            if texts is not None:
                texts = [text if isinstance(text, str) else None for text in as_list(texts)]
                if rows.dtype == object or len(texts) != len(rows):
                    raise ValueError("texts must have one text for each row of embeddings")
            return self._update(rows, names, times, texts=texts)

    # Reading

    def _as_rows(self, X: Any) -> tuple[Matrix, Names | None]:
        is_table = hasattr(X, "columns") or getattr(X, "ndim", 1) == 2
        X = X if is_table or isinstance(X, str | bytes) else as_list(X)
        if self.embed or self._dimensions == 1 or (not self._dimensions and _holds_text(X)):
            return super()._as_rows(X)
        if isinstance(X, list) and X and isinstance(X[0], str):
            raise ValueError("this model has learnt embeddings, so it cannot take texts")
        rows, names = Model._as_rows(self, X)
        if len(rows) and rows.shape[1] == 1:
            raise ValueError("X must hold texts, or embeddings of several numbers each")
        return rows, names

    def _faults(self, rows: Matrix, names: Names | None = None) -> dict[int, str]:
        return super()._faults(rows) if rows.dtype == object else Model._faults(self, rows, names)

    def _events(self, rows: Matrix, *, learns: bool) -> Arrivals:
        if rows.dtype != object:
            return Arrivals(rows, _NO_NUMBERS, _NO_NUMBERS)
        texts = as_series([text[:LONGEST_TEXT] for text in rows[:, 0].tolist()])
        if self.embed:
            vectors = self._embedder().embed(texts.to_list())
            return Arrivals(read_only(vectors), _NO_NUMBERS, _NO_NUMBERS)
        return Arrivals(_NO_VECTORS, *self._vocabulary.number(texts, learns=learns))

    def _embedder(self) -> Embedder:
        assert self.embed
        known = self._embedded_by
        embedder = load_embedder(self.embed, self._revision)
        if known and known["digest"] != embedder.digest:
            raise UsageError(
                f"the embedding model {self.embed} has changed since these topics were learnt. "
                "Put the old one back, or begin afresh"
            )
        return embedder

    # Learning

    def _allocate(self, dimensions: int) -> None:
        if self.embed and not self._embedded_by:
            embedder = self._embedder()
            names = "revision", "digest", "dimensions"
            self._embedded_by = {name: getattr(embedder, name) for name in names}
        width = self._embedded_by["dimensions"] if self._embedded_by else dimensions
        self._state = State(
            of_words=width == 1,
            sparse=Sparse(),
            dense=Dense() if width == 1 else new_dense(width),
            most_topics=self.most_clusters,
            similarity=0.0 if self.similarity == "auto" else self.similarity,
            half_life=self.horizon.length if self.horizon else 0.0,
            is_timed=self._timed,
            now=-math.inf,
            next_death=math.inf,
            background=learning.FIRST_BACKGROUND,
        )
        make_room(self._state, min(_FIRST_TOPICS, self.most_clusters))
        self._vocabulary, self._examples = Vocabulary(self._state.sparse), Exemplars()

    def _learn(self, rows: Matrix, times: Floats, texts: Any = None) -> Verdicts:
        # Embedding is slow and changes nothing, so it may be interrupted.
        vectors = self._events(rows, learns=True).vectors if self.embed else rows
        return self._learn_rows(vectors, times, rows[:, 0] if rows.dtype == object else texts)

    @uninterrupted
    def _learn_rows(self, rows: Matrix, times: Floats, texts: Any) -> Verdicts:
        state, first, found = self._state, self.events, np.zeros(len(rows), VERDICT)
        # An event can start one topic, merge one and end one. Any topic may also fade away.
        results = Results(changes=np.empty(3 * len(rows) + state.used, CHANGE))
        block_ends = range(_BLOCK - first % _BLOCK, len(rows), _BLOCK)
        for start, stop in pairwise([0, *block_ends, len(rows)]):
            results.verdicts = found[start:stop]
            self._learn_block(rows[start:stop], times[start:stop], results)
        changes = [
            Change(_KINDS[kind], topic, () if other == NONE else (other,), event)
            for kind, topic, other, event in results.changes[: results.change_count].tolist()
        ]
        if texts is not None or self._examples:
            own = [None] * len(rows) if texts is None else as_list(texts)
            changes = self._examples.follow(own, found, first, changes)
        self._dropped = round(state.dropped)
        scores = self._past_warm_up(1 - found["cosine"])
        return self._counted(self._as_verdicts(found, scores, changes))

    def _learn_block(self, rows: Matrix, times: Floats, results: Results) -> None:
        state, events, row = self._state, self._events(rows, learns=True), 0
        while (row := learning.learn(state, events, times, row, results)) < len(rows):
            make_room(state, min(2 * state.used, self.most_clusters))
        if state.events % _BLOCK == 0:
            self._vocabulary.prune()

    def _judge(self, rows: Matrix) -> Verdicts:
        found = np.zeros(len(rows), VERDICT)
        if len(rows):
            learning.judge(self._state, self._events(rows, learns=False), Results(verdicts=found))
        return self._as_verdicts(found, 1 - found["cosine"], [])

    def _as_verdicts(self, found: np.ndarray, scores: Floats, changes: list[Change]) -> Verdicts:
        labels, limits = found["label"].copy(), 1 - found["needed"]
        verdicts = self._verdicts(scores, limits, labels=labels, changes=changes)
        nearest = found["nearest"][verdicts.anomalies].tolist()
        pairs = zip(verdicts.explanations, nearest, strict=True)
        verdicts.explanations = [why._replace(cluster=topic) for why, topic in pairs]
        return verdicts

    def _redate(self, time: float) -> None:
        if not self.events:
            return
        state, topics = self._state, self._state.topics
        is_latest = topics["last_event"] == self.events - 1
        is_newest = is_latest & (topics["joined"] == 1)
        for name, is_moved in ("last_time", is_latest), ("first_time", is_newest):
            topics[name][is_moved | (topics[name] > time)] = time
        if self._timed:
            topics["faded_at"][is_newest | (topics["faded_at"] > time)] = time
            state.now, state.next_death = time, -math.inf

    # Figures and saving

    def _clusters(self, descriptions: bool) -> list[ClusterReport]:
        state = self._state
        topics = np.sort(state.topics[state.topics["size"] > 0], order="id")
        sizes = topics["size"]
        if state.half_life:
            sizes = sizes * 0.5 ** ((state.now - topics["faded_at"]) / state.half_life)
        described = self._examples.describe() if descriptions else {}
        clusters = []
        for (id_, first, last), size in zip(
            topics[["id", "first_time", "last_time"]].tolist(), sizes.tolist(), strict=True
        ):
            words, examples = described.get(id_, (None, ()))
            seen = {} if math.isnan(first) else {"first_seen": first, "last_seen": last}
            clusters.append(ClusterReport(id_, size, description=words, examples=examples, **seen))
        return clusters

    def _export(self) -> Stored:
        return stored.export(self._state, self._vocabulary) | {
            "examples": self._examples.snapshot(),
            "embedded_by": self._embedded_by and dict(self._embedded_by),
        }

    def _restore(self, state: Stored) -> None:
        """Opening a state, as for its report, loads no embedding model."""
        if self.embed and state["dimensions"]:
            known = state["learnt"]["embedded_by"]
            self._embedded_by = {name: known[name] for name in ("revision", "digest", "dimensions")}
            self._revision = known["revision"]
        super()._restore(state)

    def _import(self, learnt: Stored) -> None:
        self._state.events = self.events
        self._vocabulary = stored.restore(self._state, learnt)
        self._examples, self._dropped = Exemplars(learnt["examples"]), round(self._state.dropped)


def _holds_text(X: Any) -> bool:
    """Whether the first event is a text, or has one among its fields."""
    if isinstance(X, str | bytes):
        return True
    if hasattr(X, "columns"):
        first = [value for name in X.columns for value in as_list(X.head(1)[name])]
    else:
        first = as_list(X[:1])
        while len(first) == 1 and isinstance(first[0], Mapping | list | tuple | np.ndarray):
            first = list(first[0].values() if isinstance(first[0], Mapping) else first[0])
    return not first or first == [None] or any(isinstance(value, str) for value in first)
