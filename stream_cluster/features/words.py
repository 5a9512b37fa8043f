"""Free text as vectors: each word is hashed to a column."""

import math
import zlib
from collections import Counter

import numpy as np
import polars as pl

from stream_cluster.common.arrays import Ints, Matrix
from stream_cluster.models.text import distinct, distinct_words
from stream_cluster.pipeline.columns import WORD_COLUMNS

_NO_WORDS = "#"
_MOST_TELLING = 6
_LEAST_TELLING = 1 / 4  # of the weight of the most telling word
_RARE = 0.02  # of a cluster's texts: a smaller share counts as about this


def word_columns(words: pl.Series | list[str]) -> Ints:
    """The column that each word is counted in. Snapshots depend on it, so it must never change."""
    return np.array([zlib.crc32(word.encode()) % WORD_COLUMNS for word in words], np.int64)


def word_vectors(texts: pl.Series) -> Matrix:
    """A row of length one for each text, level over its words' columns."""
    words, places = distinct_words(texts)
    vocabulary, word_places = distinct(words.explode().drop_nulls())
    counts = words.list.len().to_numpy()
    vectors = np.zeros((len(words), WORD_COLUMNS))
    vectors[np.arange(len(words)).repeat(counts), word_columns(vocabulary)[word_places]] = 1.0
    vectors[counts == 0, word_columns([_NO_WORDS])[0]] = 1.0  # A zero vector has no direction.
    vectors /= np.sqrt(vectors.sum(axis=1, keepdims=True))
    return vectors[places]


def telling_words(labels: list[int], texts: list[list[str]]) -> dict[int, str]:
    """For each label, the words that many of its texts have and few others do, in a typical order.

    A word weighs its share of the cluster's texts, times its log lift over the others, squared.
    """
    members: dict[int, list[list[str]]] = {}
    for label, words in zip(labels, texts, strict=True):
        members.setdefault(label, []).append(words)
    shares = {
        label: {
            word: count / len(own)
            for word, count in Counter(word for words in own for word in words).items()
        }
        for label, own in members.items()
    }
    everywhere: Counter[str] = Counter()
    for own_shares in shares.values():
        everywhere.update(own_shares)
    telling = {}
    for label, own_shares in shares.items():
        weights = {}
        for word, share in own_shares.items():
            elsewhere = (everywhere[word] - share) / max(len(shares) - 1, 1)
            lift = math.log((share + _RARE) / (elsewhere + _RARE))
            weights[word] = share * lift * abs(lift)
        best = sorted(weights, key=lambda word: -weights[word])[:_MOST_TELLING]
        best = [word for word in best if weights[word] >= weights[best[0]] * _LEAST_TELLING]
        typical = max(members[label], key=lambda words: len(set(words).intersection(best)))
        telling[label] = " ".join(dict.fromkeys([*(w for w in typical if w in best), *best]))
    return telling
